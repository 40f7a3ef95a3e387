"""What a manifest says about an utterance, in any format, and the utterance that follows."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from sb_espnet_ext.data.audio import Header
from sb_espnet_ext.data.audio_sources import ArchiveEntry
from sb_espnet_ext.data.corpora.file_names import parse_recording, parse_speaker_and_recording
from sb_espnet_ext.data.corpora.splits import choose_split_by_hash
from sb_espnet_ext.data.utterance import Utterance, cut_segment, normalize_text
from sb_espnet_ext.errors import InputError

Field = Literal["label", "speaker", "text"]

PROBED_NAME_COUNT = 20
DURATION_TOLERANCE_SECONDS = 0.1  # covers rounding, and an MP3 decoder's padding
MIN_SAMPLE_SEGMENT_SECONDS = 0.01  # a shorter one has its times in seconds by mistake


class Time(NamedTuple):
    value: float
    units_per_second: int | None = 1  # None for samples

    def to_seconds(self, sample_rate: int) -> float:
        return self.value / (self.units_per_second or sample_rate)


@dataclass(frozen=True, slots=True)
class Entry:
    """An utterance before its audio file is opened. Without times, it is the entire file."""

    position: str  # in the manifest, such as "line 3"
    manifest: Path
    name: str  # of the file, as written
    file: Path
    recording_id: str
    hash_key: str  # selects the default split
    id: str | None = None  # default: recording_id, with the times of a segment
    byte_offset: int | None = None
    channel: int | None = None
    start: Time | None = None
    end: Time | None = None
    duration: Time | None = None
    label: str | None = None
    speaker: str | None = None
    text: str | None = None
    subset: str | None = None
    file_location: str | None = None  # if another list names the file

    @property
    def source(self) -> Path | ArchiveEntry:
        return self.file if self.byte_offset is None else ArchiveEntry(self.file, self.byte_offset)

    @property
    def location(self) -> str:
        return f"{self.manifest}, {self.position}"


def parse_channel(text: str) -> int:
    """Return the index of a channel: from 0, or A and B for the sides of a telephone call."""
    if text in ("A", "B"):
        return "AB".index(text)
    if not re.fullmatch(r"[0-9]{1,3}", text):
        raise InputError(f"expected a channel such as 0, 1, A or B, found {text!r}")
    return int(text)


def resolve_path(directory: Path, name: str) -> Path:
    """Windows writes backslashes, and macOS decomposes accents."""
    name = os.path.expanduser(name.replace("\\", "/"))
    if name.isascii():
        return directory / name
    spellings = (directory / unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (directory / name, *spellings)), directory / name)


def find_base_directory(candidates: Sequence[Path], names: Iterable[str]) -> Path:
    """Return the first of ``candidates`` that contains the most of the first relative ``names``."""
    probes = list(islice((name for name in names if not os.path.isabs(name)), PROBED_NAME_COUNT))
    return max(
        candidates, key=lambda base: sum(os.path.isfile(resolve_path(base, n)) for n in probes)
    )


def list_base_candidates(manifest: Path, data_root: Path | None = None) -> list[Path]:
    """Toolkits write paths relative to a recipe's directory, which encloses the manifest."""
    roots = [data_root] if data_root else []
    return [manifest.parent, *roots, *manifest.absolute().parents[1:], Path.cwd()]


def create_utterance(entry: Entry, header: Header, required_field: Field | None) -> Utterance:
    if entry.channel is not None and entry.channel >= header.channel_count:
        raise InputError(
            f"expected a channel index below {header.channel_count} for {entry.name!r}, "
            f"found {entry.channel}"
        )
    label, speaker, text = (
        value and normalize_text(value) for value in (entry.label, entry.speaker, entry.text)
    )
    name = entry.name.replace("\\", "/")
    if required_field == "label" and label is None:
        label = text or None
    if required_field == "speaker" and (parsed := parse_speaker_and_recording(name)):
        # The toolkits' LibriSpeech scripts make each chapter of a reader a speaker.
        speaker = parsed[0] if speaker in (None, "-".join(parsed)) else speaker
    utterance = Utterance(
        entry.recording_id,
        entry.file,
        header.frame_count / header.sample_rate,
        choose_split_by_hash(entry.hash_key),
        label=label,
        speaker=speaker,
        text=text,
        recording=parse_recording(name),
        subset=entry.subset,
        channel=entry.channel if header.channel_count > 1 else None,
        byte_offset=entry.byte_offset,
    )
    if times := _get_segment_times(entry, utterance.seconds, header.sample_rate):
        start, end = times
        segment_id = entry.id or f"{entry.recording_id}:{start:.3f}-{end:.3f}"
        return replace(cut_segment(utterance, start, end), id=segment_id)
    return replace(utterance, id=entry.id) if entry.id else utterance


def _get_segment_times(
    entry: Entry, file_seconds: float, sample_rate: int
) -> tuple[float, float] | None:
    """Return the start and the end in seconds, or ``None`` for the entire file."""
    start = entry.start.to_seconds(sample_rate) if entry.start else 0.0
    if entry.end:
        end = entry.end.to_seconds(sample_rate)
        if entry.end.units_per_second is None:
            if 0 < end - start < MIN_SAMPLE_SEGMENT_SECONDS:
                raise InputError(f"expected an end in samples, found {entry.end.value:g}")
            end = min(end, file_seconds)  # SpeechBrain's Speech Commands clips all stop at 16000
            if start == 0 and end == file_seconds:
                return None
        return start, file_seconds if end == math.inf else end
    if not entry.duration:
        return (start, file_seconds) if start != 0 else None
    seconds = entry.duration.to_seconds(sample_rate)
    # A column that only repeats the file's duration may be in milliseconds or samples.
    scales = (1,) if entry.start else (1, 1000, sample_rate)
    errors = (abs(seconds / scale - file_seconds) for scale in scales)
    if start == 0 and min(errors) <= DURATION_TOLERANCE_SECONDS:
        return None
    return start, start + seconds
