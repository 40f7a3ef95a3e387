"""ESPnet's unmodified commands, which get this package's classes from the import hook."""

import pytest
import torch
import yaml
from forking import SHARES_FORK_SERVER, run_forked
from helpers import create_recipe, read_yaml_blocks

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.utterance import select_split
from sb_espnet_ext.espnet.config import compile_config
from sb_espnet_ext.espnet.manifests import write_column, write_speech
from sb_espnet_ext.tasks.kws.clips.espnet import write_clips
from sb_espnet_ext.tasks.separation.data import prepare_data, select_mixtures
from sb_espnet_ext.tasks.separation.espnet import write_mixtures
from sb_espnet_ext.training.run_directory import RunDirectory

pytestmark = SHARES_FORK_SERVER

SPEECH_INPUT = "wav.scp,speech,sound"
QUIET = {"use_tensorboard": False, "use_matplotlib": False, "num_att_plot": 0, "num_workers": 0}


@pytest.fixture
def clips(two_word_corpus):
    return select_split(read_corpus(two_word_corpus, "word"), "valid")


def read_documented_config(encoder):
    blocks = read_yaml_blocks("docs/stock_recipes.md")
    return yaml.safe_load(next(block for block in blocks if f"encoder: {encoder}" in block))


def run_training_command(task, directory, config, *inputs):
    (directory / "train.yaml").write_text(yaml.safe_dump(config | QUIET))
    command = ["-m", f"espnet2.bin.{task}_train", "--config=train.yaml", "--output_dir=exp"]
    for split in ("train", "valid"):
        command.append(f"--{split}_shape_file=speech_shape")
        for item in (SPEECH_INPUT, *inputs):
            command.append(f"--{split}_data_path_and_name_and_type={item}")
    run_forked(*command, cwd=directory)


def run_inference_command(task, directory, options):
    options += f" --output_dir out --num_workers 0 --data_path_and_name_and_type {SPEECH_INPUT}"
    run_forked("-m", f"espnet2.bin.{task}_inference", *options.split(), cwd=directory)


def test_cls_commands_train_and_run_the_documented_config(clips, tmp_path):
    write_clips(tmp_path, clips, 16000)
    (tmp_path / "tokens").write_text("one\nsix\n<unk>\n")
    config = read_documented_config("tenet")
    config |= {"max_epoch": 1, "batch_type": "unsorted", "token_list": "tokens"}
    run_training_command("cls", tmp_path, config, "text,label,text")
    assert "encoder.tenet.stem.weight" in torch.load(tmp_path / "exp/1epoch.pth")

    options = "--classification_train_config exp/config.yaml"
    run_inference_command("cls", tmp_path, f"{options} --classification_model_file exp/1epoch.pth")
    [predictions] = (tmp_path / "out").rglob("text")
    assert len(predictions.read_text().splitlines()) == len(clips)


def test_asr_commands_train_resume_and_run_the_documented_config(clips, tmp_path):
    write_speech(tmp_path, clips[:8], 16000)
    write_column(tmp_path / "text", ["a b"] * 8)
    (tmp_path / "tokens").write_text("<blank>\n<space>\na\nb\n<unk>\n<sos/eos>\n")
    config = read_documented_config("tdnnf")
    config["encoder_conf"] |= {"hidden_size": 16, "bottleneck": 4, "dropout_steps": 8}
    config |= {"batch_type": "unsorted", "batch_size": 2, "accum_grad": 2, "init": "xavier_uniform"}
    config |= {"token_list": "tokens", "token_type": "char", "resume": True}
    for epoch in (1, 3):
        run_training_command("asr", tmp_path, config | {"max_epoch": epoch}, "text,text,text")
        weights = torch.load(tmp_path / f"exp/{epoch}epoch.pth")
        assert weights["encoder.tdnnf.layers.0.dropout.progress"] == 2 * epoch / 8

    options = "--asr_train_config exp/config.yaml --asr_model_file exp/3epoch.pth"
    run_inference_command("asr", tmp_path, f"{options} --ctc_weight 1 --beam_size 1")
    assert len((tmp_path / "out/1best_recog/text").read_text().splitlines()) == 8


def test_separation_commands_train_and_run_the_compiled_recipe(two_word_corpus, tmp_path):
    recipe = create_recipe(
        "separation/eend_ss_small --train_mixtures 6 --valid_mixtures 3 --test_mixtures 3 "
        "--mixture_seconds 1.5 --max_epoch 1 --steps_per_epoch 3 --blocks 1 --stacks 1",
        two_word_corpus,
        *("--output_folder", tmp_path / "run"),
    )
    mixtures = prepare_data(recipe, RunDirectory(recipe, {}))
    write_mixtures(tmp_path, select_mixtures(mixtures, "train"), 8000)
    sources = (f"spk{number}.scp,speech_ref{number},sound" for number in (1, 2, 3))
    config = yaml.safe_load(compile_config(recipe))
    run_training_command("enh_s2t", tmp_path, config, "espnet_rttm,text,rttm", *sources)

    options = "--train_config exp/config.yaml --model_file exp/1epoch.pth"
    run_inference_command("diar", tmp_path, f"{options} --enh_s2t_task true --fs 8000")
    assert len((tmp_path / "out/diarize.scp").read_text().splitlines()) == 6
