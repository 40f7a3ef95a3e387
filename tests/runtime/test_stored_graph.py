"""The ``graph.onnx`` of a model directory."""

import shutil
from dataclasses import replace

import pytest
import torch
from helpers import CHIRP, STORED, assert_runs_without_torch

from sb_espnet_ext import load
from sb_espnet_ext.export.graph import store_graph
from sb_espnet_ext.tasks.loading import read_model_info, read_modules


@pytest.mark.parametrize("name", ["graph_kws_speechbrain", "graph_asr_espnet"])
def test_a_stored_graph_runs_without_torch(name):
    assert_runs_without_torch(STORED / name)


def test_a_stored_graph_is_used_until_the_weights_change(tmp_path):
    directory = shutil.copytree(STORED / "kws_speechbrain", tmp_path / "model")
    scores = load(directory).classify(CHIRP, 16000).scores
    spec, info = read_model_info(directory)
    store_graph(spec, info, read_modules(spec, directory, info), directory)
    assert_runs_without_torch(directory)

    (directory / "model.json").write_text(replace(info, labels=list("abc")).to_json())
    assert load(directory).classify(CHIRP, 16000).scores["a"] == scores["one"]

    state = torch.load(directory / "classifier.ckpt")
    torch.save({key: 0 * value for key, value in state.items()}, directory / "classifier.ckpt")
    assert load(directory).classify(CHIRP, 16000).score == pytest.approx(1 / 3)


def test_storing_again_gives_the_graph_the_directorys_new_threshold(tmp_path):
    directory = shutil.copytree(STORED / "spotting", tmp_path / "model")
    spec, info = read_model_info(directory)
    modules = read_modules(spec, directory, info)
    for threshold in (0.25, 0.75):
        store_graph(spec, replace(info, threshold=threshold), modules, directory)
        assert load(directory / "graph.onnx").threshold == threshold
