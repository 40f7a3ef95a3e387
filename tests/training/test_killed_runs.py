"""Runs that get SIGKILL while they write a checkpoint."""

import signal

import pytest
from forking import SHARES_FORK_SERVER, run_forked
from helpers import KWS_ESPNET, KWS_SPEECHBRAIN, TESTS, assert_equal_weights, format_train_command

pytestmark = SHARES_FORK_SERVER


@pytest.mark.parametrize(
    ("recipe", "file_name", "save_count", "restarts"),
    [
        (KWS_SPEECHBRAIN, "embedding_model.ckpt", 1, True),
        (KWS_SPEECHBRAIN, "lr_schedule.ckpt", 2, False),
        (KWS_ESPNET, "checkpoint.pth", 2, False),
        (KWS_ESPNET, "3epoch.pth", 1, False),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_a_run_killed_during_a_save_ends_like_an_uninterrupted_one(
    recipe, file_name, save_count, restarts, two_word_corpus, get_baseline_run, tmp_path
):
    command = format_train_command(recipe, two_word_corpus, tmp_path)
    killed = run_forked(TESTS / "killed_run.py", file_name, save_count, *command, check=False)
    assert killed.returncode == -signal.SIGKILL

    log = run_forked("-m", "sb_espnet_ext", *command).stderr
    assert ("1/3epoch started" in log or "Going into epoch 1" in log) == restarts
    assert_equal_weights(tmp_path, get_baseline_run(recipe))
