"""Select the test data of a corpus for ``evaluate``, without the model's training data."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio_validation import CorpusFile, hash_audio_files
from sb_espnet_ext.data.corpora.duplicates import find_duplicates
from sb_espnet_ext.data.corpora.set_names import SetSelector, contains_test_set, parse_split_name
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Utterance,
    check_speaker_independence,
    select_split,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.tasks.evaluation_request import EvaluationRequest

# Called with a directory and the keywords selector, needs_train_set, excluded and invalid.
type CorpusReadFunction = Callable[..., list[Utterance]]
type TrainedPredicate = Callable[[int, Utterance], bool]  # with the index of the run's corpus

logger = logging.getLogger(__name__)


def is_same_path(first: Path, second: Path | None) -> bool:
    return second is not None and first.exists() and second.exists() and first.samefile(second)


class EvaluationCorpus:
    """A request's corpus, and what is known of the model's training data.

    Arguments
    ---------
    request : EvaluationRequest
        The corpus, and the user's selection.
    recipes : sequence of Recipe
        The first that has a key gives its value, unless the request does.
    run_recipe : Recipe, optional
        The recipe that trained the model, if its corpus still exists.
    is_external_model : bool
        Whether the model is bundled or a toolkit's own, so that this package did not split the
        corpus for it.
    """

    def __init__(
        self,
        request: EvaluationRequest,
        recipes: Sequence[Recipe],
        run_recipe: Recipe | None,
        is_external_model: bool,
    ) -> None:
        self.request, self.directory, self.recipes = request, request.data, recipes
        self.run_recipe, self.is_external_model = run_recipe, is_external_model
        self.may_have_trained = False  # on the corpus's other splits
        self._is_run_corpus = run_recipe is not None and is_same_path(
            self.directory, run_recipe.get_path("data_folder")
        )
        self._run_utterances: list[Utterance] = []  # of its train and valid splits

    def get_value(self, key: str) -> Any:
        if key in self.request.options:
            return self.request.options[key]
        return next(recipe.load_value(key) for recipe in self.recipes if key in recipe.keys)

    def get_directories(self, key: str) -> list[Path]:
        """Return the request's speech or noise, or else the run's if this is the run's corpus."""
        if names := self.request.options.get(key):
            return [Path(names)] if isinstance(names, str) else list(map(Path, names))
        return self.run_recipe.get_paths(key) if self.run_recipe and self._is_run_corpus else []

    def read_utterances(
        self,
        read: CorpusReadFunction,
        was_trained: TrainedPredicate = lambda _, utterance: utterance.split == "train",
    ) -> list[Utterance]:
        """Return the utterances to score, all in the test split."""
        request = self.request
        if request.all_data or (request.options.get("trials_file") and not request.test_sets):
            utterances = self._read_sets(read, SetSelector(purpose="all"))
        else:
            selector = SetSelector.for_test(self.directory, request.test_sets)
            utterances = self._read_sets(read, selector)
        self.may_have_trained = contains_test_set(utterances) and not request.all_data
        if self.run_recipe:
            self._read_run_utterances(self.run_recipe, read, was_trained)
            return utterances if request.is_explicit() else self._remove_run_audio(utterances)
        if request.is_explicit() or self.may_have_trained:
            return utterances
        return self._select_held_out(read, utterances)

    def select_auxiliary_audio(
        self, directory: Path, utterances: Sequence[Utterance]
    ) -> list[Utterance]:
        """Return negative speech or noise as the test split, without what may have trained."""
        is_held_out_only = self.may_have_trained
        if self.run_recipe:
            used = CorpusReader(self.run_recipe).excluded
            is_held_out_only &= directory == self.directory
            is_held_out_only |= any(is_same_path(directory, path) for path in used)
        elif directory != self.directory:
            is_held_out_only &= not self.is_external_model
        if parse_split_name(directory.name) == "test" or self.request.all_data:
            is_held_out_only = False
        elif contains_test_set(utterances):
            is_held_out_only = True
        if not is_held_out_only:
            return [replace(item, split="test") for item in _join_partitions(utterances)]
        if directory != self.directory:
            logger.warning("Using only the test split of %s; --all_data uses all of it", directory)
        return select_split(utterances, "test")

    def check_independence(self, utterances: Sequence[Utterance]) -> bool | None:
        """Return whether no speaker of ``utterances`` has trained, or ``None`` if unknown."""
        if not self.run_recipe:
            return None
        train = select_split(self._run_utterances, "train")
        if self.request.is_explicit() and (trained := _find_shared_audio(utterances, train)):
            logger.warning(
                "%d of the %d scored utterances are the model's training data",
                len(trained),
                len(utterances),
            )
            return False
        return check_speaker_independence([*train, *utterances])

    def _read_sets(self, read: CorpusReadFunction, selector: SetSelector) -> list[Utterance]:
        excluded = self.request.list_auxiliary_directories()
        if self.run_recipe:
            excluded += CorpusReader(self.run_recipe).excluded
        skips_invalid = self.get_value("skip_invalid_audio")
        invalid: dict[CorpusFile, str] | None = {} if skips_invalid else None
        utterances = read(
            self.directory,
            selector=selector,
            needs_train_set=False,
            excluded=excluded,
            invalid=invalid,
        )
        if invalid is None:
            return utterances
        valid = hash_audio_files((utterance.source for utterance in utterances), invalid)
        if invalid:
            lines = "\n  ".join(sorted(invalid.values()))
            logger.warning("Skipped %d invalid audio files:\n  %s", len(invalid), lines)
        return [utterance for utterance in utterances if utterance.source in valid]

    def _read_run_utterances(
        self, recipe: Recipe, read: CorpusReadFunction, was_trained: TrainedPredicate
    ) -> None:
        reader = CorpusReader(recipe)
        others = recipe.get_paths("more_data_folders") if "more_data_folders" in recipe.keys else []
        for index, directory in enumerate([reader.directory, *others]):
            if not directory.exists():
                logger.warning("Cannot compare with the training corpus %s: it is gone", directory)
                continue
            corpus = read(
                directory,
                selector=SetSelector() if index else reader.selector,
                needs_train_set=False,
                excluded=reader.excluded,
                invalid={},
            )
            for utterance in corpus:
                if was_trained(index, utterance):
                    self._run_utterances.append(replace(utterance, split="train"))
                elif utterance.split == "valid":
                    self._run_utterances.append(utterance)

    def _remove_run_audio(self, utterances: list[Utterance]) -> list[Utterance]:
        """A corpus with training audio is a copy of the run's, so its validation audio goes too."""
        if not _find_shared_audio(utterances, select_split(self._run_utterances, "train")):
            return utterances
        self.may_have_trained = self._is_run_corpus = True
        used = _find_shared_audio(utterances, self._run_utterances)
        kept = [utterance for utterance in utterances if utterance not in used]
        if not kept:
            raise InputError(
                f"{self.directory} contains only the model's training and validation data; "
                "--all_data scores it anyway"
            )
        logger.warning(
            "Excluded %d of %d utterances, which are the model's training or validation data",
            len(used),
            len(utterances),
        )
        return kept

    def _select_held_out(
        self, read: CorpusReadFunction, utterances: list[Utterance]
    ) -> list[Utterance]:
        """The corpus names no test set, and the model may have trained on any corpus."""
        path = self.directory.resolve()
        named_split = parse_split_name(path.name)
        if named_split == "test":
            return utterances
        if named_split == "train" and any(
            parse_split_name(sibling.name) in ("valid", "test") for sibling in path.parent.iterdir()
        ):
            raise InputError(
                f"{self.directory} is named like a training set: pass the corpus that contains it, "
                "or the model's run as --run_folder; --all_data scores all of it"
            )
        corpus = self._read_sets(read, SetSelector())
        is_speech_commands = all("_nohash_" in utterance.id for utterance in corpus)
        has_train_set = "train" in {parse_split_name(item.subset or "") for item in corpus}
        if all(select_split(corpus, split) for split in SPLITS) and (
            is_speech_commands or has_train_set or not self.is_external_model
        ):
            self.may_have_trained, test = True, select_split(corpus, "test")
            logger.warning(
                "Scoring the %d of %d utterances that `train` holds out for the test, since the "
                "model may have trained on the others; --all_data scores all",
                len(test),
                len(utterances),
            )
            return test
        logger.warning("Scoring all of %s. The model's training data is unknown", self.directory)
        return utterances


def _join_partitions(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Undo ``partition_recordings``, whose segments would be shuffled in the middle of words."""
    joined = {
        item.path: replace(item, seconds=0) for item in utterances if item.id.endswith(":train")
    }
    for item in utterances:
        if item.path in joined:
            joined[item.path] = replace(
                joined[item.path], seconds=joined[item.path].seconds + item.seconds
            )
    return [*joined.values(), *(item for item in utterances if item.path not in joined)]


def _find_shared_audio(
    candidates: Sequence[Utterance], references: Sequence[Utterance]
) -> Collection[Utterance]:
    """Return the ``candidates`` that are in ``references``. Only files of equal size are read."""
    groups = candidates, references
    sizes = [{item.path: item.path.stat().st_size for item in group} for group in groups]
    shared_sizes = set(sizes[0].values()) & set(sizes[1].values())
    sources = {
        item.source
        for group, group_sizes in zip(groups, sizes, strict=True)
        for item in group
        if group_sizes[item.path] in shared_sizes
    }
    digests = hash_audio_files(sources, {})
    candidates, references = ([i for i in group if i.source in digests] for group in groups)
    return find_duplicates(candidates, references, digests).keys()
