import re

import jiwer
import pytest
import torch
from espnet2.bin.asr_inference import Speech2Text
from espnet2.torch_utils.initialize import initialize
from helpers import (
    create_fsdd_corpus,
    pad_batch,
    read_last_checkpoint,
    read_results,
    train_recipe,
    write_audio,
)
from speechbrain.inference import EncoderASR
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.speech_activity import find_sound
from sb_espnet_ext.data.utterance import iter_samples, select_split
from sb_espnet_ext.espnet import TDNNFEncoder
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.tasks.asr.brain import CTCBrain

OPTIONS = (
    "--sample_rate 8000 --n_mels 24 --batch_seconds 12 --lr 0.01 --bf16 false --hidden_size 64 "
    "--bottleneck 16 --output_size 32 --time_strides [3,3,3] --train_strings 200 "
    "--valid_strings 10 --test_strings 12"
)
SPEECHBRAIN = f"asr/tdnnf_small {OPTIONS} --noprogressbar"
ESPNET = f"asr/tdnnf_small_espnet {OPTIONS} --use_matplotlib false"
DROPOUT_PROGRESS = "encoder.layers.0.dropout.progress"


@pytest.fixture(scope="module")
def fsdd(tmp_path_factory):
    return create_fsdd_corpus(tmp_path_factory.mktemp("asr") / "my digits, $1")


def check_run(directory):
    """Return the test utterances, the reported transcripts, and the model after a move."""
    utterances = select_split(read_corpus(directory / "prepared/digit_strings", "speaker"), "test")
    hypotheses = re.findall("HYP: (.*)", (directory / "transcripts.txt").read_text())
    references = [utterance.text for utterance in utterances]
    assert read_results(directory)["cer"] == jiwer.cer(references, hypotheses) < 0.25
    assert "constraint error" in (directory / "log.txt").read_text()
    return utterances, hypotheses, (directory / "model").rename(directory.with_name("moved"))


def test_speechbrain_learns_and_encoder_asr_gives_the_reported_text(fsdd, tmp_path, capsys):
    assert (
        train_recipe(SPEECHBRAIN, fsdd, tmp_path / "out", "--number_of_epochs", 8, saves_plots=True)
        == 0
    )
    assert re.match(r"Test WER: [\d.]+% \(95% CI .+\), CER", capsys.readouterr().out)
    utterances, hypotheses, model = check_run(tmp_path / "out")

    recognizer = EncoderASR.from_hparams(str(model))
    # EncoderASR removes no silence.
    sounds = [audio[find_sound(audio, 8000)] for audio in iter_samples(utterances, 8000)]
    paths = [write_audio(tmp_path / f"{i}.wav", sound, 8000) for i, sound in enumerate(sounds)]
    texts = [recognizer.transcribe_file(str(path)) for path in paths]
    assert [" ".join(text.split()) for text in texts] == hypotheses
    waveforms = list(map(torch.from_numpy, sounds))
    assert recognizer.transcribe_batch(*pad_batch(waveforms, 0.3))[0] == texts
    assert max(lobes.constraint_errors(recognizer.mods).values()) < 0.2


def test_espnet_learns_and_speech2text_gives_the_reported_text(fsdd, tmp_path):
    steps = "--max_epoch", 2, "--steps_per_epoch", 200
    assert train_recipe(ESPNET, fsdd, tmp_path / "out", *steps) == 0
    utterances, hypotheses, model = check_run(tmp_path / "out")
    assert str(tmp_path) not in (model / "config.yaml").read_text()

    recognizer = Speech2Text(model / "config.yaml", model / "model.pth", ctc_weight=1, beam_size=2)
    texts = [recognizer(utterance.read_samples(8000))[0][0] for utterance in utterances]
    assert jiwer.cer(hypotheses, texts) < 0.1  # beam search against greedy decoding
    assert max(lobes.constraint_errors(recognizer.asr_model).values()) < 0.2


def test_speechbrain_resumes_the_schedules_exactly(fsdd, tmp_path, monkeypatch):
    recipe = (
        f"{SPEECHBRAIN} --train_strings 40 --valid_strings 2 --test_strings 2 --time_strides [3] "
        "--number_of_epochs 3 --grad_accumulation_factor 2 --bf16 true"
    )
    baseline, resumed = tmp_path / "baseline", tmp_path / "resumed"

    def interrupt_batch(brain, batch, should_step):
        if (brain.hparams.epoch_counter.current, brain.step) == (2, 3):
            raise KeyboardInterrupt

    assert train_recipe(recipe, fsdd, baseline) == 0
    with monkeypatch.context() as patch:
        patch.setattr(CTCBrain, "on_fit_batch_start", interrupt_batch)
        assert train_recipe(recipe, fsdd, resumed) == 130
    assert read_last_checkpoint(resumed)[DROPOUT_PROGRESS] == pytest.approx(1 / 3)

    assert train_recipe(recipe, fsdd, resumed) == 0
    assert_close(read_last_checkpoint(resumed), read_last_checkpoint(baseline), atol=0, rtol=0)
    assert read_last_checkpoint(baseline)[DROPOUT_PROGRESS] == 1


@pytest.mark.parametrize(
    "recipe",
    [f"{SPEECHBRAIN} --number_of_epochs 1", f"{ESPNET} --max_epoch 1 --steps_per_epoch 4"],
    ids=["speechbrain", "espnet"],
)
def test_kaldi_segments_with_unusual_empty_and_unseen_text(fsdd, tmp_path, recipe):
    texts = {"train": ["яд <'$", "", "no 7", "[a]"], "dev": ["no", ""], "test": ["Ω no", ""]}
    for take, (split, lines) in enumerate(texts.items()):
        directory, keys = tmp_path / "data" / split, [f"{split}{row}" for row in range(len(lines))]
        write_lines(directory / "wav.scp", [f"all {fsdd}/6_voice_{take}.ogg"])
        write_lines(directory / "segments", (f"{key} all 0.01 -1" for key in keys))
        write_lines(directory / "text", map(" ".join, zip(keys, lines, strict=True)))
    assert train_recipe(recipe, tmp_path / "data", tmp_path / "out") == 0
    assert "".join(ModelInfo.read(tmp_path / "out/model").labels[1:13]) == " $'7<[]anoдя"
    assert "REF: Ω no" in (tmp_path / "out/transcripts.txt").read_text("utf-8")


def test_espnets_encoder_keeps_its_initialization_and_uses_bf16_only_in_training():
    encoder = TDNNFEncoder(8, bf16=True, hidden_size=256, time_strides=[1], subsampling=3)
    initialize(encoder, "kaiming_normal")
    assert encoder.tdnnf.layers[0].factors[0].weight.var().item() == pytest.approx(1 / 512, 0.05)

    features, counts = torch.randn(2, 10, 8), torch.tensor([10, 6])
    frames, lengths, _ = encoder(features, counts)
    assert (frames.dtype, lengths.tolist()) == (torch.float32, [4, 2])
    assert torch.equal(frames, frames.bfloat16().float())
    assert torch.equal(encoder.eval()(features, counts)[0], encoder.tdnnf(features, counts / 10))
    with pytest.raises(ValueError, match="true, false or auto, found 'on'"):
        TDNNFEncoder(8, bf16="on")
