"""The record that every corpus reader returns and every task takes."""

import hashlib
import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from tqdm import tqdm

from sb_espnet_ext.data.audio import Samples, read_audio
from sb_espnet_ext.data.audio_sources import ArchiveEntry
from sb_espnet_ext.errors import InputError

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
MAX_OVERSHOOT_SECONDS = 0.5  # of a segment past its recording's end, as in Kaldi
# Stored runs hold a digest of these values in this order.
HASHED_FIELDS = (
    *("id", "seconds", "split", "start", "gain", "label", "speaker", "text", "recording"),
    *("channel", "byte_offset"),
)
# The ids and speakers of speed-perturbed copies: Kaldi's prefix, and Lhotse's suffix.
SPEED_FACTOR = re.compile(r"(?<![^/])sp(\d\.\d+)-|_sp(\d\.\d+)$")
# Control characters, and Unicode's default ignorable code points except the two joiners and
# Mongolian's selectors.
NON_PRINTING = re.compile(
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u200b\u200e"
    "\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
# ZWNJ and ZWJ are spelling inside a word in a cursive script, and after a Brahmic character.
CURSIVE_SCRIPTS = "\u0600-\u08ff\u1800-\u18af\ufb50-\ufdff\ufe70-\ufefc"
BRAHMIC_SCRIPTS = "\u0900-\u0dff\u0f00-\u109f\u1780-\u17ff"
JOINERS = re.compile(
    rf"((?<=[{BRAHMIC_SCRIPTS}])[\u200c\u200d]"
    rf"|(?<=[{CURSIVE_SCRIPTS}])[\u200c\u200d](?=[\u200c\u200d]*[{CURSIVE_SCRIPTS}]))"
    r"|[\u200c\u200d]"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Utterance:
    """A segment of one audio file, with its annotations."""

    id: str  # unique in the corpus, and independent of the corpus's location
    path: Path
    seconds: float
    split: Split
    start: float = 0.0
    gain: float = 1.0
    label: str | None = None
    speaker: str | None = None
    text: str | None = None
    recording: str | None = None  # the speaker's chapter, video or session
    subset: str | None = None  # the directory, manifest or manifest cell that names its set
    channel: int | None = None  # from 0; None mixes all channels
    byte_offset: int | None = None  # of the audio in a Kaldi archive

    @property
    def source(self) -> Path | ArchiveEntry:
        return self.path if self.byte_offset is None else ArchiveEntry(self.path, self.byte_offset)

    def read_samples(self, sample_rate: int) -> Samples:
        samples = read_audio(
            self.source, sample_rate, self.start, self.seconds, channel=self.channel
        )
        return samples if self.gain == 1 else samples * self.gain


def iter_samples(utterances: Sequence[Utterance], sample_rate: int) -> Iterator[Samples]:
    """Yield each utterance's samples, with a progress bar."""
    for utterance in tqdm(utterances, "Testing", delay=2):
        yield utterance.read_samples(sample_rate)


def normalize_text(text: str) -> str:
    """Return ``text`` in Unicode NFC, with single spaces and no non-printing characters."""
    text = JOINERS.sub(r"\1", NON_PRINTING.sub("", text))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def strip_speed_factor(name: str) -> str:
    """Return the id or the speaker that a speed-perturbed copy was made from."""
    return SPEED_FACTOR.sub("", name)


def select_split(utterances: Iterable[Utterance], split: Split) -> list[Utterance]:
    return [utterance for utterance in utterances if utterance.split == split]


def get_test_set_name(utterance: Utterance) -> str:
    return utterance.subset or "test"


def group_by_test_set(utterances: Iterable[Utterance]) -> dict[str, list[Utterance]]:
    """Return the test utterances by the name of their set."""
    groups = defaultdict(list)
    for utterance in select_split(utterances, "test"):
        groups[get_test_set_name(utterance)].append(utterance)
    return dict(groups)


def group_by_speaker(utterances: Iterable[Utterance]) -> list[list[Utterance]]:
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.speaker].append(utterance)
    return list(groups.values())


def sum_hours(utterances: Iterable[Utterance]) -> float:
    return sum(utterance.seconds for utterance in utterances) / 3600


def cut_segment(recording: Utterance, start: float, end: float) -> Utterance:
    """Return the segment from ``start`` to ``end`` seconds of an entire file."""
    seconds = min(end, recording.seconds) - start
    if not (start >= 0 and seconds > 0 and end <= recording.seconds + MAX_OVERSHOOT_SECONDS):
        raise InputError(
            f"invalid segment start={start:g}, end={end:g} for {recording.id!r}: "
            f"expected 0 <= start < end <= {recording.seconds:g}"
        )
    name = recording.recording or recording.id
    return replace(recording, start=start, seconds=seconds, recording=name)


def require_field(field: str, utterances: list[Utterance], source: Path) -> list[Utterance]:
    """Return ``utterances`` if all have ``field``, which is ``label`` or ``speaker``."""
    if incomplete := next((item for item in utterances if getattr(item, field) is None), None):
        kaldi_file = "utt2spk" if field == "speaker" else "text"
        raise InputError(
            f"{source}: this task needs each utterance's {field}, and {incomplete.id} has none: "
            f"a file must be in a subdirectory named after its {field}, a manifest needs that "
            f"column, and a Kaldi data directory needs {kaldi_file}"
        )
    return utterances


def collect_speakers(utterances: Iterable[Utterance]) -> set[str]:
    """Return the speakers. A speed-perturbed copy counts as its original."""
    return set(map(strip_speed_factor, {item.speaker for item in utterances if item.speaker}))


def format_split_sizes(utterances: Sequence[Utterance]) -> str:
    """Return one line with the size of each split."""
    descriptions = []
    for split in SPLITS:
        subset = select_split(utterances, split)
        speaker_count = len(collect_speakers(subset))
        speakers = f" of {speaker_count} speakers" if speaker_count else ""
        hours = sum_hours(subset)
        descriptions.append(f"{split}: {len(subset)} utterances{speakers}, {hours:.2f} h")
    return "; ".join(descriptions)


def check_speaker_independence(utterances: Sequence[Utterance]) -> bool | None:
    """Return whether no test speaker is in the train split, or None if speakers are unknown."""
    train, test = select_split(utterances, "train"), select_split(utterances, "test")
    if overlap := collect_speakers(train) & collect_speakers(test):
        logger.warning(
            "%d test speakers are also in the train split, such as %s: "
            "the test is not speaker-independent",
            len(overlap),
            ", ".join(sorted(overlap)[:3]),
        )
        return False
    return True if all(utterance.speaker for utterance in train + test) else None


def hash_utterances(utterances: Iterable[Utterance]) -> str:
    """Return a digest of the annotations and file sizes. Moving the corpus does not change it."""
    digest = hashlib.sha256()
    for utterance in utterances:
        values = (getattr(utterance, name) for name in HASHED_FIELDS)
        defined_values = [value for value in values if value is not None]
        digest.update(ascii([*defined_values, utterance.path.stat().st_size]).encode())
    return digest.hexdigest()
