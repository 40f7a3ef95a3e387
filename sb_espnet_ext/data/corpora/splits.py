"""Assign each utterance to a split: by its set, by a list, by its speaker, or by a hash."""

import hashlib
import logging
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.data.corpora.set_names import ROOT_SET
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.data.utterance import (
    SPEED_FACTOR,
    Split,
    Utterance,
    collect_speakers,
    select_split,
    strip_speed_factor,
)
from sb_espnet_ext.errors import InputError

LIST_FILES: dict[Split, str] = {"valid": "validation_list.txt", "test": "testing_list.txt"}
HELD_OUT_SPLITS: tuple[Split, ...] = ("valid", "test")
HASH_RANGE = 2**27
MIN_HELD_OUT_SPEAKERS = 3  # in each split, if at least half of the speakers then still train

logger = logging.getLogger(__name__)


class SetMember(NamedTuple):
    """An utterance and the split of its set. ``utterance.split`` is that of the layout's rule."""

    utterance: Utterance
    split: Split


def _hash_name(name: str) -> int:
    digest = hashlib.sha1(os.fsencode(name), usedforsecurity=False).hexdigest()
    return int(digest, 16) % HASH_RANGE


def hold_out_speakers(speakers: Iterable[str], min_count: int = 1) -> dict[str, Split]:
    """Assign 10% of the speakers to validation and 10% to the test.

    Returns nothing unless there are ``min_count`` speakers for each of the three splits.
    """
    ranked = sorted(set(speakers), key=lambda speaker: (_hash_name(speaker), speaker))
    if len(ranked) < 3 * min_count:
        return {}
    count = max(min_count, min(MIN_HELD_OUT_SPEAKERS, len(ranked) // 4), len(ranked) // 10)
    return {
        speaker: "valid" if rank < count else "test" if rank < 2 * count else "train"
        for rank, speaker in enumerate(ranked)
    }


def choose_split_by_hash(name: str) -> Split:
    """Apply the rule of Speech Commands: 10% of all names validate, and 10% test."""
    percentile = _hash_name(name) * 100 / (HASH_RANGE - 1)
    return "valid" if percentile < 10 else "test" if percentile < 20 else "train"


def merge_sets(members: list[SetMember]) -> list[SetMember]:
    """Resolve the overlap of sets, such as Kaldi's train_100 in train_960, and make ids unique.

    An utterance occurs once in training, once in validation, and once in each test set. One that
    is in a held-out set does not train.
    """
    if len({member.utterance.id for member in members}) == len(members):
        return members

    def get_identity(utterance: Utterance) -> tuple[object, ...]:
        return utterance.id, utterance.source, utterance.start, utterance.channel

    held_out = {get_identity(utterance) for utterance, split in members if split != "train"}
    unique: dict[object, SetMember] = {}
    excluded = set()
    for utterance, split in members:
        identity = get_identity(utterance)
        if split == "train" and identity in held_out:
            excluded.add(identity)
        else:
            key = identity, split, utterance.subset if split == "test" else None
            unique.setdefault(key, SetMember(utterance, split))
    if excluded:
        logger.warning(
            "%d training utterances are in a held-out set, and do not train", len(excluded)
        )
    by_id: dict[str, SetMember] = {}
    for utterance, split in unique.values():
        name = utterance.id
        while name in by_id:
            name = f"{utterance.subset}/{name}"
        by_id[name] = SetMember(replace(utterance, id=name), split)
    return list(by_id.values())


def assign_splits(
    members: Sequence[SetMember],
    missing_splits: Collection[Split],
    speaker_splits: Mapping[str, Split],
) -> list[Utterance]:
    """Put each utterance into the split of its set, and take ``missing_splits`` from training.

    Those follow ``speaker_splits``, and for other speakers the layout's rule. An utterance that is
    held out in this way has no ``subset``.
    """
    utterances = []
    for utterance, set_split in members:
        split, subset = set_split, None if utterance.subset == ROOT_SET else utterance.subset
        if split == "train" and not _is_perturbed(utterance):
            speaker = strip_speed_factor(utterance.speaker or "")
            if (default_split := speaker_splits.get(speaker, utterance.split)) in missing_splits:
                split, subset = default_split, None
        is_unchanged = (split, subset) == (utterance.split, utterance.subset)
        utterances.append(
            utterance if is_unchanged else replace(utterance, split=split, subset=subset)
        )
    return _drop_held_out_copies(utterances)


def _is_perturbed(utterance: Utterance) -> bool:
    match = SPEED_FACTOR.search(utterance.id)
    return match is not None and float(match[1] or match[2]) != 1


def _drop_held_out_copies(utterances: list[Utterance]) -> list[Utterance]:
    """Drop the speed-perturbed copies of held-out utterances and speakers from training."""
    train = select_split(utterances, "train")
    copies = [utterance for utterance in train if SPEED_FACTOR.search(utterance.id)]
    if not copies:
        return utterances

    def get_origin(utterance: Utterance) -> tuple[str | None, ...]:
        name = strip_speed_factor(utterance.id).rpartition("/")[2]
        return name, strip_speed_factor(utterance.speaker or ""), utterance.label

    held_out = [utterance for utterance in utterances if utterance.split != "train"]
    origins = set(map(get_origin, held_out))
    train_speakers = collect_speakers(item for item in train if not _is_perturbed(item))
    speakers = collect_speakers(held_out) - train_speakers
    dropped = {
        copy.id
        for copy in copies
        if get_origin(copy) in origins or strip_speed_factor(copy.speaker or "") in speakers
    }
    if dropped:
        logger.info("Excluded %d speed-perturbed copies of held-out data", len(dropped))
    return [utterance for utterance in utterances if utterance.id not in dropped]


def read_split_lists(directory: Path, names: Collection[str]) -> dict[str, Split] | None:
    """Return the split of each of ``names`` that the lists contain, or ``None`` without lists."""
    missing = [name for name in LIST_FILES.values() if not (directory / name).is_file()]
    if len(missing) == len(LIST_FILES):
        return None
    if missing:
        raise InputError(
            f"{directory} has one split list but no {missing[0]}: provide both or neither"
        )
    words = {name.partition("/")[0].lower() for name in names}
    names_with_backslashes = {normalize_name(name): name for name in names if "\\" in name}
    splits: dict[str, Split] = {}
    for split, list_name in LIST_FILES.items():
        path = directory / list_name
        for line_number, line in read_lines(path):
            name, location = normalize_name(line), f"{path}, line {line_number}"
            if name not in names:
                name = names_with_backslashes.get(name, name)
            # The lists remain valid when the user has deleted the directories of some words.
            word, _, file_name = name.partition("/")
            is_speech_command = "_nohash_" in file_name and "/" not in file_name and word.isalpha()
            if is_speech_command and word.lower() not in words:
                continue
            if name not in names:
                raise InputError(f"{location}: {name!r} is not an audio file in {directory}")
            if splits.setdefault(name, split) != split:
                raise InputError(f"{location}: {name!r} is in both split lists")
    return splits
