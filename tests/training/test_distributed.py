"""Training in two processes."""

import pytest
import torch
from forking import SHARES_FORK_SERVER, run_forked_ranks
from helpers import (
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    STORED,
    TESTS,
    format_train_command,
    read_last_checkpoint,
    run_on_two_ranks,
    train_recipe,
)

from sb_espnet_ext import load

pytestmark = SHARES_FORK_SERVER

SCRIPT = TESTS / "ddp_recipe.py"
GLOO = "--distributed_backend gloo --device cpu"
ESPNET_STEPS = "--max_epoch 2 --steps_per_epoch 4 --use_matplotlib false --ngpu 0"
SMALL_ASR = (
    "--train_strings 24 --valid_strings 8 --test_strings 4 --batch_seconds 8 --hidden_size 16 "
    "--bottleneck 4 --time_strides [1,3] --bf16 false"
)


def check_ranks(directory, stdout, summary):
    """Both ranks end with equal parameters, and only one tests and reports."""
    first, second = (torch.load(directory / f"rank{rank}.pt") for rank in (0, 1))
    assert first
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert (stdout.count(summary), stdout.count("Model: ")) == (1, 1)
    assert load(directory / "out").sample_rate == (8000 if summary == "DER" else 16000)


def test_torchrun_trains_a_recipe(two_word_corpus, tmp_path):
    command = format_train_command(f"{KWS_SPEECHBRAIN} {GLOO}", two_word_corpus, tmp_path / "out")
    check_ranks(tmp_path, run_on_two_ranks(SCRIPT, tmp_path, *command).stdout, "Test accuracy")


@pytest.mark.parametrize(
    ("recipe", "summary"),
    [
        (
            "kws/tenet12_stream --keywords one --number_of_epochs 1 --stream_seconds 2 "
            f"--time_masks 1 {GLOO}",
            "Test accuracy",
        ),
        (f"{KWS_ESPNET} --normalize global_mvn --ngpu 0", "Test accuracy"),
        (f"asr/tdnnf_small_espnet {ESPNET_STEPS} {SMALL_ASR}", "Test WER"),
        (
            "speaker/se_resnet_small --number_of_epochs 1 --n_mels 8 --batch_size 16 "
            f"--valid_trials 20 --cohort_size 0 --bf16 false {GLOO}",
            "Test EER",
        ),
        (
            f"separation/eend_ss_small {ESPNET_STEPS} --train_mixtures 24 --valid_mixtures 6 "
            "--test_mixtures 3 --mixture_seconds 1 --blocks 1 --stacks 1",
            "DER",
        ),
    ],
    ids=lambda text: text.split()[0],
)
def test_two_ranks_end_with_equal_weights(recipe, summary, two_word_corpus, tmp_path):
    command = format_train_command(recipe, two_word_corpus, tmp_path / "out")
    check_ranks(tmp_path, run_forked_ranks(SCRIPT, tmp_path, *command), summary)


@pytest.mark.parametrize(
    "recipe",
    [f"{KWS_SPEECHBRAIN} {GLOO} --ckpt_interval_steps 1", f"{KWS_ESPNET} --ngpu 0"],
    ids=["speechbrain", "espnet"],
)
def test_two_ranks_fine_tune_and_validate_an_average(recipe, two_word_corpus, tmp_path):
    options = "--init_from", STORED / "kws_speechbrain", "--freeze_encoder", "--avg_checkpoints", 2
    command = format_train_command(recipe, two_word_corpus, tmp_path / "out", *options)
    check_ranks(tmp_path, run_forked_ranks(SCRIPT, tmp_path, *command), "Test accuracy")
    assert "for the average of 2 epochs" in (tmp_path / "out/log.txt").read_text()


def test_two_ranks_complete_the_dropout_schedule(two_word_corpus, tmp_path):
    recipe = f"asr/tdnnf_small --number_of_epochs 3 {SMALL_ASR} {GLOO}"
    command = format_train_command(recipe, two_word_corpus, tmp_path / "out")
    check_ranks(tmp_path, run_forked_ranks(SCRIPT, tmp_path, *command), "Test WER")
    assert read_last_checkpoint(tmp_path / "out")["encoder.layers.0.dropout.progress"] == 1


def test_espnets_speaker_task_refuses_several_cpu_processes(
    two_word_corpus, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert train_recipe("speaker/se_resnet_small_espnet --ngpu 0", two_word_corpus, tmp_path) == 1
    assert "only with CUDA" in capsys.readouterr().err
