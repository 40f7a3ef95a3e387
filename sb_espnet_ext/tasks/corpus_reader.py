"""Read the corpora of a recipe, and remove the audio that a run must not use."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio_validation import CorpusFile, hash_audio_files, raise_invalid_files
from sb_espnet_ext.data.corpora.duplicates import find_duplicates
from sb_espnet_ext.data.corpora.entries import Field
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.noise import read_noise
from sb_espnet_ext.data.corpora.set_directories import SubdirectoryKind
from sb_espnet_ext.data.corpora.set_names import SET_KEYS, SetSelector, normalize_set_name
from sb_espnet_ext.data.utterance import Utterance, select_split
from sb_espnet_ext.errors import InputError

# Directories that may be inside a corpus, and are then not part of it.
AUXILIARY_KEYS = ("noise_folder", "rir_folder", "speech_folders")
MAX_LISTED_DUPLICATES = 5

logger = logging.getLogger(__name__)


class CorpusReader:
    """Collects the invalid audio of everything that a recipe reads, to report it in one list."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.directory = recipe, recipe.get_path("data_folder")
        # Recipes of earlier releases lack these keys.
        names = {
            split: [normalize_set_name(name, self.directory) for name in recipe.get_strings(key)]
            for split, key in SET_KEYS.items()
            if key in recipe.keys
        }
        self.selector = SetSelector(names)
        self.excluded = [
            path for key in AUXILIARY_KEYS if key in recipe.keys for path in recipe.get_paths(key)
        ]
        self.invalid: dict[CorpusFile, str] = {}
        self._too_long: dict[Utterance, str] = {}
        self._digests: dict[CorpusFile, bytes] = {}

    def load_optional_value(self, key: str) -> Any:
        return self.recipe.load_value(key) if key in self.recipe.keys else None

    def read_corpus(
        self,
        kind: SubdirectoryKind,
        field: Field,
        directory: Path | None = None,
        selector: SetSelector | None = None,
        min_split_speakers: int = 1,
    ) -> list[Utterance]:
        """Read ``data_folder``, or another corpus, to which the recipe's set names do not apply."""
        return read_corpus(
            directory or self.directory,
            kind,
            selector or (SetSelector() if directory else self.selector),
            required_field=field,
            min_split_speakers=min_split_speakers,
            needs_train_set=directory is None,
            excluded=self.excluded,
            invalid=self.invalid,
        )

    def read_noise(self) -> list[Utterance]:
        noise_directory = self.recipe.get_optional_path("noise_folder")
        return read_noise(self.directory, noise_directory, self.invalid)

    def limit_duration(self, utterances: Iterable[Utterance], seconds: float, rule: str) -> None:
        """Mark the utterances that exceed ``seconds`` as invalid. ``rule`` states the limit."""
        for item in utterances:
            if item.seconds > seconds:
                segment = "" if item.id.endswith(item.path.name) else f"{item.id} "
                self._too_long[item] = (
                    f"{item.source}: {segment}lasts {item.seconds:g} s, and {rule}"
                )

    def remove_invalid(self, *groups: Sequence[Utterance]) -> list[list[Utterance]]:
        """Decode all audio. Refuse what is invalid, or with ``skip_invalid_audio`` remove it."""
        sources = (utterance.source for group in groups for utterance in group)
        self._digests |= hash_audio_files(sources, self.invalid)
        messages = self.invalid | {message: message for message in self._too_long.values()}
        if not self.load_optional_value("skip_invalid_audio"):
            raise_invalid_files(messages)
        if not messages:
            return list(map(list, groups))
        lines = "\n  ".join(sorted(messages.values()))
        logger.warning("Skipped %d invalid audio files:\n  %s", len(messages), lines)
        return [
            [
                item
                for item in group
                if item.source not in self.invalid and item not in self._too_long
            ]
            for group in groups
        ]

    def find_duplicates(
        self, candidates: Sequence[Utterance], references: Iterable[Utterance], outcome: str
    ) -> set[Utterance]:
        """Return and report the ``candidates`` whose audio is in ``references``."""
        duplicates = find_duplicates(candidates, references, self._digests)
        if duplicates:
            pairs = list(duplicates.items())[:MAX_LISTED_DUPLICATES]
            examples = "".join(f"\n  {first.source} = {second.source}" for first, second in pairs)
            message = f"{len(duplicates)} utterances have the same audio in two splits"
            splits = {item.split for item in candidates}
            if splits != {item.split for item in candidates if item not in duplicates}:
                raise InputError(f"{message}, which leaves a split empty; such as:{examples}")
            logger.warning("%s, and are %s; such as:%s", message, outcome, examples)
        return set(duplicates)

    def remove_duplicates(self, *groups: Sequence[Utterance]) -> list[list[Utterance]]:
        """Remove the validation and test utterances whose audio is in the train split."""
        utterances = [utterance for group in groups for utterance in group]
        held_out = [utterance for utterance in utterances if utterance.split != "train"]
        train = select_split(utterances, "train")
        duplicates = self.find_duplicates(held_out, train, "only trained on")
        return [
            [item for item in group if item.split == "train" or item not in duplicates]
            for group in groups
        ]

    def filter_utterances(self, *groups: Sequence[Utterance]) -> list[list[Utterance]]:
        """Return ``groups`` without invalid audio, and without held-out audio that trains."""
        return self.remove_duplicates(*self.remove_invalid(*groups))
