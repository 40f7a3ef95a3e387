"""Each shipped recipe, as ``sb-espnet copy`` and ``sb-espnet compile`` write it."""

import re

import pytest
import torch
import yaml
from espnet2.tasks import asr, cls, enh_s2t, spk
from helpers import run_cli
from hyperpyyaml import load_hyperpyyaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import get_entries, list_shipped_recipes, read_recipe_source

PATHS = list_shipped_recipes()
SPEECHBRAIN_RECIPES = [name for name in PATHS if Recipe(name).toolkit == "speechbrain"]
ESPNET_RECIPES = [name for name in PATHS if name not in SPEECHBRAIN_RECIPES]
# Commands and stored runs of version 0.2.0 use these.
RELEASED_NAMES = {
    "asr": "tdnnf tdnnf_espnet tdnnf_small tdnnf_small_espnet",
    "kws": "hf_tenet12 tenet12 tenet12_espnet tenet12_narrow tenet12_stream tenet6 tenet6_narrow",
    "separation": "eend_ss eend_ss_small",
    "speaker": "se_resnet se_resnet_espnet se_resnet_small se_resnet_small_espnet",
}


def copy_recipe(name, directory):
    assert run_cli("copy", name, directory / "mine.yaml") == 0
    return directory / "mine.yaml"


def test_every_released_name_is_shipped():
    names = {f"{task}/{name}" for task, text in RELEASED_NAMES.items() for name in text.split()}
    assert names <= PATHS.keys()


@pytest.mark.parametrize("name", PATHS)
def test_a_copy_is_self_contained_and_equals_the_named_recipe(name, tmp_path):
    path = copy_recipe(name, tmp_path)
    copy, named = (Recipe(source).apply_overrides(data_folder="data") for source in (path, name))
    assert "base_recipe" not in get_entries(yaml.compose(path.read_text()))
    assert copy.format_yaml() == named.format_yaml()
    assert copy.load_value("output_folder") == f"results/{name}"
    assert path.read_text().splitlines()[0] == PATHS[name].read_text().splitlines()[0]


@pytest.mark.parametrize("name", SPEECHBRAIN_RECIPES)
def test_a_speechbrain_copy_is_plain_hyperpyyaml_and_its_model_runs(name, tmp_path):
    with copy_recipe(name, tmp_path).open() as file:
        hparams = load_hyperpyyaml(file, {"data_folder": "data", "output_folder": str(tmp_path)})
    model = torch.nn.Sequential(*hparams["modules"].values())
    shapes = {"kws": (1, 12), "spotting": (13, 12), "asr": (33, 29), "speaker": (1, 1211)}
    assert model(torch.randn(2, 16000)).shape == (2, *shapes[hparams["task"]])
    if hparams["task"] == "kws":
        assert type(hparams["embedding_model"]).__name__.lower() == name[4:].replace("_", "")


def test_the_keyword_sizes_differ_only_in_their_preset():
    names = [name for name in SPEECHBRAIN_RECIPES if Recipe(name).task == "kws"]
    bodies = [read_recipe_source(name).text.partition("\ntoolkit:")[2] for name in names]
    assert len(set(bodies)) == len(names) >= 5
    assert len({re.sub(r"(?i)\w*tenet\w+", "", body) for body in bodies}) == 1


@pytest.mark.parametrize("name", ESPNET_RECIPES)
def test_an_espnet_recipe_compiles_to_a_config_that_espnet_builds(name, tmp_path, capsys):
    assert run_cli("compile", name, "--lr", "2e-3") == 0
    text = capsys.readouterr().out
    assert not re.search(r"[!&*]", text)
    config = yaml.safe_load(text)
    assert config["optim_conf"]["lr"] == 0.002
    with copy_recipe(name, tmp_path).open() as file:
        block = load_hyperpyyaml(file, {"data_folder": "data", "lr": 0.002})["espnet"]
    changed_keys = {key for key in block | config if block.get(key) != config.get(key)}
    assert changed_keys == {  # adapted to egs2's scripts
        "speaker": {"preprocessor_conf", "model_conf"},
        "separation": {"fold_length", "best_model_criterion"},
    }.get(name.partition("/")[0], set())

    (tmp_path / "train.yaml").write_text(text)
    task, class_name = {
        "kws": (cls.CLSTask, "TENet12"),
        "asr": (asr.ASRTask, "TDNNF"),
        "speaker": (spk.SpeakerTask, "ResNetTrunk"),
        "separation": (enh_s2t.EnhS2TTask, "MultiMask"),
    }[name.partition("/")[0]]
    arguments = task.get_parser().parse_args(["--config", str(tmp_path / "train.yaml")])
    arguments.token_list, arguments.spk_num = ["<blank>", "<space>", "no", "<unk>"], 3
    assert class_name in {type(module).__name__ for module in task.build_model(arguments).modules()}
