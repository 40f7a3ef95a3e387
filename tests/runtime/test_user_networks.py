"""A user's class gets fusion, padded batches and export from what it declares."""

import shutil
from unittest import mock

import numpy as np
import onnx
import pytest
import torch
from helpers import (
    CHIRP,
    STORED,
    format_train_command,
    run_cli,
    substitute_once,
    write_text,
)
from speechbrain.inference import EncoderClassifier
from user_networks import MeanEncoder

from sb_espnet_ext import load
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork

RECIPE = """base_recipe: kws/tenet12
number_of_epochs: 1
embedding_model: !new:user_networks.MeanEncoder
  input_size: !ref <n_mfcc>
"""
ITEMS = [np.resize(CHIRP, length) for length in (20_000, 22_000, 24_000)]


@pytest.fixture(scope="module")
def trained_model(two_word_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("user_network")
    recipe = write_text(directory / "mine.yaml", RECIPE)
    assert run_cli(*format_train_command(recipe, two_word_corpus, directory / "out")) == 0
    return directory / "out/model"


def compute_stock_outputs(directory):
    classifier = EncoderClassifier.from_hparams(str(directory))
    return torch.cat([classifier(torch.from_numpy(item))[0] for item in ITEMS])


@pytest.mark.parametrize(("ignores_padding", "batch_count"), [(True, 1), (False, 3)])
def test_it_is_fused_and_padded_only_if_it_ignores_padding(
    ignores_padding, batch_count, trained_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(MeanEncoder, "ignores_padding", ignores_padding)
    ignored = shutil.ignore_patterns("graph.onnx")
    directory = shutil.copytree(trained_model, tmp_path / "model", ignore=ignored)
    network = load(directory, trust_remote_code=True).network
    assert network.network.encoder.gain == 1

    with mock.patch.object(network, "run_batch", wraps=network.run_batch) as run_batch:
        outputs = network.run_items(ITEMS)
    assert run_batch.call_count == batch_count
    np.testing.assert_allclose(outputs, compute_stock_outputs(trained_model), atol=1e-4)


def test_training_exports_it_fused(trained_model):
    network = load(trained_model).network
    assert isinstance(network, OnnxNetwork)
    expected = compute_stock_outputs(trained_model)
    np.testing.assert_allclose(network.run_items(ITEMS), expected, atol=1e-3)

    weight = torch.load(trained_model / "embedding_model.ckpt")["linear.weight"].numpy()
    initializers = onnx.load(trained_model / "graph.onnx").graph.initializer
    [constant] = [item for item in initializers if sorted(item.dims) == sorted(weight.shape)]
    norm = np.linalg.norm(onnx.numpy_helper.to_array(constant))
    assert norm == pytest.approx(0.05 * np.linalg.norm(weight))


def copy_with_subclass(name, pattern, replacement, tmp_path):
    path = shutil.copytree(STORED / name, tmp_path / "model") / "hyperparams.yaml"
    return write_text(path, substitute_once(pattern, replacement, path.read_text())).parent


def test_a_subclass_of_tenet_gives_its_own_output(tmp_path):
    directory = copy_with_subclass(
        "graph_kws_speechbrain",
        r"sb_espnet_ext\.lobes\.TENet6Narrow$",
        "user_networks.NegatedTENet6Narrow",
        tmp_path,
    )
    outputs = np.array(load(directory, trust_remote_code=True).network.run_items(ITEMS))
    np.testing.assert_allclose(outputs, compute_stock_outputs(directory), atol=1e-3)
    assert (
        abs(outputs - load(STORED / "graph_kws_speechbrain").network.run_items(ITEMS)).max() > 0.1
    )


def test_a_streaming_subclass_that_the_graph_does_not_reproduce_is_refused(tmp_path):
    pattern, replacement = r"sb_espnet_ext\.lobes\.TENet$", "user_networks.NegatedTENet"
    directory = copy_with_subclass("spotting", pattern, replacement, tmp_path)
    with pytest.raises(InputError, match="the graph differs from the modules"):
        load(directory, trust_remote_code=True)
