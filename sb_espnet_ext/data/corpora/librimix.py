"""The LibriMix layout (Cosentino et al., arXiv 2005.11262): ``split/{mix_both,s1,s2}/name.wav``."""

import itertools
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from sb_espnet_ext.data.audio import find_audio_files
from sb_espnet_ext.data.audio_validation import CorpusFile, read_durations
from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.data.corpora.rttm import read_rttm
from sb_espnet_ext.data.corpora.set_names import SetSelector
from sb_espnet_ext.data.turns import Turn, find_speech
from sb_espnet_ext.data.utterance import MAX_OVERSHOOT_SECONDS, Split, Utterance
from sb_espnet_ext.errors import InputError

LIBRISPEECH_ID = re.compile(r"(?<![^_])(\d+)-\d+-\d+(?![^_])")  # LibriMix joins them with _


@dataclass(frozen=True)
class Mixture:
    """A recording of several speakers, and each speaker's clean signal."""

    audio: Utterance
    sources: tuple[Utterance, ...]
    annotated_turns: tuple[Turn, ...] = ()
    is_speaker_independent: bool | None = None  # of its corpus's test

    def list_utterances(self) -> list[Utterance]:
        """Return everything that training reads, with the turns as text, for hashing."""
        text = str([*map(tuple, self.annotated_turns)]) if self.annotated_turns else None
        return [replace(self.audio, text=text), *self.sources]

    def find_turns(self, sample_rate: int) -> list[Turn]:
        """Return the annotated turns, or else detect them from the energy of each source."""
        if self.annotated_turns:
            return list(self.annotated_turns)
        turns = []
        for speaker, source in enumerate(self.sources):
            segments = find_speech(source.read_samples(sample_rate), sample_rate)
            if not segments:
                raise InputError(f"{source.path}: is silent; expected a speaker's signal")
            turns += [Turn(speaker, *segment) for segment in segments]
        return turns


def find_split_directories(root: Path, sample_rate: int, mode: str) -> list[Path]:
    """Return the directories below ``root`` that contain mixtures and sources.

    LibriMix has the same mixtures at two rates, and in the modes ``min`` and ``max``. If ``root``
    contains several of these versions, ``sample_rate`` and ``mode`` select one.
    """
    directories = []
    for parent, subdirectories, _ in os.walk(root, followlinks=True):
        if "s1" in subdirectories and any(name.startswith("mix") for name in subdirectories):
            directories.append(Path(parent))
            subdirectories.clear()
    for pattern, expected in ((r"wav\d+k", f"wav{sample_rate // 1000}k"), ("min|max", mode)):
        versions = {
            path: {part for part in path.relative_to(root).parts if re.fullmatch(pattern, part)}
            for path in directories
        }
        present = set().union(*versions.values())
        if len(present) > 1:
            if expected not in present:
                raise InputError(f"{root} contains {sorted(present)}, but not {expected}")
            directories = [path for path in directories if versions[path] <= {expected}]
    return sorted(directories)


def read_librimix(
    root: Path,
    split_directories: list[Path],
    mixture_type: str,
    selector: SetSelector | None = None,
    invalid: dict[CorpusFile, str] | None = None,
) -> list[Mixture]:
    """Read the subdirectory ``mixture_type``, such as ``mix_clean``, of each selected directory.

    If ``invalid`` is given, it receives the unreadable files, whose mixtures are omitted.
    """
    selection = _select_directories(root, split_directories, selector or SetSelector())
    listings = {directory: _list_mixtures(directory, mixture_type) for directory in selection}
    # In one call, so that one error reports the invalid files of all splits.
    all_paths = (path for groups in listings.values() for paths in groups for path in paths)
    durations = read_durations(all_paths, invalid=invalid)
    mixtures = []
    for directory, file_groups in listings.items():
        set_name, splits = selection[directory]
        readable = [paths for paths in file_groups if all(path in durations for path in paths)]
        rttm = directory / f"{mixture_type}.rttm"
        for split in splits:
            group = [_create_mixture(root, paths, split, set_name, durations) for paths in readable]
            names = {normalize_name(paths[0].stem) for paths in file_groups}
            mixtures += _attach_turns(group, rttm, names) if rttm.is_file() else group
    return mixtures


