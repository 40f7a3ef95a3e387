"""The scripts ``recipes/<task>/train.py``."""

import json
import runpy
import sys
from unittest import mock

import pytest
from helpers import (
    CLIP,
    KWS_SPEECHBRAIN,
    ROOT,
    assert_equal_weights,
    format_train_command,
    read_model_weights,
    read_results,
    run_cli,
    run_python,
    skip_slow_outputs,
    substitute_once,
    train_recipe,
    write_text,
)

from sb_espnet_ext import load
from sb_espnet_ext.speechbrain.brain import RecipeBrain

LOSS_TERM = """\
        weight = self.hparams.classifier[1].weight
        loss = loss + self.hparams.l1_weight * weight.abs().sum()
"""


def run_script(task, recipe, corpus, directory, *options):
    """Run a script as ``__main__`` in this process, and return its exit status."""
    path = str(ROOT / f"recipes/{task}/train.py")
    _, *arguments = map(str, format_train_command(recipe, corpus, directory, *options))
    with (
        skip_slow_outputs(),
        mock.patch.object(sys, "argv", [path, *arguments]),
        pytest.raises(SystemExit) as exit_info,
    ):
        runpy.run_path(path, run_name="__main__")
    return exit_info.value.code


def test_a_copy_with_another_loss_term_trains_a_model_that_load_opens(
    two_word_corpus, get_baseline_run, tmp_path
):
    script = (ROOT / "recipes/kws/train.py").read_text()
    script = substitute_once(r"^ +# Add loss terms here\. The targets.*\n", LOSS_TERM, script)
    write_text(tmp_path / "train.py", script)
    name, options = KWS_SPEECHBRAIN.split(maxsplit=1)
    assert run_cli("copy", name, tmp_path / "hparams.yaml") == 0
    with (tmp_path / "hparams.yaml").open("a") as file:
        file.write("l1_weight: 0\n")

    directory = tmp_path / "out: $1"
    recipe = f"hparams.yaml {options} --l1_weight 100"
    _, *arguments = format_train_command(recipe, two_word_corpus, directory)
    result = run_python("train.py", *arguments, cwd=tmp_path)
    accuracy, model = result.stdout.splitlines()
    assert accuracy.startswith(f"Test accuracy: {read_results(directory)['accuracy']:.2%} (95% CI")
    assert model == f"Model: {directory / 'model'}"
    assert "epoch: 3" in result.stderr

    penalized, baseline = (
        read_model_weights(run)["classifier.ckpt"]["1.weight"].abs().sum()
        for run in (directory, get_baseline_run(KWS_SPEECHBRAIN))
    )
    assert penalized < 0.95 * baseline
    assert list(load(directory).classify(CLIP).scores) == ["one", "six"]


@pytest.mark.parametrize(
    ("task", "brain_name", "recipe"),
    [
        ("kws", "ClipBrain", "kws/tenet6_narrow --batch_size 48"),
        (
            "kws",
            "StreamBrain",
            "kws/tenet12_stream --keywords one --stream_seconds 2 --batch_size 8 --time_masks 1",
        ),
        (
            "asr",
            "RecognitionBrain",
            "asr/tdnnf_small --train_strings 8 --valid_strings 2 --test_strings 2 --bf16 false "
            "--hidden_size 16 --bottleneck 4 --time_strides [3]",
        ),
        (
            "speaker",
            "EmbeddingBrain",
            "speaker/se_resnet_small --n_mels 8 --valid_trials 10 --test_trials 10 --bf16 false "
            "--cohort_size 0",
        ),
    ],
    ids=["clips", "streams", "asr", "speaker"],
)
def test_an_unedited_script_trains_like_the_command(
    task, brain_name, recipe, two_word_corpus, tmp_path
):
    name, options = recipe.split(maxsplit=1)
    options += " --number_of_epochs 1"
    script_run, command_run = tmp_path / "script", tmp_path / "command"
    with mock.patch.object(RecipeBrain, "fit", autospec=True, side_effect=RecipeBrain.fit) as fit:
        path = ROOT / f"hparams/{name}.yaml"
        assert run_script(task, path, two_word_corpus, script_run, *options.split()) == 0
    assert type(fit.call_args.args[0]).__name__ == brain_name
    assert train_recipe(f"{name} {options}", two_word_corpus, command_run) == 0

    assert_equal_weights(script_run, command_run)
    assert fit.call_args.args[0].history == json.loads(
        next(command_run.glob("save/*/history.ckpt")).read_text()
    )


def test_a_brain_of_another_task_is_refused(two_word_corpus, tmp_path, capsys):
    assert run_script("asr", KWS_SPEECHBRAIN, two_word_corpus, tmp_path) == 1
    message = "task='kws' needs a subclass of KeywordBrain, found ['RecognitionBrain']"
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
