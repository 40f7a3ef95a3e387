import re

import pytest
import yaml
from helpers import run_cli, write_text

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import list_shipped_recipes, read_recipe_source


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["kws/tenet12"], "needs --data_folder"),
        (["kws/tenet13"], "neither a YAML file nor a shipped recipe (asr/"),
        (["separation/eend_ss", "--max_epochs", "3"], "did you mean --max_epoch"),
    ],
)
def test_train_reports_an_error_in_one_line(arguments, message, capsys):
    assert run_cli("train", *arguments) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_train_help_lists_defaults_comments_and_sections(tmp_path, capsys):
    text = (
        "# My recipe.\ntask: kws\n__set_seed: 0\n# ---- Data ----\n"
        "data_folder: !PLACEHOLDER  # the corpus\nspeeds: [90, 100]  # percent\n"
        "shares:\n  keyword: 14  # a weight\n"
    )
    assert run_cli("train", write_text(tmp_path / "mine.yaml", text), "--help") == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines() if line]
    assert lines[1:-2] == [
        "My recipe.",
        "Data:",
        "--data_folder (required) # the corpus",
        "--speeds [90, 100] # percent",
        "--shares",
        "keyword: 14 # a weight",
    ]


@pytest.mark.parametrize("name", list_shipped_recipes())
def test_train_help_lists_every_key_of_a_shipped_recipe(name, capsys):
    assert run_cli("train", name, "--help") == 0
    defaults = dict(re.findall(r"^  --(\w+) *(.*)", capsys.readouterr().out, re.MULTILINE))
    assert defaults.keys() == Recipe(name).keys - {"toolkit", "task", "__set_seed"}
    assert defaults["output_folder"] == f"results/{name}"


def test_train_help_without_a_recipe_explains_how_to_list_the_keys(capsys):
    assert run_cli("train", "--help") == 0
    assert "'sb-espnet train RECIPE --help' lists" in " ".join(capsys.readouterr().out.split())


def test_copy_writes_into_the_working_directory_and_overwrites_nothing(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "tenet6.yaml"
    assert run_cli("copy", "kws/tenet6") == 0
    assert "sb-espnet train tenet6.yaml" in capsys.readouterr().out
    assert path.read_text() == read_recipe_source("kws/tenet6").text

    path.write_text("edited")
    for output in (tmp_path, path):
        assert run_cli("copy", "kws/tenet6", output) == 1
        assert "tenet6.yaml exists" in capsys.readouterr().err
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "edited")


def test_compile_resolves_includes_and_refuses_objects(tmp_path, capsys):
    write_text(tmp_path / "optim.yaml", "lr: 1\neps: !ref <lr> / 100\n")
    path = tmp_path / "mine.yaml"
    path.write_text("lr: 1e-3\nespnet:\n  optim_conf: !include:optim.yaml\n    lr: !ref <lr>\n")
    assert run_cli("compile", path) == 0
    assert yaml.safe_load(capsys.readouterr().out) == {"optim_conf": {"lr": 1e-3, "eps": 1e-5}}

    path.write_text("espnet:\n  encoder: !new:torch.nn.ReLU\n")
    assert run_cli("compile", path) == 1
    assert "plain values, found ReLU()" in capsys.readouterr().err


def test_list_shows_every_recipe_and_the_sizes_of_the_presets(capsys):
    assert run_cli("list") == 0
    recipes, presets = (part.splitlines()[1:] for part in capsys.readouterr().out.split("\n\n"))
    assert [line.split()[0] for line in recipes] == list(list_shipped_recipes())
    assert dict(line.split()[:2] for line in presets)["TENet12"] == "114,348"
