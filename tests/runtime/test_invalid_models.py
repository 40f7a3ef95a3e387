"""Edited or damaged models, ambiguous arguments, and use from other processes."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from helpers import CHIRP, STORED, run_cli, run_python

from sb_espnet_ext import load
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(STORED / "graph_kws_speechbrain", tmp_path / "model")


def edit_info(directory, **changes):
    path = directory / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_truncated_graph_falls_back_to_the_modules(directory):
    expected = load(directory).classify(CHIRP, 16000)
    graph = directory / "graph.onnx"
    graph.write_bytes(graph.read_bytes()[:5000])
    assert load(directory).classify(CHIRP, 16000).scores == pytest.approx(expected.scores, abs=1e-5)


@pytest.mark.parametrize("has_graph", [True, False])
def test_an_edited_sample_rate_is_refused(directory, has_graph):
    if not has_graph:
        (directory / "graph.onnx").unlink()
    edit_info(directory, sample_rate=8000)
    with pytest.raises(InputError, match="sample_rate is 8000, and the model was trained with 16"):
        load(directory)


def test_a_removed_label_is_refused(directory):
    edit_info(directory, labels=["one", "two"])
    with pytest.raises(InputError, match="label count is 2"):
        load(directory)


def test_weights_that_are_not_finite_are_refused(directory):
    state = torch.load(directory / "classifier.ckpt")
    state["1.bias"][0] = torch.nan
    torch.save(state, directory / "classifier.ckpt")
    with pytest.raises(InputError, match=r"1\.bias is NaN or infinite"):
        load(directory)


@pytest.mark.parametrize("threshold", [50, np.nan])
def test_a_threshold_that_is_not_a_cosine_is_refused(threshold):
    model = load(STORED / "speaker_speechbrain")
    model.threshold = threshold
    with pytest.raises(InputError, match="threshold from -1 to 1"):
        model.verify(CHIRP, CHIRP, 16000)


def test_two_stacked_clips_are_not_mixed_as_stereo():
    with pytest.raises(InputError, match=r"found \[2, 6000\]"):
        load("commands").classify(np.stack([CHIRP, CHIRP]), 16000)


def test_separating_an_array_needs_its_rate():
    with pytest.raises(InputError, match="needs its sample_rate"):
        load(STORED / "separation").separate(CHIRP)


def test_export_refuses_another_extension(tmp_path, capsys):
    assert run_cli("export", "commands", tmp_path / "model.tflite") == 1
    assert "expected .onnx" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_pickled_model_keeps_its_edited_labels(directory):
    edit_info(directory, labels=list("abcdefghij"))
    model = load(directory)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.classify(CHIRP, 16000) == model.classify(CHIRP, 16000)
    assert copy.network.info == model.info


@pytest.mark.parametrize(
    "name", ["asr_speechbrain", "speaker_speechbrain", "spotting", "separation"]
)
def test_every_task_can_be_pickled(name):
    def run_model(model):
        if name == "separation":
            return model.separate(CHIRP, 8000).sources
        return model.network.run_items([CHIRP[:5120]])[0]

    model = load(STORED / name)
    np.testing.assert_array_equal(run_model(pickle.loads(pickle.dumps(model))), run_model(model))


AFFINITY_SCRIPT = """
import os, sys
core = min(os.sched_getaffinity(0))
os.sched_setaffinity(0, {core})
import sb_espnet_ext
model = sb_espnet_ext.load(sys.argv[1])
model.transcribe(sys.argv[2])
assert all(os.sched_getaffinity(int(thread)) == {core} for thread in os.listdir("/proc/self/task"))
"""


def test_threads_stay_within_the_affinity_mask():
    clip = CORPUS / "one/m1_nohash_0.ogg"
    run_python("-c", AFFINITY_SCRIPT, STORED / "graph_asr_espnet", clip, OMP_NUM_THREADS="")
