import argparse
import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
import yaml
from espnet2.bin.spk_inference import Speech2Embedding
from espnet2.tasks.spk import SpeakerTask
from helpers import (
    is_png,
    pad_batch,
    randomize_norms,
    read_results,
    read_yaml_blocks,
    train_recipe,
    write_audio,
    write_text,
)
from speechbrain.inference import SpeakerRecognition
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.data.utterance import Utterance

OPTIONS = (
    "--batch_size 16 --valid_trials 100 --n_mels 24 --embedding_size 32 --crop_seconds 0.4 "
    "--bf16 false"
)
SPEECHBRAIN = f"speaker/se_resnet_small {OPTIONS} --number_of_epochs 10"
ESPNET = (
    f"speaker/se_resnet_small_espnet {OPTIONS} --max_epoch 1 --steps_per_epoch 60 "
    "--use_matplotlib false"
)
TOLERANCE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Tone bursts at one frequency for each speaker, which a few seconds of training separate."""
    directory, rng = tmp_path_factory.mktemp("speaker") / "my voices, $1", np.random.default_rng(0)
    for speaker, take in itertools.product(range(18), range(8)):
        time = np.arange(rng.integers(2400, 6000)) / 8000
        envelope = np.sin(2 * np.pi * (rng.uniform(4, 7) * time + rng.random())).clip(min=0)
        tone = np.sin(2 * np.pi * (200 + 200 * speaker) * rng.uniform(0.99, 1.01) * time)
        samples = envelope * tone / 3 + rng.normal(0, 0.003, len(time))
        write_audio(directory / f"да {speaker:03}" / f"{take}.wav", samples)
    return directory


def read_scores(directory):
    return [line.split("\t") for line in (directory / "scores.txt").read_text().splitlines()]


def check_run(directory, corpus):
    """Return a scored trial's files and cosine, and a copy of the model."""
    results = read_results(directory)
    assert results["speakers"] == 3
    assert max(results[name]["eer"] for name in ("cosine", "as_norm")) < 0.2
    assert is_png(directory / "det.png")

    model = shutil.copytree(directory / "model", directory.with_name("copy"))
    assert ModelInfo.read(model).threshold == results["threshold"]
    assert not any(str(directory.parent) in path.read_text() for path in model.glob("*.yaml"))
    *names, _, cosine, _ = read_scores(directory)[0]
    return [corpus / name for name in names], float(cosine), model


def test_speechbrain_learns_and_speaker_recognition_gives_the_reported_score(
    corpus, tmp_path, capsys, monkeypatch
):
    directory = tmp_path / "out"
    assert train_recipe(SPEECHBRAIN, corpus, directory, saves_plots=True) == 0
    assert "minDCF" in capsys.readouterr().out
    paths, cosine, model = check_run(directory, corpus)

    verifier = SpeakerRecognition.from_hparams(str(model))
    assert verifier.verify_files(*map(str, paths))[0].item() == pytest.approx(cosine, abs=2e-3)
    assert verifier.hparams.threshold == pytest.approx(ModelInfo.read(model).threshold)
    waveform = torch.from_numpy(read_audio(paths[0], 16000))
    batched = verifier.encode_batch(*pad_batch([waveform, torch.randn(160_000)]))
    assert_close(batched[:1], verifier.encode_batch(waveform), **TOLERANCE)

    # The finished run is tested again, on a list that has one file in 1,000 trials.
    names = sorted({row[1] for row in read_scores(directory)})
    lines = (
        f"{row % len(names) % 2}\t{names[0]}\t{names[row % len(names)]}\n" for row in range(1000)
    )
    trials_file = write_text(tmp_path / "trials", "".join(lines))
    read_counts, read_samples = Counter(), Utterance.read_samples

    def count_and_read(utterance, sample_rate):
        read_counts[utterance.id] += 1
        return read_samples(utterance, sample_rate)

    monkeypatch.setattr(Utterance, "read_samples", count_and_read)
    assert train_recipe(SPEECHBRAIN, corpus, directory, "--trials_file", trials_file) == 0
    assert "on 1000 trials" in capsys.readouterr().out
    assert {read_counts[name] for name in names} == {1}


def test_speechbrains_debug_option_runs_to_the_end(corpus, tmp_path):
    assert (
        train_recipe(SPEECHBRAIN, corpus, tmp_path, "--debug", "--batch_size", 4, "--n_mels", 8)
        == 0
    )


def test_espnet_learns_and_speech2embedding_gives_the_reported_score(corpus, tmp_path):
    assert train_recipe(ESPNET, corpus, tmp_path / "out, 1", saves_plots=True) == 0
    paths, cosine, model = check_run(tmp_path / "out, 1", corpus)

    embed = Speech2Embedding(model / "config.yaml", model / "model.pth")
    first, second = (torch.from_numpy(read_audio(path, 16000)) for path in paths)
    score = torch.cosine_similarity(embed(first), embed(second)).item()
    assert score == pytest.approx(cosine, abs=1e-4)
    batch, _ = pad_batch([first, torch.randn(160_000)], 0.5)
    batched = embed.spk_model(batch, torch.tensor([len(first), 160_000]), extract_embd=True)
    assert_close(batched[:1], embed(first), **TOLERANCE)


def build_documented_model(**overrides):
    blocks = read_yaml_blocks("docs/stock_recipes.md")
    [text] = [block for block in blocks if "encoder: se_resnet" in block]
    config = vars(SpeakerTask.get_parser().parse_args([])) | yaml.safe_load(text) | overrides
    return SpeakerTask.build_model(argparse.Namespace(**config | {"spk_num": 3})).eval()


def test_the_documented_slots_together_equal_the_lobe():
    model, lobe = build_documented_model(), randomize_norms(lobes.SEResNetSmall()).eval()
    for module in (model.encoder.trunk, model.pooling, model.projector):
        module.load_state_dict({key: lobe.state_dict()[key] for key in module.state_dict()})
    waveforms = torch.randn(2, 8000)
    assert_close(model(waveforms, extract_embd=True), lobe(model.frontend.features(waveforms)))


def test_a_stock_pooling_is_refused_by_name():
    with pytest.raises(AttributeError, match="needs pooling: se_resnet"):
        build_documented_model(pooling="stats")(torch.randn(2, 8000), extract_embd=True)
