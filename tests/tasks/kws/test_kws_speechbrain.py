import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch
from helpers import (
    assert_equal_weights,
    create_small_corpus,
    is_png,
    pad_batch,
    read_results,
    train_recipe,
)
from speechbrain.inference import EncoderClassifier

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.utterance import select_split
from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain

WORDS = {"one": "yes", "two": "007", "six": "да: $x {y}"}
# Of 144 training clips, the last batch then has one.
RECIPE = "kws/tenet6_narrow --batch_size 13 --n_mels 72 --clip_seconds 0.6 --noprogressbar"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return create_small_corpus(tmp_path_factory.mktemp("kws") / "my #1 data, a=b", WORDS)


@pytest.fixture(scope="module")
def output_directory(corpus):
    directory = corpus.with_name("out: $1")
    assert train_recipe(RECIPE, corpus, directory, "--number_of_epochs", 14, saves_plots=True) == 0
    return directory


@pytest.fixture(scope="module")
def moved_model(output_directory):
    return (output_directory / "model").rename(output_directory.with_name("moved"))


def test_the_recipe_learns_and_reports(output_directory, moved_model):
    assert read_results(output_directory)["accuracy"] > 0.9
    assert is_png(output_directory / "confusion_matrix.png")
    assert is_png(output_directory / "training_curves.png")
    expected = ModelInfo("kws", "speechbrain", 16000, sorted(WORDS.values()))
    assert ModelInfo.read(moved_model) == expected


def test_encoder_classifier_gives_the_reported_result_alone_and_in_a_batch(
    output_directory, moved_model, corpus
):
    classifier = EncoderClassifier.from_hparams(str(moved_model))
    clips = select_split(read_corpus(corpus, "word"), "test")
    log_probs, _, _, labels = zip(
        *(classifier.classify_file(str(clip.path)) for clip in clips), strict=True
    )
    is_correct = [label == [clip.label] for clip, label in zip(clips, labels, strict=True)]
    assert np.mean(is_correct) == read_results(output_directory)["accuracy"]

    waveforms = [torch.from_numpy(clip.read_samples(16000)) for clip in clips]
    batched = classifier.classify_batch(*pad_batch([*waveforms, torch.randn(160_000)]))[0][:-1]
    torch.testing.assert_close(batched, torch.cat(log_probs), atol=1e-3, rtol=1e-3)


def test_a_clip_at_other_rates_and_in_stereo_gets_the_same_label(moved_model, corpus, tmp_path):
    classifier = EncoderClassifier.from_hparams(str(moved_model))
    samples, source_rate = soundfile.read(corpus / "yes/m1_nohash_0.ogg")
    for rate in (44100, 48000):
        stereo = np.outer(soxr.resample(samples, source_rate, rate), [1, 0.8])
        soundfile.write(tmp_path / "clip.wav", stereo, rate)
        assert classifier.classify_file(str(tmp_path / "clip.wav"))[3] == ["yes"]


def test_encoder_classifier_refuses_a_missing_weight(moved_model, tmp_path):
    path = shutil.copytree(moved_model, tmp_path / "model") / "embedding_model.ckpt"
    torch.save(dict(list(torch.load(path).items())[1:]), path)
    with pytest.raises(RuntimeError, match="Missing key"):
        EncoderClassifier.from_hparams(str(path.parent))


def test_an_interrupted_run_resumes_to_the_weights_of_an_uninterrupted_one(
    corpus, tmp_path, monkeypatch
):
    recipe = f"{RECIPE} --number_of_epochs 2 --keywords yes,007 --silence_percentage 10"
    baseline, resumed = tmp_path / "baseline", tmp_path / "resumed"
    assert train_recipe(recipe, corpus, baseline) == 0

    def interrupt_batch(brain, batch, should_step):
        if brain.optimizer_step == 15:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(KeywordBrain, "on_fit_batch_start", interrupt_batch)
        assert train_recipe(recipe, corpus, resumed) == 130
    assert train_recipe(recipe, corpus, resumed) == 0
    assert_equal_weights(resumed, baseline)
    assert ModelInfo.read(resumed / "model").labels == ["yes", "007", "_silence_", "_unknown_"]
