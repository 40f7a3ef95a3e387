"""A run resumes with the recipe in its output directory after the shipped recipe has changed.

Version 0.2.0 began the runs under ``stored/``. Each was killed after the first of three epochs.
"""

import re
import shutil

import pytest
import torch
from helpers import (
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    STORED,
    assert_equal_weights,
    create_recipe,
    run_cli,
    substitute_once,
    train_recipe,
)
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sb_espnet_ext.config import recipe_source
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.training.run_directory import RunDirectory

RECIPES = {"kws_speechbrain": KWS_SPEECHBRAIN, "kws_espnet": KWS_ESPNET}
ASR_RECIPE = (
    "asr/tdnnf_small --number_of_epochs 3 --train_strings 24 --valid_strings 8 --test_strings 4 "
    "--batch_seconds 8 --hidden_size 16 --bottleneck 4 --bf16 false"
)
# A pattern and its replacement, by shipped recipe. The last two would change the weights.
EDITS = {
    "new_key": {
        "kws/tenet12": (r"\Z", "new_key: 1\n"),
        "kws/tenet12_espnet": (r"\Z", "new_key: 1\n"),
    },
    "new_default": {
        "kws/tenet12": (r"^label_smoothing: .*", "label_smoothing: 0.45"),
        "kws/tenet12_espnet": (r"lsm_weight: .*", "lsm_weight: 0.45"),
    },
    "new_class": {
        "kws/tenet12": (r"torch\.nn\.Dropout", "torch.nn.AlphaDropout"),
        "kws/tenet12_espnet": (r"frontend: ext_mfcc", "frontend: ext_log_mel"),
    },
}


@pytest.fixture
def edit_shipped_recipes(tmp_path, monkeypatch):
    """Apply ``EDITS`` to copies that replace the shipped recipes, as a later release would."""
    paths = dict(recipe_source.list_shipped_recipes())
    monkeypatch.setattr(recipe_source, "list_shipped_recipes", lambda: paths)

    def apply_edits(*edit_names):
        for edit_name in edit_names:
            for name, (pattern, replacement) in EDITS[edit_name].items():
                text = substitute_once(pattern, replacement, paths[name].read_text())
                paths[name] = tmp_path / f"hparams/{name}.yaml"
                paths[name].parent.mkdir(parents=True, exist_ok=True)
                paths[name].write_text(text)

    return apply_edits


def copy_stored_run(name, directory):
    return shutil.copytree(STORED / "runs" / name, directory, symlinks=True)


def list_started_epochs(directory):
    log = (directory / "log.txt").read_text()
    return re.findall(r"(?:Going into epoch |^(?=./3epoch started))(\d)", log, re.MULTILINE)


@pytest.mark.parametrize("name", RECIPES)
def test_a_stored_run_ends_with_the_weights_of_the_unchanged_recipe(
    name, edit_shipped_recipes, tmp_path
):
    unchanged, changed = (copy_stored_run(name, tmp_path / part) for part in ("a", "b"))
    assert train_recipe(RECIPES[name], CORPUS, unchanged) == 0
    edit_shipped_recipes(*EDITS)
    assert train_recipe(RECIPES[name], CORPUS, changed) == 0

    assert list_started_epochs(unchanged) == list_started_epochs(changed) == ["2", "3"]
    assert re.search(r"Resuming with .* differs .*new_key", (changed / "log.txt").read_text())
    assert_equal_weights(changed, unchanged)


def test_a_stored_recognition_run_resumes(tmp_path):
    directory = copy_stored_run("asr_speechbrain", tmp_path / "out")
    assert train_recipe(ASR_RECIPE, CORPUS, directory) == 0
    assert list_started_epochs(directory) == ["2", "3"]


@pytest.mark.parametrize("edit_name", EDITS)
@pytest.mark.parametrize("name", RECIPES)
def test_each_kind_of_change_selects_the_stored_recipe(
    name, edit_name, edit_shipped_recipes, tmp_path
):
    directory = copy_stored_run(name, tmp_path / "out")
    edit_shipped_recipes(edit_name)
    recipe = re.sub(r" --(noprogressbar|use_matplotlib).*", "", RECIPES[name])  # not recipe keys
    selected = RunDirectory(create_recipe(recipe, tmp_path / "data"), {}).recipe

    text = (directory / "hyperparams.yaml").read_text()
    text = text.replace(f"/runs/{name}", str(directory))
    text = text.replace("/data/digits", str(tmp_path / "data"))
    expected = Recipe(recipe_source.RecipeSource(directory, text))
    assert selected.keys == expected.keys
    for key in expected.keys - {"num_workers"}:  # which the command decides
        assert selected.format_yaml(key) == expected.format_yaml(key)


