import json
import re
import shlex
import subprocess

import pytest
from forking import SHARES_FORK_SERVER, run_forked
from helpers import check_exit_status, run_cli

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.demo import DEMOS

pytestmark = SHARES_FORK_SERVER

TOOLKIT_OPTIONS = {
    "speechbrain": "--number_of_epochs 1",
    "espnet": "--max_epoch 1 --steps_per_epoch 2 --use_matplotlib false",
}
TASK_OPTIONS = {
    "kws": "",
    "asr": "--train_strings 20 --valid_strings 4 --test_strings 10",
    "speaker": "--n_mels 8 --valid_trials 10 --test_trials 20 --crop_seconds 0.5 --bf16 false",
    "separation": "--train_mixtures 8 --valid_mixtures 2 --test_mixtures 20",
}


def run_demo(arguments, directory):
    """Return the lines of stdout, after checking that stderr has one progress bar only."""
    result = run_forked("-m", "sb_espnet_ext", "demo", *arguments.split(), cwd=directory)
    assert result.stderr.count("\n") == 1, result.stderr
    _, *updates = result.stderr.split("\r")
    stages = [update.partition(":")[0] for update in updates]
    assert list(dict.fromkeys(stages)) == ["Preparing", "Training", "Exporting", "Testing", "Done"]
    assert "100%" in updates[-1]
    return result.stdout.splitlines()


def test_the_default_demo_ends_with_a_command_that_runs_in_a_shell(tmp_path):
    notice, accuracy, model, hint = run_demo(TOOLKIT_OPTIONS["speechbrain"], tmp_path)
    assert "synthetic" in notice
    assert re.fullmatch(r"Test accuracy: [\d.]+% \(95% CI .+\) on 120 clips", accuracy)
    assert model == f"Model: {tmp_path / 'results/demo/model'}"

    command = hint.removeprefix("Next, try: ") + " --json"
    result = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    label = json.loads(check_exit_status(result).stdout)["label"]
    assert label in ModelInfo.read(tmp_path / "results/demo/model").labels


@pytest.mark.parametrize(
    ("task", "toolkit"),
    [(task, toolkit) for task, demo in DEMOS.items() for toolkit in demo.recipes][1:],
)
def test_each_other_demo_trains_a_model_for_its_next_command(
    task, toolkit, tmp_path, monkeypatch, capsys
):
    arguments = f"{task} --toolkit {toolkit} {TOOLKIT_OPTIONS[toolkit]} {TASK_OPTIONS[task]}"
    notice, summary, *_, model, hint = run_demo(arguments, tmp_path)
    assert "synthetic" in notice
    assert re.search(r"\d(%| dB)", summary)
    assert ModelInfo.read(model.removeprefix("Model: ")).toolkit == toolkit

    monkeypatch.chdir(tmp_path)
    _, *command = shlex.split(hint.removeprefix("Next, try: "))
    assert run_cli(*command) == 0
    assert command[-1] in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tts"], "the demos are kws, asr, speaker, separation; found 'tts'"),
        (["separation", "--toolkit", "speechbrain"], "separation trains only in espnet"),
    ],
)
def test_an_unknown_demo_is_refused(arguments, message, capsys):
    assert run_cli("demo", *arguments) == 1
    assert message in capsys.readouterr().err
