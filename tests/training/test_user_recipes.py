"""Each key and module of a user's recipe has its effect, or is refused."""

import re

import pytest
import torch
from helpers import (
    CLIP,
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    STORED,
    format_train_command,
    read_model_weights,
    skip_slow_outputs,
    substitute_once,
    train_recipe,
    write_text,
)
from speechbrain import Stage
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb_espnet_ext import load, train
from sb_espnet_ext.config.options import parse_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import read_recipe_source
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.trainer import EspnetTrainer
from sb_espnet_ext.speechbrain.trainer import SpeechBrainTrainer
from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain
from sb_espnet_ext.tasks.registry import get_task_spec

ONE_STEP = "--optimizer_step_limit", "1"
ADD_MODULE = r"^modules:\n", "modules:\n  extra: !new:torch.nn.Linear [2, 2]\n"


def write_recipe(directory, name, *edits):
    """Copy a shipped recipe. An edit is a text to append, or a pattern and its replacement."""
    text = read_recipe_source(name.split()[0]).text
    for edit in edits:
        text = text + edit + "\n" if isinstance(edit, str) else substitute_once(*edit, text)
    return write_text(directory / "mine.yaml", text)


def create_trainer(source, directory, *options):
    recipe = Recipe(source)
    arguments = "--data_folder", "data", "--output_folder", str(directory), *options
    trainer_class = EspnetTrainer if recipe.toolkit == "espnet" else SpeechBrainTrainer
    spec = get_task_spec(recipe.task, recipe.toolkit, source)
    return trainer_class(spec, recipe, parse_options(arguments))


def train_with_brain(brain_class, recipe, corpus, directory, *options):
    _, name, *arguments = map(str, format_train_command(recipe, corpus, directory, *options))
    with skip_slow_outputs():
        return train(name, arguments, brain_classes=[brain_class])


@pytest.mark.parametrize(
    ("name", "edits", "options", "message"),
    [
        (KWS_SPEECHBRAIN, ["batchsize: 4"], [], "batchsize would be .* did you mean batch_size"),
        (KWS_SPEECHBRAIN, ["pretrainr: null"], [], "did you mean pretrainer"),
        (KWS_ESPNET, ["accum_grad: 4"], [], "the key accum_grad would be ignored"),
        (KWS_ESPNET, ["pretrainer: null"], [], "the key pretrainer would be ignored"),
        (KWS_ESPNET, [("!ref <preset>", "TENet6")], ["--preset", "TENet"], "--preset would be"),
        (
            KWS_SPEECHBRAIN,
            [("!ref <weight_decay>", "0"), ("^weight_decay: .*", "weight_decay: 0.123")],
            [],
            "the key weight_decay would be ignored",
        ),
        (KWS_SPEECHBRAIN, [], ["--optimizer_step_limit", "0"], "takes a positive integer"),
    ],
)
def test_a_key_that_nothing_reads_is_refused(name, edits, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        create_trainer(write_recipe(tmp_path, name, *edits), tmp_path, *options)


def test_run_options_anchors_and_leftover_defaults_are_accepted(tmp_path):
    edits = [
        ("!ref <weight_decay>", "*decay"),
        ("^task: kws", "task: kws\nmy_decay: &decay 0.5"),
        "max_grad_norm: 1",
    ]
    trainer = create_trainer(write_recipe(tmp_path, KWS_SPEECHBRAIN, *edits), tmp_path)
    assert trainer.run.recipe.load_value("opt_class").keywords["weight_decay"] == 0.5


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (ADD_MODULE, "modules.extra would be ignored"),
        ((r"^  classifier: !ref <classifier>\n", ""), "'classifier: !ref <classifier>' in modules"),
        ((r"^    classifier: !ref <classifier>\n", ""), "weights of classifier would be lost"),
        (
            (r"^compute_cost: .*\n.*", "compute_cost: !new:torch.nn.PReLU"),
            "compute_cost would keep its initial weights",
        ),
    ],
)
def test_a_module_that_would_be_ignored_is_refused(
    edit, message, two_word_corpus, tmp_path, capsys
):
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, edit)
    assert train_recipe(recipe, two_word_corpus, tmp_path / "out") == 1
    assert message in capsys.readouterr().err


def test_an_override_that_the_data_replaces_is_refused(two_word_corpus, tmp_path, capsys):
    assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path, "--classes", 5) == 1
    assert "--classes is 5, and the data needs 2" in capsys.readouterr().err


class AuxiliaryBrain(KeywordBrain):
    """It returns a further output, and uses a key and a module of its own in the loss."""

    def compute_forward(self, batch, stage):
        log_probs = super().compute_forward(batch, stage)
        return {"auxiliary": self.modules.extra(log_probs), "main": log_probs}

    def compute_objectives(self, predictions, batch, stage):
        loss = super().compute_objectives(predictions["main"], batch, stage)
        return loss + self.hparams.auxiliary_weight * predictions["auxiliary"].square().mean()


class ScalingBrain(KeywordBrain):
    def compute_features(self, batch, stage):
        features, lengths = super().compute_features(batch, stage)
        return -features, lengths


def test_a_brain_may_read_its_own_keys_and_modules(two_word_corpus, tmp_path):
    save_module = r"^  recoverables:\n", "  recoverables:\n    extra: !ref <modules[extra]>\n"
    edits = [ADD_MODULE, save_module, "auxiliary_weight: 0.1"]
    arguments = two_word_corpus, tmp_path / "out", *ONE_STEP
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, *edits, "auxilary_weight: 0.2")
    with pytest.raises(InputError, match="did you mean auxiliary_weight"):
        train_with_brain(AuxiliaryBrain, recipe, *arguments)
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, *edits)
    assert train_with_brain(AuxiliaryBrain, recipe, *arguments).model_directory.is_dir()


