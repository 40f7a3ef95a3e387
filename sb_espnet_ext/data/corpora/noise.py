"""Background noise, partitioned so that no two splits share audio."""

from collections.abc import Sequence
from pathlib import Path

from sb_espnet_ext.data.audio_validation import CorpusFile, read_durations
from sb_espnet_ext.data.corpora.audio_directories import AudioFile, list_audio_files
from sb_espnet_ext.data.corpora.file_names import NOISE_SUBDIRECTORY
from sb_espnet_ext.data.corpora.set_names import parse_split_name
from sb_espnet_ext.data.corpora.splits import HELD_OUT_SPLITS
from sb_espnet_ext.data.utterance import Split, Utterance
from sb_espnet_ext.errors import InputError

# The start and the length of each split's segment, as fractions of the recording.
SPLIT_FRACTIONS: dict[Split, tuple[float, float]] = {
    "train": (0.0, 0.8),
    "valid": (0.8, 0.1),
    "test": (0.9, 0.1),
}


def read_noise(
    corpus: Path, noise_directory: Path | None = None, invalid: dict[CorpusFile, str] | None = None
) -> list[Utterance]:
    """Partition the recordings of ``noise_directory``, or by default the corpus's own, if any."""
    corpus_directory = corpus.parent if corpus.is_file() else corpus
    files = list_audio_files(noise_directory or corpus_directory / NOISE_SUBDIRECTORY, None)
    if noise_directory and not files:
        raise InputError(f"noise_folder {noise_directory} contains no audio files")
    return partition_recordings(files, invalid)


def list_training_paths(directory: Path) -> list[Path]:
    """Return the audio files below ``directory`` that are not in a held-out set."""
    files = list_audio_files(directory, None)
    return [file.path for file in files if parse_split_name(file.set_name) not in HELD_OUT_SPLITS]


def partition_recordings(
    files: Sequence[AudioFile], invalid: dict[CorpusFile, str] | None = None
) -> list[Utterance]:
    """Return one segment of each recording for each split, and those of held-out sets entirely."""
    durations = read_durations((file.path for file in files), invalid=invalid)
    splits = {name: parse_split_name(name) for name in {file.set_name for file in files}}
    segments = []
    for name, path, set_name, _ in files:
        if path not in durations:
            continue
        seconds, set_split = durations[path], splits[set_name]
        fractions = {set_split: (0.0, 1.0)} if set_split in HELD_OUT_SPLITS else SPLIT_FRACTIONS
        segments += [
            Utterance(f"{name}:{split}", path, length * seconds, split, start * seconds)
            for split, (start, length) in fractions.items()
        ]
    return segments
