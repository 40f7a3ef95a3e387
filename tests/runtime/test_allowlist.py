"""Stored files construct only allowlisted classes, unless the user opts in."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import CHIRP, KWS_ESPNET, KWS_SPEECHBRAIN, STORED, run_cli, train_recipe

from sb_espnet_ext import load
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import list_shipped_recipes
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.allowlist import check_recipe
from sb_espnet_ext.training.stored_recipe import TRAINING_TAGS

CREATE_MARKER = "os.mkdir [marker]"


class OwnHead(torch.nn.LogSoftmax):
    pass


@pytest.fixture(autouse=True)
def _assert_no_marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not (tmp_path / "marker").exists()


def copy_and_edit(name, file, old, new):
    shutil.copytree(STORED / name, "copy", symlinks=True)
    with open(f"copy/{file}", "r+", encoding="utf-8") as stream:
        text = stream.read()
        assert old in text
        stream.seek(0)
        stream.truncate()
        stream.write(text.replace(old, new, 1))
    return "copy"


@pytest.mark.parametrize(
    "layer",
    [
        f"!apply:{CREATE_MARKER}",
        f"!applyref:{CREATE_MARKER}",
        f"!name:{CREATE_MARKER}",
        f"!!python/object/apply:{CREATE_MARKER}",
        "!new:subprocess.Popen [[mkdir, marker]]",
        "!new:torch.nn.functional.torch.serialization.os.PathLike",
        "!new:torch.nn.functional.torch.jit.ScriptModule",
        "!apply:getattr [!new:torch.nn.Identity [], __class__]",
        "!ref <embedding_model.forward>",
        "!module:os",
        "!include:other.yaml",
    ],
)
def test_a_speechbrain_directory_runs_no_code(layer):
    old = "!new:torch.nn.LogSoftmax [-1]"
    with pytest.raises(InputError, match="is not on the allowlist"):
        load(copy_and_edit("kws_speechbrain", "hyperparams.yaml", old, layer))


def test_a_key_that_is_not_loaded_runs_no_code():
    new = f"unused: !applyref:{CREATE_MARKER}\nsample_rate:"
    with pytest.raises(InputError, match="is not on the allowlist"):
        load(copy_and_edit("kws_speechbrain", "hyperparams.yaml", "sample_rate:", new))


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("asr_espnet", {"frontend": "s3prl"}),
        ("asr_espnet", {"encoder": "WHISPER"}),
        ("separation", {"diar_frontend": "s3prl"}),
        ("separation", {"enh_criterions": [{"name": "dnsmos"}]}),
        ("separation", {"subtask_series": ["seed, __import__('os').mkdir('marker'), args.enh"]}),
    ],
)
def test_an_espnet_directory_runs_no_code(name, changes, tmp_path):
    path = shutil.copytree(STORED / name, tmp_path / "copy") / "config.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))
    with pytest.raises(InputError, match="is not on the allowlist"):
        load("copy")


def test_the_users_own_class_needs_the_opt_in(capsys):
    old, new = "torch.nn.LogSoftmax", f"{__name__}.OwnHead"
    directory = copy_and_edit("kws_speechbrain", "hyperparams.yaml", old, new)
    expected = load(STORED / "kws_speechbrain").classify(CHIRP, 16000)
    actual = load(directory, trust_remote_code=True).classify(CHIRP, 16000)
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-5)
    for command in (["classify", directory, CORPUS / "one"], ["export", directory, "out.onnx"]):
        assert run_cli(*command) == 1
        assert f"{new} is not on the allowlist" in capsys.readouterr().err
        assert run_cli(*command, "--trust_remote_code") == 0


@pytest.mark.parametrize(
    ("name", "recipe", "old", "new"),
    [
        (
            "kws_speechbrain",
            KWS_SPEECHBRAIN,
            "speechbrain.utils.seed_everything [1234]",
            CREATE_MARKER,
        ),
        ("kws_espnet", KWS_ESPNET, "frontend: ext_mfcc", "frontend: s3prl"),
    ],
    ids=["speechbrain", "espnet"],
)
def test_a_stored_runs_recipe_runs_no_code(name, recipe, old, new, capsys):
    directory = copy_and_edit(f"runs/{name}", "hyperparams.yaml", old, new)
    assert train_recipe(recipe, CORPUS, directory) == 1
    assert "is not on the allowlist" in capsys.readouterr().err


def test_every_shipped_recipe_can_resume_from_its_stored_copy():
    for name in list_shipped_recipes():
        check_recipe(Recipe(name, {"data_folder": ["data"]}), (), TRAINING_TAGS)
    with pytest.raises(InputError, match="is not on the allowlist"):
        check_recipe(Recipe("kws/tenet12", {"data_folder": ["data"]}), ())


class MarkerPickle:
    def __reduce__(self):
        return shutil.os.mkdir, ("marker",)


def test_a_stored_runs_checkpoint_runs_no_code(tmp_path):
    from sb_espnet_ext.espnet.checkpoints import restore_checkpoint

    torch.save({"reporter": MarkerPickle()}, "checkpoint.pth")
    with pytest.raises(InputError, match="objects other than weights"):
        restore_checkpoint(tmp_path)
