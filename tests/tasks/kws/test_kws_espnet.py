import numpy as np
import pytest
import soundfile
import soxr
from espnet2.bin.cls_inference import Classification
from helpers import CLIP, create_small_corpus, read_results, train_recipe

from sb_espnet_ext import load
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.utterance import select_split
from sb_espnet_ext.tasks.kws.clips.espnet import escape_label

WORDS = {"one": "no", "two": "007", "six": "hey да $x"}
RECIPE = (
    "kws/tenet12_espnet --preset TENet6Narrow --batch_size 16 --max_epoch 1 --use_matplotlib false"
)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = create_small_corpus(tmp_path_factory.mktemp("cls") / "my data, $1", WORDS)
    samples, rate = soundfile.read(directory / "no/m1_nohash_0.ogg")
    stereo = np.outer(soxr.resample(samples, rate, 44100), [1, 1])
    soundfile.write(directory / "no/m1_nohash_9.WAV", stereo, 44100)
    return directory


def test_the_recipe_learns_and_stock_inference_gives_the_reported_result(corpus, tmp_path, capsys):
    directory = tmp_path / "out, 1"
    assert train_recipe(RECIPE, corpus, directory, "--steps_per_epoch", 100) == 0
    accuracy = read_results(directory)["accuracy"]
    assert accuracy > 0.9
    assert f"Test accuracy: {accuracy:.2%}" in capsys.readouterr().out

    model = (directory / "model").rename(tmp_path / "moved")
    assert str(tmp_path) not in (model / "config.yaml").read_text()
    assert ModelInfo.read(model).labels == sorted(WORDS.values())
    classify = Classification(model / "config.yaml", model / "model.pth")
    clips = select_split(read_corpus(corpus, "word"), "test")
    is_correct = [classify(c.read_samples(16000))[2] == escape_label(c.label) for c in clips]
    assert np.mean(is_correct) == accuracy


def test_global_normalization_gets_its_statistics(corpus, tmp_path):
    options = "--steps_per_epoch", 2, "--normalize", "global_mvn"
    assert train_recipe(RECIPE, corpus, tmp_path, *options) == 0
    classify = Classification(tmp_path / "model/config.yaml", tmp_path / "model/model.pth")
    assert classify.classification_model.normalize.mean[0] < -10  # the energy's coefficient

    samples = read_audio(CLIP, 16000)
    moved_model = load((tmp_path / "model").rename(tmp_path / "moved"))
    scores = list(moved_model.classify(samples, 16000).scores.values())
    assert scores == pytest.approx(classify(samples)[1].flatten().tolist(), abs=1e-5)
