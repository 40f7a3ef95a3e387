"""``evaluate`` for speaker models."""

from functools import partial
from pathlib import Path

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.utterance import Utterance, require_field
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.evaluation_corpus import EvaluationCorpus, TrainedPredicate
from sb_espnet_ext.tasks.speaker.data import (
    EXCLUSIONS_FILE,
    MIN_TRIAL_SPEAKERS,
    Exclusions,
    create_test_trials,
)
from sb_espnet_ext.tasks.speaker.inference import Verifier
from sb_espnet_ext.tasks.speaker.metrics import score_trials
from sb_espnet_ext.training.cache import read_json_record
from sb_espnet_ext.training.evaluation import Evaluation
from sb_espnet_ext.training.run_directory import CACHE_SUBDIRECTORY

DEFAULT_RECIPE = "speaker/se_resnet"
OPTIONS = ("trials_file", "test_trials")


def _create_trained_predicate(recipe: Recipe | None) -> TrainedPredicate:
    """With an explicit test, a run also trains on the speakers that the default rule holds out."""
    exclusions = Exclusions()
    if recipe:
        record = recipe.get_path("output_folder") / CACHE_SUBDIRECTORY / EXCLUSIONS_FILE
        has_test = bool(recipe.get_paths("test_folder") or recipe.get_paths("trials_file"))
        exclusions = Exclusions(**read_json_record(record) or {"has_explicit_test": has_test})
    excluded = set(exclusions.keys)

    def was_trained(index: int, utterance: Utterance) -> bool:
        is_returned = exclusions.has_explicit_test and utterance.subset is None
        is_trained = utterance.split == "train" or (utterance.split == "test" and is_returned)
        return is_trained and f"{index}/{utterance.id}" not in excluded

    return was_trained


def evaluate_corpus(model: Verifier, corpus: EvaluationCorpus) -> Evaluation:
    read = partial(
        read_corpus,
        subdirectory_kind="speaker",
        required_field="speaker",
        min_split_speakers=MIN_TRIAL_SPEAKERS,
    )
    utterances = corpus.read_utterances(read, _create_trained_predicate(corpus.run_recipe))
    trials_file = corpus.request.options.get("trials_file")
    trials = create_test_trials(
        require_field("speaker", utterances, corpus.directory),
        Path(trials_file) if trials_file else None,
        corpus.get_value("test_trials"),
    )
    if not trials.has_both_classes():
        raise InputError(
            f"{corpus.directory}: cannot sample trials from {len(utterances)} test utterances; "
            "they need two speakers, one of them with two files"
        )
    return score_trials(model, trials, corpus.check_independence(trials.utterances))
