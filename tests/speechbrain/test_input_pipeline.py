"""Augmentation, the audio cache, loader workers and the deferred read of the loss."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import speechbrain as sb
import torch
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.freq_domain import SpectrogramDrop
from speechbrain.augment.time_domain import AddNoise, SpeedPerturb
from speechbrain.dataio.batch import PaddedBatch
from torch.testing import assert_close

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.speechbrain.augmentation import AugmentationChain, SpectrogramMask
from sb_espnet_ext.speechbrain.datasets import AudioCache
from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain
from sb_espnet_ext.tasks.kws.clips.data import read_keyword_data
from sb_espnet_ext.tasks.kws.streams.brain import SpottingBrain
from sb_espnet_ext.tasks.kws.streams.data import read_stream_sources
from sb_espnet_ext.training import workers


def test_the_chain_equals_speechbrains_augmenter():
    def add_offset(waveforms):
        return torch.linspace(-1, 1, waveforms.shape[1]).repeat(len(waveforms), 1)

    augmentations = [SpeedPerturb(16000, [90]), AddNoise(noise_funct=add_offset, snr_high=0)]
    batch = torch.randn(3, 4000), torch.tensor([1, 0.5, 0.8])
    expected = Augmenter(min_augmentations=2, augmentations=augmentations)(*batch)
    assert_close(AugmentationChain(augmentations)(*batch), expected)
    assert AugmentationChain(augmentations, augment_prob=0)(*batch)[0] is batch[0]


@pytest.mark.parametrize("dim", [1, 2])
def test_masks_have_the_distribution_of_spectrogram_drop(dim):
    stock = SpectrogramDrop(0, 8, drop_count_low=2, drop_count_high=2, dim=dim)
    expected = stock(torch.ones(20_000, 15, 10)).mean(0)
    actual = SpectrogramMask(dim, 2, 8)(torch.ones(20_000, 15, 10)).mean(0)
    assert_close(actual, expected, atol=0.02, rtol=0)
    assert SpectrogramMask(dim, 2, 0)(torch.ones(2, 15, 10)).all()


def test_the_cache_is_lossless_and_bounded(tmp_path):
    utterances = []
    for name, subtype in {"a": "PCM_16", "b": "FLOAT", "c": "PCM_16"}.items():
        path = tmp_path / f"{name}.wav"
        soundfile.write(path, np.linspace(-1, 1, 1000), 1000, subtype)
        utterances.append(Utterance(name, path, 1.0, "train"))
    cache = AudioCache(utterances, 1000, gigabytes=5e-6)
    assert {key: array.nbytes for key, array in cache.arrays.items()} == {"a": 2000, "b": 4000}
    for utterance in utterances:
        actual, expected = cache.read_samples(utterance), utterance.read_samples(1000)
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("device", "core_count", "rank_count", "expected"),
    [
        ("cuda", 16, 1, 12),
        ("cuda:1", 16, 2, 6),
        ("cuda", 2, 1, 1),
        ("cpu", 2, 1, 0),
        ("cpu", 9, 1, 4),
    ],
)
def test_workers_follow_the_machine(device, core_count, rank_count, expected, monkeypatch):
    monkeypatch.setattr(workers.os, "sched_getaffinity", lambda _: range(core_count))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(rank_count))
    assert workers.count_loader_workers(device) == expected


def create_brain(brain_class, name, read_data, directory, device="cpu", **overrides):
    options = {"data_folder": [str(CORPUS)], "output_folder": [str(directory)]}
    recipe = Recipe(name, options | {"keywords": ["one,two"]})
    data = read_data(recipe)
    hparams = recipe.apply_overrides(classes=len(data.labels), **overrides).load_values()
    return brain_class(hparams, {"device": device}, data)


@pytest.fixture(scope="module")
def keyword_brain(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    return create_brain(KeywordBrain, "kws/tenet6_narrow", read_keyword_data, directory)


def test_an_epoch_is_the_same_with_any_workers_and_after_a_resume(keyword_brain):
    dataset = keyword_brain.create_dataset("train")

    def read_epochs(worker_count, epochs):
        options = {"batch_size": 200, "shuffle": True, "num_workers": worker_count}
        options["persistent_workers"] = worker_count > 0
        sb.utils.seed_everything(1)  # as a recipe does; it sets the sampler's seed
        loader = keyword_brain.make_dataloader(dataset, sb.Stage.TRAIN, **options)
        for epoch in epochs:
            keyword_brain.on_stage_start(sb.Stage.TRAIN, epoch)
            keyword_brain.train_sampler.set_epoch(epoch)
            with workers.fork_loader_workers():
                waveforms = [batch.wav.data for batch in loader]
        return waveforms, random.random(), torch.rand(1)  # what augmentation would draw next

    expected = read_epochs(0, [2])
    assert_close(read_epochs(2, [1, 2]), expected, atol=0, rtol=0)
    assert not torch.equal(read_epochs(0, [1])[0][0], expected[0][0])


def test_mixed_precision_does_not_change_the_features(keyword_brain, monkeypatch):
    monkeypatch.setattr(
        keyword_brain.hparams, "wav_augment", AugmentationChain([SpeedPerturb(16000, [90])])
    )
    batch = PaddedBatch([{"wav": torch.randn(16000)}])

    def compute_features(use_bf16):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
            return keyword_brain.compute_features(batch, sb.Stage.TRAIN)[0]

    assert_close(compute_features(True), compute_features(False), atol=0, rtol=0)


def test_deferred_losses_give_the_exact_mean_and_still_stop_divergence(keyword_brain, monkeypatch):
    def average_losses(losses):
        mean, keyword_brain.nonfinite_count = 0.0, 0
        for keyword_brain.step, loss in enumerate(losses, 1):
            mean = keyword_brain.update_average(loss, mean)
        keyword_brain.on_stage_end(sb.Stage.TRAIN, mean, 1)
        return keyword_brain.train_metrics["loss"]

    monkeypatch.setattr(keyword_brain, "is_on_cuda", True)
    keyword_brain.modules.train()
    keyword_brain.on_stage_start(sb.Stage.TRAIN, 1)
    losses = torch.rand(123)
    assert average_losses(losses) == pytest.approx(float(losses.mean()))
    with pytest.raises(ValueError, match="not finite"):
        average_losses(torch.tensor([1.0] + [torch.nan] * 5))


@pytest.fixture(scope="module")
def spotting_brain(tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    overrides = {"stream_seconds": 4, "label_smoothing": 0, "memory_hours": 0}
    return create_brain(
        SpottingBrain, "kws/tenet12_stream", read_stream_sources, directory, **overrides
    )


def compute_spotting_loss(brain, predictions, words):
    batch = SimpleNamespace(words=SimpleNamespace(data=words))
    return brain.compute_objectives(predictions, batch, sb.Stage.TRAIN)


def test_the_spotting_loss_averages_each_keywords_best_frames(spotting_brain, monkeypatch):
    monkeypatch.setattr(spotting_brain.hparams, "false_alarm_weight", 0)
    predictions = torch.randn(2, 50, 3).log_softmax(2).requires_grad_()  # frames of 0.08 s
    words = torch.tensor([[[1, 0.5, 1.0], [2, 2.5, 2.9]], [[2, 0.1, 0.3], [0, 0, 0]]])
    windows = predictions[0, 7:17, 1], predictions[0, 32:41, 2], predictions[1, 2:9, 2]
    words[0, 0, 2] -= 0.01  # off the boundary of a frame
    expected = -torch.cat([window.topk(3).values for window in windows]).mean()
    assert_close(compute_spotting_loss(spotting_brain, predictions, words), expected)

    without_keywords = compute_spotting_loss(spotting_brain, predictions, torch.zeros(2, 1, 3))
    assert without_keywords == 0
    assert not torch.autograd.grad(without_keywords, predictions)[0].any()


def test_augmentation_and_the_spotting_loss_read_no_value(spotting_brain, monkeypatch):
    """Reading a value raises on the meta device."""
    batch = PaddedBatch([spotting_brain.create_dataset("train")[index] for index in range(2)])
    hparams = spotting_brain.hparams
    monkeypatch.setattr(spotting_brain, "device", "meta")
    for augmentation in hparams.wav_augment.augmentations.values():
        monkeypatch.setattr(augmentation, "device", "meta", raising=False)
    waveforms, lengths = hparams.wav_augment(*batch.to("meta").wav)
    features, _ = hparams.feature_augment(waveforms.new_empty(2, 50, 3), lengths)
    assert compute_spotting_loss(spotting_brain, features, batch.words.data).is_meta