def list_speakers(mixture: Mixture) -> list[Utterance]:
    """Return the mixture once for each speaker in its name, or else once without a speaker."""
    speakers = LIBRISPEECH_ID.findall(mixture.audio.path.stem)
    return [replace(mixture.audio, speaker=speaker) for speaker in speakers] or [mixture.audio]


def _select_directories(
    root: Path, directories: list[Path], selector: SetSelector
) -> dict[Path, tuple[str, list[Split]]]:
    """Return the set and its splits. Libri2Mix's test and Libri3Mix's are one set, unless named."""
    named = selector.get_named_splits()
    relative_names = {path: path.relative_to(root).as_posix() for path in directories}
    names = {path: name if name in named else path.name for path, name in relative_names.items()}
    selector.check_names(set(names.values()), root)
    selection = selector.select_sets(dict.fromkeys(names.values()))
    selector.report_unused(set(names.values()) - selection.keys(), root)
    return {path: (name, selection[name]) for path, name in names.items() if name in selection}


def _list_mixtures(directory: Path, mixture_type: str) -> list[list[Path]]:
    """Return the path of each mixture, followed by those of its sources."""
    mixture_directory = directory / mixture_type
    if not mixture_directory.is_dir():
        types = sorted(path.name for path in directory.glob("mix*"))
        raise InputError(
            f"{directory} has no {mixture_type}: set librimix_mixture to one of {types}"
        )
    candidates = (directory / f"s{number}" for number in itertools.count(1))
    source_directories = list(itertools.takewhile(Path.is_dir, candidates))
    if mixture_type == "mix_single":  # the first speaker alone, in noise
        del source_directories[1:]
    return [
        [path, *(source / path.relative_to(mixture_directory) for source in source_directories)]
        for path in find_audio_files(mixture_directory)
    ]


def _create_mixture(
    root: Path, paths: list[Path], split: Split, set_name: str, durations: dict[CorpusFile, float]
) -> Mixture:
    audio, *sources = (
        Utterance(path.relative_to(root).as_posix(), path, durations[path], split, subset=set_name)
        for path in paths
    )
    for source in sources:
        if source.seconds != audio.seconds:
            raise InputError(
                f"{source.path}: lasts {source.seconds:g} s, and its mixture {audio.seconds:g} s"
            )
    return Mixture(audio, tuple(sources))


def _attach_turns(mixtures: list[Mixture], path: Path, names: Collection[str]) -> list[Mixture]:
    """Add the turns of an RTTM file, whose recording names are the mixtures' file stems."""
    remaining, annotated = read_rttm(path), []
    for mixture in mixtures:
        name, seconds = normalize_name(mixture.audio.path.stem), mixture.audio.seconds
        lines = remaining.pop(name, [])
        for line_number, turn in lines:
            if turn.start >= seconds or turn.end > seconds + MAX_OVERSHOOT_SECONDS:
                raise InputError(f"{path}, line {line_number}: {name} lasts only {seconds:g} s")
        turns = tuple(turn._replace(end=min(turn.end, seconds)) for _, turn in lines)
        speaker_count = len({turn.speaker for turn in turns})
        if speaker_count != len(mixture.sources):
            raise InputError(
                f"{path}: names {speaker_count} speakers for {name}, which has "
                f"{len(mixture.sources)} sources"
            )
        annotated.append(replace(mixture, annotated_turns=turns))
    for name, [(line_number, _), *_] in remaining.items():
        if name not in names:
            raise InputError(f"{path}, line {line_number}: there is no mixture {name!r}")
    return annotated
