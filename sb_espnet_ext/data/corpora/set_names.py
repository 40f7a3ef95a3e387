"""Decide, from their names, which of a corpus's sets train, validate and test."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from sb_espnet_ext.data.corpora.file_names import normalize_label
from sb_espnet_ext.data.utterance import SPLITS, Split, Utterance
from sb_espnet_ext.errors import InputError

ROOT_SET = "."  # the utterances that are in no named set
SET_KEYS: dict[Split, str] = {"train": "train_set", "valid": "valid_set", "test": "test_sets"}
SPLIT_WORD = re.compile(
    r"(?<![^\W\d_])(?<!no[-_])"  # train_no_dev is a training set
    r"(?:(?P<train>train(?:ing)?|trainval)"
    r"|(?P<valid>dev|devel|development|val|valid|validation)"
    r"|(?P<test>test|testing|devtest|eval|evaluation|holdout|heldout))"
    r"(?:set|data|clean|other|noisy)?s?(?![^\W\d_])"
)
# Of WSJ0-mix and CHiME. They are language codes too, so they count only at the start of a name.
SPLIT_ABBREVIATION = re.compile(
    r"^(?:(?P<train>trn?)|(?P<valid>cv(?!.corpus)|dt(?=\d))|(?P<test>tt|tst|et(?=\d)))(?![^\W\d_])"
)
DERIVED_SUFFIXES = re.compile(r"(_sp|_hires)+$")  # of Kaldi's perturbed copies of a set
MAX_LISTED_NAMES = 20

logger = logging.getLogger(__name__)


def parse_split_name(name: str) -> Split | None:
    """Return the split that a directory, a manifest or a manifest cell is named after, if any.

    A validation or test word outranks train, as in Switchboard's ``train_dev``, and the last such
    word decides, as in WSJ's ``test_dev93``.
    """
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.rpartition("/")[2]).lower()
    matches = [*SPLIT_WORD.finditer(name)] or [*SPLIT_ABBREVIATION.finditer(name)]
    splits = [split for match in matches for split in SPLITS if match[split]]
    held_out = [split for split in splits if split != "train"]
    return held_out[-1] if held_out else "train" if splits else None


def contains_test_set(utterances: Iterable[Utterance]) -> bool:
    """Return whether any utterance's set is named like a test set."""
    return "test" in map(parse_split_name, {utterance.subset or "" for utterance in utterances})


def normalize_set_name(name: str, corpus: Path) -> str:
    """Return a set's name as the user typed it, such as ``./test/``, relative to ``corpus``."""
    path = Path(os.path.normpath(os.path.expanduser(name)))
    if path.is_relative_to(corpus.absolute()):
        path = path.relative_to(corpus.absolute())
    return normalize_label(path.as_posix())


def format_names(names: Collection[str]) -> str:
    listed = ", ".join(sorted(names)[:MAX_LISTED_NAMES])
    return listed if len(names) <= MAX_LISTED_NAMES else f"{listed}, ... ({len(names)} in all)"


@dataclass(frozen=True)
class SetSelector:
    """Selects a corpus's sets.

    Arguments
    ---------
    names : mapping
        The sets that the user named for a split. The other splits are selected by name.
    purpose : str
        ``training`` selects all splits. ``test`` selects the test sets, or without any all sets,
        and ``all`` selects all sets; both put them into the test split.
    """

    names: Mapping[Split, Sequence[str]] = field(default_factory=dict)
    purpose: Literal["training", "test", "all"] = "training"

    @classmethod
    def for_test(cls, corpus: Path, test_sets: Sequence[str] = ()) -> "SetSelector":
        """Return the selector of a corpus that is only evaluated."""
        return cls({"test": [normalize_set_name(name, corpus) for name in test_sets]}, "test")

    def get_named_splits(self) -> dict[str, Split]:
        """Return the split of each set that the user named."""
        return {name: split for split, names in self.names.items() for name in names}

    def select_sets(
        self, available: Collection[str], voxceleb_sets: Collection[str] = ()
    ) -> dict[str, list[Split]]:
        """Return the splits of each selected set. A named set may both validate and test."""
        named = self.get_named_splits()
        unnamed = {
            name: parse_split_name(name)
            for name in available
            if name not in named and not _is_derived_set(name, available)
        }
        if self.purpose != "training":
            tests = self.names.get("test") or [name for name in unnamed if unnamed[name] == "test"]
            is_subset = tests and self.purpose == "test"
            return {name: ["test"] for name in (tests if is_subset else unnamed)}
        if not self.names.get("train") and "train" not in unnamed.values():
            unnamed |= dict.fromkeys(_find_implicit_train_sets(unnamed, voxceleb_sets), "train")
        selection = defaultdict(list)
        for split in SPLITS:
            defaults = [name for name in unnamed if unnamed[name] == split]
            for name in dict.fromkeys(self.names.get(split) or defaults):
                selection[name].append(split)
        return dict(selection)

    def check_names(self, available: Collection[str], source: Path) -> None:
        """Refuse a name that denotes no set, and a set that would train and be held out."""
        for split, names in self.names.items():
            for name in names:
                if name not in available:
                    raise InputError(
                        f"{SET_KEYS[split]}: {source} has no set {name!r}; expected a subdirectory "
                        f"with audio, a manifest, or one of: {format_names(available)}"
                    )
                if split != "train" and name in self.names.get("train", ()):
                    raise InputError(f"{name!r} is in both train_set and {SET_KEYS[split]}")

    def report_unused(self, names: Collection[str], source: Path) -> None:
        if names and self.purpose == "training":
            logger.warning(
                "%s: not used: %s. train_set, valid_set and test_sets name the sets to use",
                source,
                format_names(names),
            )


def _is_derived_set(name: str, available: Collection[str]) -> bool:
    original = DERIVED_SUFFIXES.sub("", name)
    return original != name and original in available


def _find_implicit_train_sets(
    splits: Mapping[str, Split | None], voxceleb_sets: Collection[str]
) -> list[str]:
    """Return VoxCeleb's training sets, which are named dev, or else the only unclassified set."""
    voxceleb = [
        name
        for name, split in splits.items()
        if split == "valid"
        and re.search("dev", name, re.IGNORECASE)
        and (name in voxceleb_sets or re.search(r"vox(celeb|\d)", name, re.IGNORECASE))
    ]
    others = [name for name, split in splits.items() if split is None]
    if voxceleb or len(others) != 1:
        return voxceleb
    return [] if re.search("dev|val|test", others[0], re.IGNORECASE) else others
