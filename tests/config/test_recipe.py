"""Overrides of a recipe's keys from the command line."""

import pytest

from sb_espnet_ext.config.options import parse_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError


def apply_arguments(*arguments):
    return Recipe("kws/tenet12", parse_options(["--data_folder", "data", *arguments]))


@pytest.mark.parametrize(
    "values",
    [["yes,no,on,007,1e3"], ["[yes, no, on, 007, 1e3]"], ["yes", "no", "on", "007", "1e3"]],
)
def test_keywords_stay_text(values):
    keywords = apply_arguments("--keywords", *values).get_strings("keywords")
    assert keywords == ["yes", "no", "on", "007", "1e3"]


def test_keywords_in_a_file_saved_on_windows_stay_text(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("keywords: [yes, no, 007, да]\r\n".encode("utf-8-sig"))
    assert Recipe(path).get_strings("keywords") == ["yes", "no", "007", "да"]


@pytest.mark.parametrize("name", ["007", "null", "a: b #c", "x=y", "!new:os.system", "1+1", "(a)"])
def test_directory_names_stay_text(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = apply_arguments(f"--data_folder={name}", "--output_folder", name)
    assert recipe.get_path("data_folder") == tmp_path / name
    assert recipe.load_value("checkpointer").checkpoints_dir == tmp_path / name / "save"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--batchsize", "3"], "did you mean --batch_size"),
        (["--lr", "fast"], "takes a number, found 'fast'"),
        (["--mtconv", "no"], "takes true or false"),
        (["--lr"], "takes one value"),
        (["--speeds", "[90,"], "not valid YAML"),
        (["--n_mels", "0"], "n_mels must be a positive integer, found 0"),
    ],
)
def test_an_invalid_override_is_refused_by_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        apply_arguments(*arguments).load_value("compute_features")
