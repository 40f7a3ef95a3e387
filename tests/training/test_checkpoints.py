"""Checkpoints within an epoch, checkpoint averaging, and more epochs for a finished run."""

import re
import shutil

import pytest
import torch
import yaml
from helpers import (
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    STORED,
    assert_equal_weights,
    read_model_weights,
    train_recipe,
)
from torch.optim.optimizer import register_optimizer_step_pre_hook

from sb_espnet_ext.demo import CORPUS

BOTH_TOOLKITS = pytest.mark.parametrize(
    ("recipe", "epoch_option"),
    [(KWS_SPEECHBRAIN, "--number_of_epochs"), (KWS_ESPNET, "--max_epoch")],
    ids=["speechbrain", "espnet"],
)


def record_learning_rates(recipe, corpus, directory, *options, interrupted_step=None):
    """Train, and return the learning rate of each optimizer step."""
    rates = []

    def record_step(optimizer, *_):
        if len(rates) + 1 == interrupted_step:
            raise KeyboardInterrupt
        rates.append(optimizer.param_groups[0]["lr"])

    with register_optimizer_step_pre_hook(record_step):
        assert train_recipe(recipe, corpus, directory, *options) == (130 if interrupted_step else 0)
    return rates


@pytest.mark.parametrize(
    "options",
    [
        "--ckpt_interval_steps 1 --num_workers 0",
        "--ckpt_interval_steps 1 --num_workers 1 --grad_accumulation_factor 2",
    ],
)
def test_a_run_resumes_within_an_epoch_to_the_same_weights(options, two_word_corpus, tmp_path):
    recipe = f"{KWS_SPEECHBRAIN} --number_of_epochs 2 --batch_size 12 {options}"
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    rates = record_learning_rates(recipe, two_word_corpus, whole)
    step = len(rates) // 2 + 3  # of the second epoch
    first = record_learning_rates(recipe, two_word_corpus, resumed, interrupted_step=step)
    assert first + record_learning_rates(recipe, two_word_corpus, resumed) == rates
    assert_equal_weights(resumed, whole)
    assert (resumed / "train_log.txt").read_text() == (whole / "train_log.txt").read_text()
    assert not any("intra_epoch" in path.read_text() for path in resumed.glob("save/*/CKPT.yaml"))


@BOTH_TOOLKITS
def test_a_finished_run_continues_on_the_schedule_of_a_longer_one(
    recipe, epoch_option, two_word_corpus, get_baseline_run, tmp_path, capsys
):
    directory = shutil.copytree(get_baseline_run(recipe), tmp_path / "out", symlinks=True)
    expected = record_learning_rates(recipe, two_word_corpus, tmp_path / "long", epoch_option, 5)
    arguments = recipe, two_word_corpus, directory, epoch_option
    rates = record_learning_rates(*arguments, 5)
    assert len(rates) == len(expected) * 2 // 5
    assert rates[1:] == pytest.approx(expected[1 - len(rates) :])

    assert record_learning_rates(*arguments, 5) == []
    for epoch_count in (3, 4):
        assert train_recipe(*arguments, epoch_count) == 1
        assert "differs in" in capsys.readouterr().err


@BOTH_TOOLKITS
def test_a_stored_run_takes_more_epochs(recipe, epoch_option, tmp_path):
    name = "kws_espnet" if recipe == KWS_ESPNET else "kws_speechbrain"
    directory = shutil.copytree(STORED / "runs" / name, tmp_path / "out", symlinks=True)
    assert train_recipe(recipe, CORPUS, directory, epoch_option, 4) == 0
    assert re.search("Going into epoch 4|4/4epoch started", (directory / "log.txt").read_text())


def read_epoch_weights(directory):
    """The encoder's or the whole model's weights in each checkpoint, and in the model."""
    paths = [*directory.glob("save/*/embedding_model.ckpt"), *directory.glob("save/?epoch.pth")]
    weights = read_model_weights(directory)
    return list(map(torch.load, paths)), weights.get("model.pth") or weights["embedding_model.ckpt"]


def raise_recorded_losses(directory):
    """Make each epoch appear to have validated worse than any average will."""
    for path in directory.glob("save/*/CKPT.yaml"):
        metadata = yaml.safe_load(path.read_text())
        path.write_text(yaml.safe_dump(metadata | {"loss": metadata["loss"] + 100}))
    for path in directory.glob("save/checkpoint.pth"):
        state = torch.load(path)
        for epoch in state["reporter"]["stats"].values():
            epoch["valid"]["loss"] += 100
        torch.save(state, path)


@pytest.mark.parametrize("recipe", [KWS_SPEECHBRAIN, KWS_ESPNET], ids=["speechbrain", "espnet"])
def test_the_average_is_used_only_if_it_validates_as_well(recipe, two_word_corpus, tmp_path):
    arguments = recipe, two_word_corpus, tmp_path, "--avg_checkpoints", 5
    assert train_recipe(*arguments) == 0
    pattern = r"loss: (\S+) for the average of 3 epochs, (\S+) for the best epoch"
    [(average_loss, best_loss)] = re.findall(pattern, (tmp_path / "log.txt").read_text())
    assert float(average_loss) > float(best_loss)
    epochs, stored = read_epoch_weights(tmp_path)
    assert len(epochs) == 3
    assert any(all(item[key].equal(stored[key]) for key in stored) for item in epochs)

    raise_recorded_losses(tmp_path)
    assert train_recipe(*arguments) == 0
    for key, tensor in read_epoch_weights(tmp_path)[1].items():
        if tensor.is_floating_point():
            torch.testing.assert_close(tensor, torch.stack([item[key] for item in epochs]).mean(0))
        else:  # a counter
            torch.testing.assert_close(tensor, stored[key])
    assert any(not tensor.is_floating_point() for tensor in stored.values())