@pytest.mark.parametrize("epoch_count", [1, 50])
def test_a_brain_whose_model_cannot_be_stored_is_refused(epoch_count, two_word_corpus, tmp_path):
    options = "--number_of_epochs", epoch_count
    with pytest.raises(InputError, match=r"ScalingBrain\.compute_forward gives another output"):
        train_with_brain(ScalingBrain, KWS_SPEECHBRAIN, two_word_corpus, tmp_path, *options)
    assert not (tmp_path / "model").exists()
    assert len((tmp_path / "train_log.txt").read_text().splitlines()) == 1


def test_the_optimizer_step_limit_stops_the_run_and_writes_a_model(two_word_corpus, tmp_path):
    steps = []
    with register_optimizer_step_post_hook(lambda *_: steps.append(1)):
        for _ in range(2):
            options = "--optimizer_step_limit", 3, "--number_of_epochs", 9
            assert train_recipe(KWS_SPEECHBRAIN, two_word_corpus, tmp_path, *options) == 0
            assert len(steps) == 3
    epochs = re.findall(r"^epoch: (\d)", (tmp_path / "train_log.txt").read_text(), re.MULTILINE)
    assert epochs == ["1", "2"]
    assert load(tmp_path).labels == ["one", "six"]


@pytest.mark.parametrize(
    "recipe",
    [f"{KWS_SPEECHBRAIN} --jit", f"{KWS_ESPNET} --train_dtype float64"],
    ids=["jit", "float64"],
)
def test_a_toolkit_option_trains_the_model_that_load_opens(recipe, two_word_corpus, tmp_path):
    assert train_recipe(recipe, two_word_corpus, tmp_path) == 0
    assert load(tmp_path).classify(CLIP).label in ("one", "six")


def format_pretrainer(path):
    return f"""pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables: {{embedding_model: !ref <embedding_model>}}
  paths: {{embedding_model: {path}}}"""


def test_a_pretrainer_loads_its_weights_and_a_checkpoint_replaces_them(
    two_word_corpus, get_baseline_run, tmp_path
):
    weights = read_model_weights(get_baseline_run(KWS_SPEECHBRAIN))["embedding_model.ckpt"]
    torch.save(weights, tmp_path / "weights.ckpt")
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, format_pretrainer(tmp_path / "weights.ckpt"))
    arguments = recipe, two_word_corpus, tmp_path / "out", *ONE_STEP, "--lr", 1e-4
    assert train_recipe(*arguments) == 0
    trained = read_model_weights(tmp_path / "out")["embedding_model.ckpt"]
    key = next(key for key, value in weights.items() if value.dim() > 1)
    assert 0 < (trained[key] - weights[key]).abs().max() < 1e-3

    (tmp_path / "weights.ckpt").unlink()
    assert train_recipe(*arguments) == 0
    resumed = read_model_weights(tmp_path / "out")["embedding_model.ckpt"]
    torch.testing.assert_close(resumed, trained, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("kws_speechbrain/classifier.ckpt", "none of its keys"),
        ("kws_speechbrain/absent.ckpt", "absent.ckpt"),
    ],
)
def test_a_pretrainer_that_loads_nothing_is_refused(
    file, message, two_word_corpus, tmp_path, capsys
):
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, format_pretrainer(STORED / file))
    assert train_recipe(recipe, two_word_corpus, tmp_path / "out") == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("norm_type", ["global", "sentence"])
def test_mean_var_norm_is_applied_in_training_and_by_load(norm_type, two_word_corpus, tmp_path):
    norm = "mean_var_norm: !new:speechbrain.processing.features.InputNormalization"
    recipe = write_recipe(tmp_path, KWS_SPEECHBRAIN, f"{norm}\n  norm_type: {norm_type}")
    brains, deviations = [], []

    class RecordingBrain(KeywordBrain):
        def compute_features(self, batch, stage):
            features, lengths = super().compute_features(batch, stage)
            brains.append(self)
            if stage == Stage.TRAIN:
                deviations.append(float(features[..., 0].std()))
            return features, lengths

    for _ in range(2):  # the second run has the statistics only from its checkpoint
        train_with_brain(RecordingBrain, recipe, two_word_corpus, tmp_path / "out", *ONE_STEP)
        modules = brains[-1].modules
        features = modules.compute_features(torch.from_numpy(read_audio(CLIP, 16000))[None])
        embeddings = modules.embedding_model(modules.mean_var_norm(features))
        scores = load(tmp_path / "out").classify(CLIP).scores
        expected = modules.classifier(embeddings).exp().flatten().tolist()
        assert [scores["one"], scores["six"]] == pytest.approx(expected, abs=1e-4)
    assert deviations == [pytest.approx(1, abs=0.3)]


@pytest.mark.parametrize("arguments", ["", " {optim: sgd}"])
def test_an_override_reaches_an_included_file(arguments, tmp_path):
    write_text(tmp_path / "sub/train.yaml", "optim: adam\nlr: 1\noptim_conf: {lr: !ref <lr>}\n")
    text = f"espnet: !include:sub/train.yaml{arguments}\nrate: !ref <espnet[lr]>\n"
    path = write_text(tmp_path / "mine.yaml", text)
    for options in (["--lr", "0.5"], ["--espnet", "{lr: 0.5}"]):
        values = Recipe(path, parse_options(options)).load_values()
        assert values["rate"] == values["espnet"]["optim_conf"]["lr"] == 0.5
        assert values["espnet"]["optim"] == ("sgd" if arguments else "adam")
    with pytest.raises(InputError, match="--lr takes a number"):
        Recipe(path, parse_options(["--lr", "fast"]))
