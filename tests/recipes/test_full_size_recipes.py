"""A few steps of each full-size recipe, with a reduced model and every augmentation."""

import math

import pytest
import torch
import yaml
from espnet2.bin.asr_inference import Speech2Text
from helpers import (
    CHIRP,
    CLIP,
    KWS_ESPNET,
    NOISE,
    create_fsdd_corpus,
    read_results,
    train_recipe,
    write_audio,
)
from speechbrain.inference import EncoderASR

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.tasks.speaker import espnet as speaker_espnet

ESPNET = "--max_epoch 1 --steps_per_epoch 2 --use_matplotlib false"
ASR = (
    "--sample_rate 8000 --n_mels 24 --batch_seconds 12 --bf16 false --hidden_size 16 "
    "--bottleneck 8 --output_size 8 --time_strides [3] --train_strings 12 --valid_strings 2 "
    "--test_strings 2 --noise_only_share 0.3 --vocabulary_size 24"
)


@pytest.fixture(scope="module")
def fsdd(tmp_path_factory):
    return create_fsdd_corpus(tmp_path_factory.mktemp("fsdd") / "data")


@pytest.fixture(scope="module")
def augmentation_options(tmp_path_factory):
    directory = tmp_path_factory.mktemp("augmentation")
    write_audio(directory / "rooms/hall.flac", CHIRP.reshape(-1, 2), 44100)
    write_audio(directory / "noise/hiss.wav", NOISE[:20_000], 22050)
    return "--rir_folder", directory / "rooms", "--noise_folder", directory / "noise"


def force_token(output_layer, index):
    with torch.no_grad():
        output_layer.bias[index] = 1000


def test_encoder_asr_decodes_speechbrains_subwords(fsdd, augmentation_options, tmp_path):
    recipe = f"asr/tdnnf {ASR} --number_of_epochs 1 --noprogressbar"
    assert train_recipe(recipe, fsdd, tmp_path / "out", *augmentation_options) == 0
    labels = ModelInfo.read(tmp_path / "out/model").labels
    assert (labels[0], len(labels)) == ("<blank>", 24)
    recognizer = EncoderASR.from_hparams(str(tmp_path / "out/model"))
    force_token(recognizer.hparams.model.output_layer, labels.index(" one"))
    assert recognizer.transcribe_file(str(CLIP)) == "one"


def test_a_corpus_without_an_optimizer_step_is_refused(fsdd, tmp_path, capsys):
    assert train_recipe(f"asr/tdnnf {ASR} --train_strings 1", fsdd, tmp_path) == 1
    assert "1 batches, too few for an optimizer step" in capsys.readouterr().err


@pytest.mark.parametrize(("token_type", "label_count"), [("bpe", 26), ("word", 6)])
def test_speech2text_decodes_espnets_tokens_after_a_move(
    fsdd, augmentation_options, tmp_path, token_type, label_count
):
    recipe = f"asr/tdnnf_espnet {ASR} {ESPNET} --token_type {token_type}"
    assert train_recipe(recipe, fsdd, tmp_path / "out", *augmentation_options) == 0
    config = yaml.safe_load((tmp_path / "out/save/config.yaml").read_bytes())
    assert config["token_type"] == token_type
    assert config["rir_scp"]
    assert config["noise_db_range"] == "10_20"
    model = (tmp_path / "out").rename(tmp_path / "moved") / "model"
    assert str(tmp_path) not in (model / "config.yaml").read_text("utf-8")

    labels = ModelInfo.read(model).labels
    assert len(labels) == label_count
    recognizer = Speech2Text(model / "config.yaml", model / "model.pth", ctc_weight=1, beam_size=2)
    force_token(recognizer.asr_model.ctc.ctc_lo, labels.index(" one"))
    assert recognizer(read_audio(CLIP, 8000))[0][0].strip() == "one"


def test_espnets_keyword_recipe_adds_reverberation_and_noise(
    two_word_corpus, augmentation_options, tmp_path
):
    recipe = f"{KWS_ESPNET} {ESPNET} --noise_probability 0.8"
    assert train_recipe(recipe, two_word_corpus, tmp_path, *augmentation_options) == 0
    config = yaml.safe_load((tmp_path / "save/config.yaml").read_bytes())
    assert (config["rir_apply_prob"], config["noise_apply_prob"]) == (0.3, 0.8)


@pytest.mark.parametrize("toolkit", ["speechbrain", "espnet"])
def test_speaker_recipes_train_a_class_for_each_speed(
    two_word_corpus, augmentation_options, tmp_path, monkeypatch, toolkit
):
    """ESPnet reads this corpus as it reads one of VoxCeleb2's size."""
    monkeypatch.setattr(speaker_espnet, "MAX_COPIED_HOURS", 0)
    recipe = {
        "speechbrain": "speaker/se_resnet_small --number_of_epochs 1 --noprogressbar",
        "espnet": f"speaker/se_resnet_small_espnet {ESPNET}",
    }[toolkit] + (
        " --speaker_speeds [100,90,110] --margin_warmup [0.1,0.9] --cohort_files 2 --cohort_size 4 "
        "--batch_size 48 --valid_trials 48 --test_trials 8 --n_mels 16 --crop_seconds 0.3"
    )
    assert train_recipe(recipe, two_word_corpus, tmp_path, *augmentation_options) == 0
    pattern = "save/*/classifier.ckpt" if toolkit == "speechbrain" else "save/1epoch.pth"
    weights = torch.load(next(tmp_path.glob(pattern)))
    assert len(weights.get("loss.weight", weights.get("weight"))) == 3 * 24
    assert "as_norm" in read_results(tmp_path)


def test_eend_ss_trains_on_chunks_of_mixed_speaker_counts_with_log_mel(two_word_corpus, tmp_path):
    recipe = (
        f"separation/eend_ss {ESPNET} --steps_per_epoch 8 --train_mixtures 9 --valid_mixtures 3 "
        "--test_mixtures 3 --mixture_seconds 1.5 --chunk_seconds 0.75 --batch_size 2 --filters 8 "
        "--stride 20 --bottleneck 8 --hidden 8 --blocks 1 --stacks 1 --diarizer_width 8 "
        "--diarizer_blocks 1"
    )
    assert train_recipe(recipe, two_word_corpus, tmp_path) == 0
    reporter = torch.load(tmp_path / "save/checkpoint.pth", weights_only=False)["reporter"]
    statistics = reporter["stats"][1]["train"]
    assert statistics["total_count"] == 8
    assert math.isfinite(statistics["loss"])
    assert math.isfinite(read_results(tmp_path)["der"])
    weights = torch.load(tmp_path / "model/model.pth")
    # conv2d8 leaves 10 of the 8 + 80 features.
    assert weights["s2t_model.encoder.embed.out.weight"].shape == (8, 8 * 10)
