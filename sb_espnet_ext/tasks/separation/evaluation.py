"""``evaluate`` for separation models."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.librimix import Mixture, find_split_directories, read_librimix
from sb_espnet_ext.data.corpora.set_names import SetSelector
from sb_espnet_ext.data.synthesis.mixtures import MIXTURE_TYPE, MixtureSimulator
from sb_espnet_ext.data.synthesis.output_sets import list_output_sets, restore_subset
from sb_espnet_ext.data.utterance import Utterance, collect_speakers, require_field
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.evaluation_corpus import EvaluationCorpus
from sb_espnet_ext.tasks.separation.inference import Separator
from sb_espnet_ext.tasks.separation.metrics import score_mixtures
from sb_espnet_ext.training.evaluation import Evaluation

DEFAULT_RECIPE = "separation/eend_ss"
OPTIONS = ("librimix_mode", "librimix_mixture", "test_mixtures", "mixture_seconds")


def evaluate_corpus(model: Separator, corpus: EvaluationCorpus) -> Evaluation:
    """Score a LibriMix layout, or mix single-speaker recordings as training does."""
    rate, max_speakers = model.sample_rate, model.network.max_speakers
    stored: dict[Path, Mixture] = {}

    def read(directory: Path, selector: SetSelector, **options: Any) -> list[Utterance]:
        mode = corpus.get_value("librimix_mode")
        if directories := find_split_directories(directory, rate, mode):
            mixture_type = corpus.get_value("librimix_mixture")
            if directory != corpus.directory and corpus.run_recipe:
                mixture_type = corpus.run_recipe.load_value("librimix_mixture")
            found = read_librimix(
                directory, directories, mixture_type, selector, options["invalid"]
            )
            stored.update((mixture.audio.path, mixture) for mixture in found)
            return [mixture.audio for mixture in found]
        options |= {"required_field": "speaker", "min_split_speakers": max_speakers}
        return read_corpus(directory, "speaker", selector, **options)

    utterances = corpus.read_utterances(read)
    is_independent = corpus.check_independence(utterances)
    if not utterances:
        raise InputError(f"{corpus.directory} contains no mixtures")
    if utterances[0].path in stored:
        mixtures = [replace(stored[audio.path], audio=audio) for audio in utterances]
        return score_mixtures(model, mixtures, is_independent)

    sets = list_output_sets(require_field("speaker", utterances, corpus.directory))
    tests = [item.utterances for item in sets.values() if item.split == "test"]
    speaker_count = min(len(collect_speakers(group)) for group in tests)
    if speaker_count < 2:
        raise InputError(f"{corpus.directory}: a test set has one speaker, and mixtures need two")
    simulator = MixtureSimulator(
        rate,
        corpus.get_value("mixture_seconds"),
        min(max_speakers, speaker_count),
        {"train": 0, "valid": 0, "test": corpus.get_value("test_mixtures")},
        corpus.get_value("mixture_seed"),
    )
    with tempfile.TemporaryDirectory() as parent:
        root = Path(parent, "mixtures")
        simulator.write_corpus(sets, root)
        mixtures = read_librimix(root, find_split_directories(root, rate, ""), MIXTURE_TYPE)
        mixtures = [replace(item, audio=restore_subset(item.audio, sets)) for item in mixtures]
        return score_mixtures(model, mixtures, is_independent)
