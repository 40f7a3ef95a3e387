"""docs/stock_recipes.md, with the calls and options of the stock scripts."""

import pytest
import speechbrain as sb
import torch
from espnet2.tasks.enh_s2t import EnhS2TTask
from espnet2.tasks.spk import SpeakerTask
from helpers import NOISE, read_yaml_blocks, write_audio, write_text
from hyperpyyaml import load_hyperpyyaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.espnet.config import compile_egs2_config


def load_edit(class_name, stock_entries):
    [text] = [text for text in read_yaml_blocks("docs/stock_recipes.md") if class_name in text]
    return load_hyperpyyaml(stock_entries + text)


def parse_compiled_recipe(task, name, directory, *options):
    path = write_text(directory / "train.yaml", compile_egs2_config(Recipe(name)))
    return task.get_parser().parse_args(["--config", str(path), *options])


def test_the_speech_commands_edit_fits_that_recipes_calls():
    hparams = load_edit("lobes.TENet12", "n_mels: 24\nout_n_neurons: 12\noutput_folder: out\n")
    features = sb.lobes.features.Fbank(n_mels=24)(torch.randn(4, 16000))
    outputs = hparams["classifier"](hparams["embedding_model"](features))
    log_probs = sb.nnet.activations.Softmax(apply_log=True)(outputs)
    sb.nnet.losses.nll_loss(log_probs, torch.zeros(4, 1).long(), torch.ones(4)).backward()
    assert outputs.shape == (4, 1, 12)
    assert hparams["embedding_model"].stem.weight.grad.any()


def test_the_ctc_edit_fits_that_recipes_calls():
    entries = "n_mels: 80\nd_model: 8\nnormalize: null\nctc_lin: !new:torch.nn.Linear [8, 31]\n"
    hparams = load_edit("lobes.TDNNF", entries)
    modules = hparams["modules"]
    frames = modules["encoder"](torch.randn(2, 12, 80), torch.tensor([1, 0.5]))
    assert modules["ctc_lin"](frames).shape == (2, 4, 31)
    assert list(hparams["model"]) == [modules["encoder"], modules["ctc_lin"]]


@pytest.mark.parametrize("name", ["separation/eend_ss", "separation/eend_ss_small"])
def test_a_compiled_recipe_fits_enh_diar_sh(name, tmp_path):
    arguments = parse_compiled_recipe(EnhS2TTask, name, tmp_path, *["--fold_length", "800"] * 4)
    assert arguments.fold_length == [800] * 4  # one for each shape file
    assert ["valid", "loss_enh", "min"] in arguments.best_model_criterion


@pytest.mark.parametrize("name", ["speaker/se_resnet_espnet", "speaker/se_resnet_small_espnet"])
def test_a_compiled_recipe_augments_with_the_lists_of_spk_sh(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = write_audio(tmp_path / "noise.wav", NOISE, 16000)
    for list_name in ("musan_noise", "musan_music", "rirs"):
        write_text(tmp_path / f"data/{list_name}.scp", f"{noise}\n")
    write_text(tmp_path / "spk2utt", "ann a\n")
    arguments = parse_compiled_recipe(SpeakerTask, name, tmp_path, "--spk2utt", "spk2utt")
    preprocessor = SpeakerTask.build_preprocess_fn(arguments, train=True)
    assert preprocessor.noises == [[str(noise)]] * 2
    assert preprocessor.rirs == [str(noise)]
    assert arguments.model_conf == {"extract_feats_in_collect_stats": False}
