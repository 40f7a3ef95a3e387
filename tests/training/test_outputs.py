"""A run survives a full disk, and keeps what the user has put into its output directory."""

import json
import resource
import shutil
from contextlib import contextmanager

import pytest
import torch
from helpers import KWS_ESPNET, KWS_SPEECHBRAIN, assert_equal_weights, read_results, train_recipe

from sb_espnet_ext import load

BOTH_TOOLKITS = pytest.mark.parametrize(
    "recipe", [KWS_SPEECHBRAIN, KWS_ESPNET], ids=["speechbrain", "espnet"]
)


@pytest.fixture
def finished_run(recipe, get_baseline_run, tmp_path):
    return shutil.copytree(get_baseline_run(recipe), tmp_path / "out", symlinks=True)


@contextmanager
def limit_file_size(byte_count):
    """Python ignores SIGXFSZ, so a longer write fails as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def edit_model_info(directory, **fields):
    path = directory / "model/model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


@BOTH_TOOLKITS
def test_a_full_disk_gives_a_message_and_the_run_resumes(
    recipe, two_word_corpus, get_baseline_run, tmp_path, capsys
):
    baseline = get_baseline_run(recipe)
    for byte_count in (100, 60_000):  # while it prepares, and in torch.save
        capsys.readouterr()
        with limit_file_size(byte_count):
            assert train_recipe(recipe, two_word_corpus, tmp_path) == 1
        assert "the disk is full" in capsys.readouterr().err
    with (tmp_path / "log.txt").open("a") as log:
        log.write("\n" * 1_000_000)
    with limit_file_size(1_000_000):
        assert train_recipe(recipe, two_word_corpus, tmp_path) == 1
    errors = capsys.readouterr().err
    assert "the disk is full" in errors
    assert "Traceback" not in errors

    assert train_recipe(recipe, two_word_corpus, tmp_path) == 0
    assert_equal_weights(tmp_path, baseline)


@BOTH_TOOLKITS
@pytest.mark.parametrize("has_record", [True, False])
def test_edited_labels_and_added_files_are_kept(recipe, has_record, finished_run, two_word_corpus):
    results = read_results(finished_run)
    edit_model_info(finished_run, labels=["eins", "sechs"])
    paths = [finished_run / name for name in ("notes.txt", "model/README.md", "model/mine.yaml")]
    for path in paths:
        path.write_text("mine: 1")
    if not has_record:  # as version 0.2.0 left it
        (finished_run / ".outputs.json").unlink()

    for _ in range(2):
        assert train_recipe(recipe, two_word_corpus, finished_run) == 0
        assert load(finished_run).labels == ["eins", "sechs"]
    assert {path.read_text() for path in paths} == {"mine: 1"}
    assert read_results(finished_run) == results


@pytest.mark.parametrize(
    "recipe",
    [
        "speaker/se_resnet_small --number_of_epochs 1",
        "speaker/se_resnet_small_espnet --max_epoch 1 --steps_per_epoch 1 --use_matplotlib false",
    ],
    ids=["speechbrain", "espnet"],
)
def test_an_edited_threshold_is_kept(recipe, two_word_corpus, tmp_path):
    recipe += " --n_mels 8 --batch_size 16 --valid_trials 20 --crop_seconds 0.4 --cohort_size 0"
    assert train_recipe(recipe, two_word_corpus, tmp_path) == 0
    edit_model_info(tmp_path, threshold=0.123)
    assert train_recipe(recipe, two_word_corpus, tmp_path) == 0
    assert load(tmp_path).threshold == 0.123
    assert "Keeping the edited threshold" in (tmp_path / "log.txt").read_text()


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        (KWS_SPEECHBRAIN, "model/hyperparams.yaml"),
        (KWS_SPEECHBRAIN, "model/graph.onnx"),
        (KWS_SPEECHBRAIN, "training_curves.png"),
        (KWS_ESPNET, "model/model.pth"),
        (KWS_ESPNET, "results.json"),
    ],
    ids=lambda value: value.split()[0],
)
def test_a_file_that_the_user_has_replaced_is_not_overwritten(
    recipe, name, finished_run, two_word_corpus, capsys
):
    (finished_run / name).write_text("mine")
    assert train_recipe(recipe, two_word_corpus, finished_run) == 1
    assert f"contains {name}, which this run would overwrite" in capsys.readouterr().err
    assert (finished_run / name).read_text() == "mine"


class CreatesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("recipe", "pattern"),
    [
        (KWS_SPEECHBRAIN, "*/optimizer.ckpt"),
        (KWS_SPEECHBRAIN, "*/classifier.ckpt"),
        (KWS_ESPNET, "checkpoint.pth"),
        (KWS_ESPNET, "3epoch.pth"),
    ],
    ids=lambda value: value.split()[0],
)
def test_resuming_unpickles_no_code(
    recipe, pattern, finished_run, two_word_corpus, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    for path in finished_run.glob(f"save/{pattern}"):
        torch.save({"weight": CreatesFile(tmp_path / "marker")}, path)
    assert train_recipe(recipe, two_word_corpus, finished_run) == 1
    assert "contains objects other than weights" in capsys.readouterr().err
    assert not (tmp_path / "marker").exists()
