"""Utterances as the files that ESPnet reads."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import soundfile
from tqdm import tqdm

from sb_espnet_ext.data.audio import is_plain_file, read_header
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.filesystem import write_lines


class Manifest(NamedTuple):
    """One split, as ESPnet's options name it."""

    inputs: list[tuple[str, str, str]]  # path, name, type
    shape_file: str


def format_row_key(row: int) -> str:
    """Rows are keyed by number, since a key must not contain a space."""
    return f"{row:08}"


def write_column(path: Path, values: Iterable[object]) -> str:
    """Write a Kaldi table with a row for each value, and return its path."""
    return write_lines(path, (f"{format_row_key(row)} {value}" for row, value in enumerate(values)))


def prepare_audio_file(utterance: Utterance, sample_rate: int, copy: Path) -> tuple[Path, int]:
    """Return a file that contains only the utterance, and its sample count.

    Audio that ESPnet would not decode, resample or mix as we do is written to ``copy``.
    """
    length, path = round(utterance.seconds * sample_rate), utterance.path.absolute()
    is_usable = is_plain_file(utterance.source) and read_header(path) == (sample_rate, 1, length)
    if is_usable and utterance.gain == 1 and str(path).isprintable():
        return path, length
    samples = utterance.read_samples(sample_rate)
    copy.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(copy, samples, sample_rate, subtype="FLOAT")
    return copy.absolute(), len(samples)


def prepare_audio_files(
    directory: Path, utterances: Sequence[Utterance], sample_rate: int
) -> tuple[Sequence[Path], Sequence[int]]:
    """Return the paths and the sample counts from ``prepare_audio_file``."""
    files = [
        prepare_audio_file(utterance, sample_rate, directory / "converted" / f"{row:08}.wav")
        for row, utterance in enumerate(tqdm(utterances, "Listing audio", delay=2))
    ]
    paths, lengths = zip(*files, strict=True)
    return paths, lengths


def write_speech(directory: Path, utterances: Sequence[Utterance], sample_rate: int) -> Manifest:
    """Write ``wav.scp`` and its shape file. The caller adds the task's other inputs."""
    paths, lengths = prepare_audio_files(directory, utterances, sample_rate)
    speech = write_column(directory / "wav.scp", paths), "speech", "sound"
    return Manifest([speech], write_column(directory / "speech_shape", lengths))
