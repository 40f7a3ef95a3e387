"""A recipe's ``mean_var_norm`` is stored with the model, and every way of running it applies it."""

import numpy as np
import pytest
import torch
from helpers import CHIRP, CLIP, pad_batch, randomize_norms, write_text
from speechbrain.inference import EncoderClassifier

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.speechbrain.pretrained import EMBEDDING_YAML, write_pretrained

RECIPE = """
sample_rate: 16000
compute_features: !new:sb_espnet_ext.lobes.LogMel {n_mels: 12}
embedding_model: !new:sb_espnet_ext.lobes.SEResNet
  {input_size: 12, channels: [4, 4, 4, 4], block_sizes: [1, 1, 1, 1], lin_neurons: 8}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization
"""
CLIPS = [CHIRP, read_audio(CLIP, 16000)]


def write_model(directory, options):
    """Return the embeddings of ``CLIPS``, from the modules that were written."""
    recipe = Recipe(write_text(directory / "recipe.txt", f"{RECIPE}  {options}\n"))
    front_end, network, normalizer = recipe.load_values(
        "compute_features", "embedding_model", "mean_var_norm"
    ).values()
    normalizer(front_end(torch.randn(2, 8000)), torch.ones(2))  # updates global statistics
    modules = {"embedding_model": randomize_norms(network), "mean_var_norm": normalizer}
    write_pretrained(directory, recipe, EMBEDDING_YAML, modules, {})
    write_text(directory / "model.json", ModelInfo("speaker", "speechbrain", 16000).to_json())
    features = (front_end(torch.from_numpy(clip)[None]) for clip in CLIPS)
    with torch.no_grad():
        return torch.cat([network.eval()(normalizer.eval()(x)) for x in features]).numpy()


@pytest.mark.parametrize("std_norm", [False, True])
@pytest.mark.parametrize("norm_type", ["sentence", "global"])
def test_load_and_speechbrain_apply_the_normalizer(tmp_path, norm_type, std_norm):
    expected = write_model(tmp_path, f"{{norm_type: {norm_type}, std_norm: {std_norm}}}")
    np.testing.assert_allclose(load(tmp_path).embed(CLIPS, 16000), expected, 1e-3, 1e-3)
    classifier = EncoderClassifier.from_hparams(tmp_path)
    embeddings = classifier.encode_batch(*pad_batch(list(map(torch.from_numpy, CLIPS))))
    np.testing.assert_allclose(embeddings.flatten(1), expected, 1e-3, 1e-3)


def test_an_export_applies_the_normalizer(tmp_path):
    expected = write_model(tmp_path, "{norm_type: sentence}")
    export(tmp_path, tmp_path / "model.onnx")
    embeddings = load(tmp_path / "model.onnx").embed(CLIPS, 16000)
    np.testing.assert_allclose(embeddings, expected, 1e-3, 1e-3)


def test_missing_global_statistics_are_refused(tmp_path):
    write_model(tmp_path, "{norm_type: global}")
    torch.save({"count": 0, "glob_mean": torch.empty(0)}, tmp_path / "mean_var_norm.ckpt")
    with pytest.raises(InputError, match=r"mean_var_norm\.ckpt: expected finite statistics"):
        load(tmp_path)
