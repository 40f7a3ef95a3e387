"""Kaldi data directories: ``wav.scp``, and optionally ``segments``, ``text`` and ``utt2spk``."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.corpora.decode_commands import parse_decode_command
from sb_espnet_ext.data.corpora.entries import (
    Entry,
    Time,
    find_base_directory,
    list_base_candidates,
    parse_channel,
    resolve_path,
)
from sb_espnet_ext.data.text_files import read_table
from sb_espnet_ext.errors import InputError

ARCHIVE_ENTRY = re.compile(r"(.+):([0-9]{1,18})")


class _WavSource(NamedTuple):
    """The value of a line in a ``wav.scp``."""

    name: str
    byte_offset: int | None = None
    channel: int | None = None


def read_kaldi_entries(directory: Path, data_root: Path | None) -> list[Entry]:
    entries = _read_recordings(directory / "wav.scp", data_root)
    if (directory / "segments").is_file():
        entries = _read_segments(directory / "segments", entries)
    texts = _read_column(directory / "text", entries)
    speakers = _read_column(directory / "utt2spk", entries)
    return [
        replace(entry, text=texts.get(key), label=texts.get(key), speaker=speakers.get(key))
        for key, entry in entries.items()
    ]


def split_byte_offset(value: str) -> tuple[str, int | None]:
    """``wav.ark:2`` names an archive, and an offset in it."""
    match = ARCHIVE_ENTRY.fullmatch(value)
    return (match[1], int(match[2])) if match else (value, None)


def _parse_wav_source(value: str) -> _WavSource | None:
    """Parse ``FILE``, ``ARCHIVE:OFFSET`` or a decoding command. Return ``None`` for any other."""
    if value.endswith("|"):
        decoded = parse_decode_command(value.removesuffix("|"))
        return _WavSource(decoded[0], channel=decoded[1]) if decoded else None
    return _WavSource(*split_byte_offset(value))


def _read_recordings(path: Path, data_root: Path | None) -> dict[str, Entry]:
    sources = {}
    for key, (line_number, value) in read_table(path).items():
        source = _parse_wav_source(value)
        if source is None:
            raise InputError(
                f"{path}, line {line_number}: contains a command, which is never run implicitly: "
                "if you trust it, train on the COPY that 'sb-espnet run-wav-scp DIRECTORY COPY' "
                "writes"
            )
        sources[key] = f"line {line_number}", source
    names = (source.name for _, source in sources.values())
    base = find_base_directory(list_base_candidates(path.absolute(), data_root), names)
    return {
        key: Entry(
            position,
            path,
            source.name,
            resolve_path(base, source.name),
            recording_id=key,
            hash_key=key,
            byte_offset=source.byte_offset,
            channel=source.channel,
        )
        for key, (position, source) in sources.items()
    }


def _read_segments(path: Path, recordings: dict[str, Entry]) -> dict[str, Entry]:
    segments = {}
    for key, (line_number, value) in read_table(path).items():
        try:
            segment = _parse_segment(value, recordings)
        except InputError as error:
            raise InputError(f"{path}, line {line_number}: {error}") from None
        segments[key] = replace(
            segment,
            id=key,
            manifest=path,
            position=f"line {line_number}",
            file_location=segment.location,
        )
    return segments


def _parse_segment(value: str, recordings: dict[str, Entry]) -> Entry:
    name, *fields = value.split()
    channel_field = fields.pop() if len(fields) == 3 else None
    try:
        start, end = map(float, fields)
        if end == math.inf:
            raise ValueError
    except ValueError:
        raise InputError(
            "expected a recording, a start and an end in seconds, and optionally a channel, "
            f"found {value!r}"
        ) from None
    if name not in recordings:
        raise InputError(f"the recording {name!r} is not in wav.scp")
    recording = recordings[name]
    if channel_field and recording.channel is None:
        recording = replace(recording, channel=parse_channel(channel_field))
    return replace(recording, start=Time(start), end=Time(math.inf if end == -1 else end))


def _read_column(path: Path, keys: Collection[str]) -> dict[str, str]:
    if not path.is_file():
        return {}
    table = read_table(path, allow_empty_values=path.name == "text")
    for key, (line_number, _) in table.items():
        if key not in keys:
            raise InputError(f"{path}, line {line_number}: {key!r} is not in wav.scp or segments")
    if missing := [key for key in keys if key not in table]:
        raise InputError(f"{path}: lacks {len(missing)} of the utterances, such as {missing[0]!r}")
    return {key: value for key, (_, value) in table.items()}
