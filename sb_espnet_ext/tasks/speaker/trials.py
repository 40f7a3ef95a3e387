"""Verification trials: read from a list, or sampled from held-out speakers."""

import os
import random
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.data.corpora.trial_lists import TrialLine, read_trial_lines
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError

ATTEMPTS_PER_TRIAL = 4  # a small corpus has fewer distinct pairs than are requested

type Trial = tuple[Utterance, Utterance, bool]  # true for a target


@dataclass(frozen=True)
class Trials:
    """Pairs of utterances. Each utterance is listed once, however many trials it is in."""

    utterances: list[Utterance]
    pairs: NDArray[np.int32]  # [trials, 2], indices of utterances
    is_target: NDArray[np.bool_]

    @classmethod
    def from_pairs(cls, trials: Iterable[Trial]) -> "Trials":
        rows: dict[int, tuple[int, Utterance]] = {}
        values = array("i")
        for first, second, is_target in trials:
            values.append(rows.setdefault(id(first), (len(rows), first))[0])
            values.append(rows.setdefault(id(second), (len(rows), second))[0])
            values.append(is_target)
        table = np.array(values, dtype=np.int32).reshape(-1, 3)
        utterances = [utterance for _, utterance in rows.values()]
        return cls(utterances, table[:, :2], table[:, 2].astype(bool))

    def has_both_classes(self) -> bool:
        return bool(self.is_target.any() and not self.is_target.all())

    def count_speakers(self) -> int:
        return len({utterance.speaker for utterance in self.utterances})


def read_trials(path: Path, utterances: Sequence[Utterance]) -> Trials:
    """Read a trial list, whose names are the ids or the files of ``utterances``."""
    lines = list(read_trial_lines(path))
    by_name = _index_utterances(utterances, {name for line in lines for name in line.names})
    if lines and lines[0].resembles_header() and by_name.keys().isdisjoint(lines[0].names):
        del lines[0]

    def find_utterance(name: str, line_number: int) -> Utterance:
        if utterance := by_name.get(name):
            return utterance
        matches = "several utterances" if name in by_name else "no utterance"
        raise InputError(f"{path}, line {line_number}: {name!r} matches {matches} of the test data")

    earlier_lines: dict[tuple[str, ...], TrialLine] = {}

    def create_trial(line: TrialLine) -> Trial:
        first, second = (find_utterance(name, line.number) for name in line.names)
        earlier = earlier_lines.setdefault(tuple(sorted((first.id, second.id))), line)
        if earlier.is_target != line.is_target:
            raise InputError(
                f"{path}, line {line.number}: {first.id!r} and {second.id!r} are both a target "
                f"and a non-target trial, here and on line {earlier.number}"
            )
        return first, second, line.is_target

    trials = Trials.from_pairs(map(create_trial, lines))
    if not trials.has_both_classes():
        raise InputError(f"{path}: needs both target and non-target trials")
    return trials


def _index_utterances(
    utterances: Sequence[Utterance], names: set[str]
) -> dict[str, Utterance | None]:
    """Return the utterance that each of ``names`` denotes, or ``None`` if it is ambiguous.

    A name is an id, or else a suffix of an id, or else a suffix of a path. A suffix starts after
    a slash, and may lack the extension.
    """
    by_name: dict[str, Utterance | None] = {
        item.id: item for item in utterances if item.id in names
    }
    for attribute in ("id", "path"):
        remaining = names - by_name.keys()
        for utterance in utterances if remaining else ():
            full_name = normalize_name(str(getattr(utterance, attribute)))
            for name in _list_suffixes(full_name) & remaining:
                by_name[name] = None if name in by_name else utterance
    return by_name


def _list_suffixes(name: str) -> set[str]:
    spellings = [spelling.split("/") for spelling in (name, os.path.splitext(name)[0])]
    return {"/".join(parts[start:]) for parts in spellings for start in range(len(parts))}


def sample_trials(utterances: Sequence[Utterance], count: int) -> list[Trial]:
    """Return up to ``count`` distinct trials, half of them targets, with a fixed seed.

    If any speaker has several recordings, a target's two sides come from different recordings.
    """
    recordings = defaultdict(set)
    for utterance in utterances:
        recordings[utterance.speaker].add(utterance.recording)
    by_recording = any(len(names) > 1 for names in recordings.values())
    grouped: dict[object, dict[object, list[Utterance]]] = defaultdict(lambda: defaultdict(list))
    for utterance in utterances:
        session = utterance.recording if by_recording else utterance.id
        grouped[utterance.speaker][session].append(utterance)
    speakers = [list(sessions.values()) for sessions in grouped.values()]
    multi_session_speakers = [sessions for sessions in speakers if len(sessions) > 1]
    if not multi_session_speakers or len(speakers) < 2:
        return []

    rng = random.Random(0)
    trials: list[Trial] = []
    for is_target in (True, False):
        pairs: dict[frozenset[str], Trial] = {}
        for _ in range(ATTEMPTS_PER_TRIAL * count):
            if is_target:
                sessions = rng.sample(rng.choice(multi_session_speakers), 2)
            else:
                sessions = [rng.choice(speaker) for speaker in rng.sample(speakers, 2)]
            first, second = map(rng.choice, sessions)
            pairs[frozenset((first.id, second.id))] = first, second, is_target
            if len(pairs) >= count // 2:
                break
        trials += pairs.values()
    return trials