def interrupt_last_epoch(recipe, corpus, directory):
    """Train ``RECIPES``' command up to the first step of its last epoch."""

    def interrupt_step(*_):
        if "3" in list_started_epochs(directory):
            raise KeyboardInterrupt

    with register_optimizer_step_pre_hook(interrupt_step):
        assert train_recipe(recipe, corpus, directory) == 130


@pytest.mark.parametrize("name", RECIPES)
def test_a_moved_run_resumes_to_the_weights_of_an_uninterrupted_one(
    name, edit_shipped_recipes, two_word_corpus, get_baseline_run, tmp_path
):
    recipe, baseline = RECIPES[name], get_baseline_run(RECIPES[name])
    interrupt_last_epoch(recipe, two_word_corpus, tmp_path / "begun")
    directory = (tmp_path / "begun").rename(tmp_path / "moved")
    edit_shipped_recipes(*EDITS)

    for _ in range(2):  # the second run reads the recipe that the first has stored again
        assert train_recipe(recipe, two_word_corpus, directory) == 0
        assert_equal_weights(directory, baseline)
    assert list_started_epochs(directory) == ["1", "2", "3", "3"]
    assert not (tmp_path / "begun").exists()


def test_a_new_run_trains_with_the_changed_recipe(
    edit_shipped_recipes, two_word_corpus, get_baseline_run, tmp_path
):
    baseline = get_baseline_run(KWS_SPEECHBRAIN)
    edit_shipped_recipes(*EDITS)
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path / "out") == 0
    paths = (directory / "model/classifier.ckpt" for directory in (baseline, tmp_path / "out"))
    assert not torch.equal(*(torch.load(path)["1.weight"] for path in paths))


OTHER_COMMANDS = [
    ("kws_speechbrain", "tenet6_narrow", "tenet6", "embedding_model"),
    ("kws_speechbrain", "--batch_size 48", "--batch_size 24", "batch_size"),
    ("kws_speechbrain", "--noprogressbar", "--lr 0.5", "lr"),
    ("kws_espnet", "TENet6Narrow", "TENet6", "preset"),
    ("kws_espnet", "--batch_size 8", "--batch_size 8 --lr 0.5", "lr"),
    ("kws_espnet", "--preset TENet6Narrow", "", "preset"),
]
# A run of 0.2.0 does not record its overrides, so it takes these for changed defaults.
DROPPED_OVERRIDES = [
    ("kws_speechbrain", "--batch_size 48", "", "batch_size"),
    ("kws_espnet", "--batch_size 8", "", "batch_size"),
]


def assert_refused(recipe, corpus, directory, key, capsys):
    settings = (directory / "settings.json").read_bytes()
    assert train_recipe(recipe, corpus, directory) == 1
    assert re.search(rf"contains a run that differs in .*\b{key}\b", capsys.readouterr().err)
    assert (directory / "settings.json").read_bytes() == settings


@pytest.mark.parametrize(("name", "old", "new", "key"), OTHER_COMMANDS)
def test_a_stored_run_refuses_another_command(
    name, old, new, key, edit_shipped_recipes, tmp_path, capsys
):
    edit_shipped_recipes("new_key")
    directory = copy_stored_run(name, tmp_path / "out")
    assert_refused(RECIPES[name].replace(old, new), CORPUS, directory, key, capsys)


@pytest.mark.parametrize(("name", "old", "new", "key"), OTHER_COMMANDS + DROPPED_OVERRIDES)
def test_a_new_run_refuses_another_command(
    name, old, new, key, edit_shipped_recipes, two_word_corpus, get_baseline_run, capsys
):
    directory = get_baseline_run(RECIPES[name])
    edit_shipped_recipes("new_key")
    assert_refused(RECIPES[name].replace(old, new), two_word_corpus, directory, key, capsys)


@pytest.mark.parametrize("name", RECIPES)
def test_an_edit_of_the_users_yaml_file_is_refused(
    name, two_word_corpus, get_baseline_run, tmp_path, monkeypatch, capsys
):
    directory = shutil.copytree(get_baseline_run(RECIPES[name]), tmp_path / "out", symlinks=True)
    shipped_name, options = RECIPES[name].split(maxsplit=1)
    monkeypatch.chdir(tmp_path)
    assert run_cli("copy", shipped_name, "mine.yaml") == 0
    assert train_recipe(f"mine.yaml {options}", two_word_corpus, directory) == 0

    path = tmp_path / "mine.yaml"
    path.write_text(substitute_once(r"^lr: .*", "lr: 0.5", path.read_text()))
    assert_refused(f"mine.yaml {options}", two_word_corpus, directory, "lr", capsys)
