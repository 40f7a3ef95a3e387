import json
import shutil

import h5py
import numpy as np
import pytest
import torch
from helpers import REFERENCE

from sb_espnet_ext.convert import from_keras
from sb_espnet_ext.errors import InputError


@pytest.mark.parametrize(
    ("name", "case"), [("tenet12", "case98."), ("tenet12", "case101."), ("mltk_small", "")]
)
def test_output_matches_keras(name, case):
    model, arrays = from_keras(REFERENCE / f"{name}.h5"), np.load(REFERENCE / f"{name}.npz")
    assert not model.training
    actual = model(torch.tensor(arrays[f"{case}input"])).softmax(2)[:, 0].detach()
    np.testing.assert_allclose(actual, arrays[f"{case}probabilities"], atol=1e-4, rtol=1e-4)


@pytest.fixture
def model_path(tmp_path):
    return shutil.copyfile(REFERENCE / "mltk_small.h5", tmp_path / "model.h5")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"class_name": "ReLU"', '"class_name": "ELU"', "expected ReLU, found the ELU 're_lu"),
        ('"max_value": null', '"max_value": 6.0', "max_value of 're_lu.*found 6.0"),
        ('"epsilon": 0.001', '"epsilon": 0.1', "epsilon of 'batch_norm.*found 0.1"),
        ('"padding": "same"', '"padding": "valid"', "padding of 'conv2d'.*found valid"),
    ],
)
def test_error_identifies_unsupported_layer(model_path, old, new, message):
    with h5py.File(model_path, "r+") as file:
        graph = json.dumps(json.loads(file.attrs["model_config"]))
        file.attrs["model_config"] = graph.replace(old, new)
    with pytest.raises(InputError, match=message):
        from_keras(model_path)


def test_weights_only_truncated_and_missing_files_are_rejected(model_path):
    with h5py.File(model_path, "r+") as file:
        del file.attrs["model_config"]
    with pytest.raises(InputError, match="not save_weights"):
        from_keras(model_path)
    model_path.write_bytes(model_path.read_bytes()[:5000])
    with pytest.raises(InputError, match=r"model\.h5.*truncated"):
        from_keras(model_path)
    with pytest.raises(FileNotFoundError):
        from_keras(model_path.with_name("absent.h5"))
