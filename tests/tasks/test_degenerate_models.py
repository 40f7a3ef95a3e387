"""A run whose model ignores its input fails, and stores no model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import STORED, train_recipe

from sb_espnet_ext import load
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr.metrics import RecognitionEvaluator
from sb_espnet_ext.tasks.kws.clips.data import KeywordData
from sb_espnet_ext.tasks.kws.clips.metrics import ClassificationEvaluator
from sb_espnet_ext.tasks.kws.streams.brain import SpottingBrain
from sb_espnet_ext.tasks.speaker.metrics import VerificationEvaluator
from sb_espnet_ext.training.evaluator import MIN_CHECKED_STEPS

SPOTTING = "kws/tenet12_stream --keywords one --stream_seconds 2 --time_masks 1"


def test_a_spotter_that_misses_every_keyword_is_not_stored(
    two_word_corpus, tmp_path, monkeypatch, capsys
):
    def prefer_background(self, log_probs, batch, stage):
        compute_objectives(self, log_probs, batch, stage)
        return log_probs[..., 1].mean()

    compute_objectives = SpottingBrain.compute_objectives
    monkeypatch.setattr(SpottingBrain, "compute_objectives", prefer_background)
    options = "--number_of_epochs", 2, "--batch_size", 4, "--lr", 0.05, "--noprogressbar"
    assert train_recipe(SPOTTING, two_word_corpus, tmp_path, *options) == 1
    assert "misses every keyword in 12 validation clips" in capsys.readouterr().err
    assert list(tmp_path.glob("save/CKPT*/model.ckpt"))
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "results.json").exists()


def test_a_classifier_with_one_answer_fails_unless_the_run_is_a_smoke_test(two_word_corpus, caplog):
    model, clips = load(STORED / "kws_speechbrain"), read_corpus(two_word_corpus, "word")
    model.labels = ["one", "six"]
    model.network.run_items = lambda items: list(np.resize(np.float32([-1, 0, 0]), (len(items), 2)))
    evaluator = ClassificationEvaluator(None, KeywordData(["one", "six"], clips, []))
    assert evaluator.find_defect(model) is None

    model.network.run_items = lambda items: [np.log(np.float32([0.1, 0.9]))] * len(items)
    evaluator.check_model(model, MIN_CHECKED_STEPS - 1)
    assert "gives all of 24 validation clips the label 'six'" in caplog.text
    model.labels = ["one", "_unknown_"]
    with pytest.raises(InputError, match="misses every keyword in 24 validation clips"):
        evaluator.check_model(model, MIN_CHECKED_STEPS)


def test_empty_transcripts_and_constant_embeddings_are_defects(two_word_corpus):
    clips = [replace(clip, text="one") for clip in read_corpus(two_word_corpus, "word")]
    data = SimpleNamespace(utterances=clips, valid=SimpleNamespace(utterances=clips[:5]))
    for evaluator, name, output, message in (
        (RecognitionEvaluator(None, data), "graph_asr_espnet", np.eye(1, 3), "returns empty text"),
        (VerificationEvaluator(None, data), "speaker_espnet", np.ones(8), "the same embedding"),
    ):
        model = load(STORED / name)
        assert evaluator.find_defect(model) is None
        model.network.run_items = lambda items, output=output: [np.float32(output)] * len(items)
        assert message in evaluator.find_defect(model)
