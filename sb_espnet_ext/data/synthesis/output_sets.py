"""The directories of a synthesized corpus: one for each split, and for each further test set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sb_espnet_ext.data.utterance import Split, Utterance, group_by_test_set, select_split


class OutputSet(NamedTuple):
    name: str  # in the source corpus
    split: Split
    utterances: list[Utterance]


def list_output_sets(utterances: Sequence[Utterance]) -> dict[str, OutputSet]:
    """Return the source utterances by the name of the directory that is synthesized from them."""
    sets = {
        "train": OutputSet("train", "train", select_split(utterances, "train")),
        "valid": OutputSet("valid", "valid", select_split(utterances, "valid")),
    }
    test_sets = group_by_test_set(utterances) or {"test": []}
    for number, (name, group) in enumerate(test_sets.items(), 1):
        sets["test" if number == 1 else f"test{number}"] = OutputSet(name, "test", group)
    return sets


def describe_test_sets(sets: Mapping[str, OutputSet]) -> str:
    """Return a cache key's suffix. It is empty for one test set, as in the keys of stored runs."""
    tests = [output_set for output_set in sets.values() if output_set.split == "test"]
    return "".join(f" {test.name} {len(test.utterances)}" for test in tests) if tests[1:] else ""


def restore_subset(utterance: Utterance, sets: Mapping[str, OutputSet]) -> Utterance:
    """Name a synthesized utterance's set as in the source corpus."""
    return replace(utterance, subset=sets[str(utterance.subset)].name)
