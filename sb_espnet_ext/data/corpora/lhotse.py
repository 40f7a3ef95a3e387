"""Lhotse's manifests: cuts, or supervisions with the recordings of the file beside them."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb_espnet_ext.data.corpora.decode_commands import parse_decode_command
from sb_espnet_ext.data.corpora.entries import (
    Entry,
    Time,
    find_base_directory,
    list_base_candidates,
    resolve_path,
)
from sb_espnet_ext.data.corpora.json_files import read_json_objects
from sb_espnet_ext.errors import InputError

type JsonObject = dict[str, Any]

KIND_IN_NAME = re.compile(r"(?<![a-z])(cuts|supervisions|recordings)(?![a-z])")
CUT_TYPES = ("MonoCut", "MultiCut", "Cut")

logger = logging.getLogger(__name__)


def get_lhotse_kind(item: JsonObject) -> str | None:
    """Return ``cuts``, ``supervisions`` or ``recordings``, or ``None`` for another format."""
    if str(item.get("type")).endswith("Cut"):
        return "cuts"
    if "sources" in item and "sampling_rate" in item:
        return "recordings"
    return "supervisions" if {"recording_id", "start", "duration"} <= item.keys() else None


def read_lhotse_entries(path: Path, kind: str, data_root: Path | None) -> list[Entry]:
    """Return one entry for each supervision of the manifest, or of its counterpart."""
    recordings = {}
    if kind != "cuts":
        recordings_path = path if kind == "recordings" else _find_counterpart(path, "recordings")
        path = path if kind == "supervisions" else _find_counterpart(path, "supervisions")
        recordings = {str(item.get("id")): item for _, item in read_json_objects(recordings_path)}

    entries: dict[tuple[object, ...], Entry] = {}
    augmented_count = 0
    for position, item in read_json_objects(path):
        try:
            if _is_augmented(item, recordings):
                augmented_count += 1
                continue
            for entry in _parse_item(item, recordings, path, position):
                # A supervision that crosses the boundary of two cuts occurs in both.
                entries.setdefault((entry.id, entry.recording_id, entry.start), entry)
        except InputError as error:
            raise InputError(f"{path}, {position}: {error}") from None
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"{path}, {position}: invalid Lhotse entry: {error!r}") from None
    if augmented_count:
        logger.warning("%s: skipped %d mixed, padded or perturbed entries", path, augmented_count)
    return list(_resolve_files(entries.values(), list_base_candidates(path, data_root)))


def _find_counterpart(path: Path, kind: str) -> Path:
    counterpart = path.with_name(KIND_IN_NAME.sub(kind, path.name))
    if counterpart == path or not counterpart.is_file():
        raise InputError(
            f"{path}: needs Lhotse's {kind} in a file beside it, named like "
            "recordings_train.jsonl.gz and supervisions_train.jsonl.gz"
        )
    return counterpart


def _get_recording(item: JsonObject, recordings: dict[str, JsonObject]) -> Any:
    if "type" in item:
        if "recording" not in item:
            raise InputError("the cut has no recording; precomputed features are unsupported")
        return item["recording"]
    if item["recording_id"] not in recordings:
        raise InputError(f"the recording {item['recording_id']!r} is not in the recordings")
    return recordings[item["recording_id"]]


def _is_augmented(item: JsonObject, recordings: dict[str, JsonObject]) -> bool:
    """The times and the audio of such an entry are not those of its file."""
    if "type" in item and item["type"] not in CUT_TYPES:
        return True
    transforms = _get_recording(item, recordings).get("transforms") or []
    return any(transform["name"] != "Resample" for transform in transforms)


def _parse_item(
    item: JsonObject, recordings: dict[str, JsonObject], path: Path, position: str
) -> Iterator[Entry]:
    recording = _get_recording(item, recordings)
    supervisions = item.get("supervisions")
    offset = float(item["start"]) if supervisions else 0.0
    for segment in supervisions or [item]:
        name, channel = _select_source(recording, segment.get("channel", item.get("channel", "0")))
        text = _get_optional_text(segment, "text")
        yield Entry(
            position,
            path,
            name,
            Path(name),
            recording_id=str(recording["id"]),
            hash_key=str(recording["id"]),
            id=str(segment["id"]),
            channel=channel,
            start=Time(round(offset + float(segment["start"]), 6)),
            duration=Time(float(segment["duration"])),
            label=_get_optional_text(segment.get("custom") or {}, "label"),
            speaker=_get_optional_text(segment, "speaker") or None,
            text=text,
        )


def _get_optional_text(item: JsonObject, key: str) -> str | None:
    value = item.get(key)
    if not isinstance(value, str | None):
        raise InputError(f"expected a string for {key!r}, found {value!r:.50}")
    return value


def _select_source(recording: JsonObject, channels: str | list[str]) -> tuple[str, int | None]:
    """Return the file of the first of ``channels``, and its index unless all are selected."""
    channels = channels if isinstance(channels, list) else [channels]
    sources = [item for item in recording["sources"] if set(channels[:1]) & set(item["channels"])]
    if not sources:
        raise InputError(f"the recording {recording['id']!r} lacks the channels {channels}")
    source_type, name = sources[0]["type"], str(sources[0]["source"])
    source_channels = sources[0]["channels"]
    index = None if set(source_channels) <= set(channels) else source_channels.index(channels[0])
    if source_type == "file":
        return name, index
    if source_type == "command" and (decoded := parse_decode_command(name)):
        return decoded[0], index if decoded[1] is None else decoded[1]
    raise InputError(
        f"expected an audio source that is a file, found the {source_type} {name!r:.100}; "
        "write the audio to files with Lhotse's CutSet.save_audios"
    )


def _resolve_files(entries: Iterable[Entry], candidates: list[Path]) -> Iterator[Entry]:
    base = find_base_directory(candidates, (entry.name for entry in entries))
    return (replace(entry, file=resolve_path(base, entry.name)) for entry in entries)
