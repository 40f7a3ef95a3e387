"""Reverberation and noise, against SpeechBrain's functions and direct convolution."""

import numpy as np
import pytest
import torch
from helpers import write_audio
from speechbrain.augment.augmenter import Augmenter
from speechbrain.augment.time_domain import AddNoise
from speechbrain.processing.signal_processing import reverberate
from torch.testing import assert_close

from sb_espnet_ext.data.corpora.augmentation import list_recordings, list_room_responses
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.speechbrain import noise
from sb_espnet_ext.speechbrain.environment import AdditiveNoise, Reverberation
from sb_espnet_ext.speechbrain.noise import NoiseBank, ResponseBank

RATE = 8000


def create_response_bank(directory, responses):
    for index, response in enumerate(responses):
        write_audio(directory / f"{index}.wav", response, RATE, subtype="FLOAT")
    bank = ResponseBank()
    bank.fill(list_room_responses(directory), RATE)
    return bank


def create_echo(delay, direct_index=50):
    response = np.zeros(400, np.float32)
    response[[direct_index, direct_index + delay]] = 0.5, 0.25
    return response


def test_reverberation_equals_speechbrains_up_to_the_level(tmp_path):
    response = np.random.default_rng(0).uniform(-0.2, 0.2, 300).astype(np.float32)
    response[:41] = [0] * 40 + [0.9]
    waveforms = torch.randn(2, 2000)
    waveforms[:, -300:] = 0  # SpeechBrain wraps the tail around
    expected = reverberate(waveforms, torch.from_numpy(response))
    expected *= waveforms.norm(dim=1, keepdim=True) / expected.norm(dim=1, keepdim=True)
    actual = Reverberation(create_response_bank(tmp_path, [response]))(waveforms, torch.ones(2))
    assert_close(actual, expected, atol=1e-4, rtol=0)


def test_each_item_has_its_own_response_and_keeps_its_timing_and_padding(tmp_path):
    bank = create_response_bank(tmp_path, [create_echo(10), create_echo(20, 0), create_echo(300)])
    impulses = torch.zeros(60, 1000)
    impulses[:, 400] = 1
    output = Reverberation(bank)(impulses, torch.full((60,), 0.5))
    patterns = {tuple((row.abs() > 1e-4).nonzero().flatten().tolist()) for row in output}
    assert patterns == {(400, 410), (400, 420), (400,)}  # the third echo is in the padding
    assert not Reverberation(bank)(torch.zeros(1, 100), torch.ones(1)).any()


@pytest.mark.parametrize("batch_size", [1, 7])
def test_each_item_is_augmented_with_the_probability(batch_size):
    augmentation, waveforms = AdditiveNoise(NoiseBank(), 0, 0, 0.3), torch.ones(batch_size, 8)
    outputs = torch.stack([augmentation(waveforms, torch.ones(batch_size)) for _ in range(1000)])
    shares = (outputs != 1).any(2).float().mean(0)
    assert_close(shares, torch.full((batch_size,), 0.3), atol=0.07, rtol=0)
    with pytest.raises(ValueError, match="probability from 0 to 1, found 30"):
        AdditiveNoise(NoiseBank(), 0, 0, 30)


def test_noise_for_every_item_is_speechbrains_add_noise():
    batch = torch.randn(3, 500), torch.tensor([1, 0.5, 0.8])
    torch.manual_seed(1)
    expected = AddNoise(snr_low=0, snr_high=15)(*batch)
    torch.manual_seed(1)
    assert torch.equal(AdditiveNoise(NoiseBank(), 0, 15)(*batch), expected)
    assert Augmenter(augmentations=[AdditiveNoise(NoiseBank(), 0, 15)])(*batch)[0].shape == (3, 500)
    assert AdditiveNoise(NoiseBank(), 0, 15, white_noise=False)(*batch) is batch[0]
    assert Reverberation(ResponseBank())(*batch) is batch[0]


def test_no_value_is_read_on_the_host(tmp_path):
    """Reading a value raises on the meta device."""
    batch = torch.empty(8, 500, device="meta"), torch.empty(8, device="meta")
    assert Reverberation(create_response_bank(tmp_path, [create_echo(9)]), 0.5)(*batch).is_meta
    assert AdditiveNoise(NoiseBank(), 0, 15, 0.5)(*batch).is_meta


def test_noise_beyond_the_banks_size_is_drawn_from_all_of_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr(noise, "MAX_SECONDS", 3)
    monkeypatch.setattr(noise, "SEGMENT_SECONDS", 1)
    seconds = np.repeat(np.arange(12), RATE)  # each sample's value identifies its second
    paths = [
        write_audio(tmp_path / f"{index}.wav", part / 16, RATE)
        for index, part in enumerate(np.split(seconds, [10 * RATE]))
    ]
    bank, subsets = NoiseBank(), []
    bank.fill(list_recordings(paths), RATE)
    for seed in [*range(30), 5]:
        bank.redraw(seed)
        assert len(bank.samples) == 3 * RATE
        subsets.append(set((bank(torch.empty(50, 100)) * 16).round().flatten().tolist()))
    assert set().union(*subsets) == set(range(12))
    assert subsets[-1] == subsets[5]


@pytest.mark.parametrize(
    ("responses", "message"),
    [
        ([], "contains no audio files"),
        ([np.zeros(100)], "0.wav: is silent"),
        ([create_echo(5), np.full(21 * RATE, 0.1)], "1.wav: lasts 21 s"),
    ],
)
def test_invalid_responses_are_refused(tmp_path, responses, message):
    with pytest.raises(InputError, match=message):
        create_response_bank(tmp_path, responses)
