"""Reverberation and noise for a random subset of a batch, without a host read on a GPU."""

import random

import torch
from scipy.fft import next_fast_len
from speechbrain.augment.time_domain import AddNoise
from torch import Tensor, nn

from sb_espnet_ext.speechbrain.noise import AudioBank, NoiseBank, ResponseBank


class ItemAugmentation(nn.Module):
    """Applies ``augment_items`` to each item of a batch with ``probability``."""

    def __init__(self, bank: AudioBank, probability: float, requires_recordings: bool) -> None:
        super().__init__()
        if not 0 <= probability <= 1:
            raise ValueError(f"expected a probability from 0 to 1, found {probability}")
        self.bank, self.probability = bank, probability
        self.requires_recordings = requires_recordings

    def forward(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        """Augment ``[batch, samples]``, whose relative ``lengths`` do not change."""
        if self.probability == 0 or (self.requires_recordings and len(self.bank.samples) == 0):
            return waveforms
        if self.probability == 1:
            return self.augment_items(waveforms, lengths)
        # The count is drawn on the host, so that the shapes do not depend on the device's values.
        count = int(self.probability * len(waveforms) + random.random())
        if count == 0:
            return waveforms
        indices = torch.rand(len(waveforms), device=waveforms.device).topk(count).indices
        augmented = self.augment_items(waveforms[indices], lengths[indices])
        return waveforms.index_copy(0, indices, augmented)

    def augment_items(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        raise NotImplementedError


class Reverberation(ItemAugmentation):
    """Convolves each item with its own room impulse response, and keeps its timing and its RMS.

    SpeechBrain's ``AddReverb`` uses one response for a batch, wraps the tail around to the start,
    and synchronizes with the GPU.

    Arguments
    ---------
    bank : ResponseBank
        The responses. While it is empty, nothing is reverberated.
    probability : float
        The probability that an item is reverberated.
    """

    bank: ResponseBank

    def __init__(self, bank: ResponseBank, probability: float = 1.0) -> None:
        super().__init__(bank, probability, requires_recordings=True)

    def augment_items(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        responses, sample_count = self.bank(waveforms), waveforms.shape[1]
        size = next_fast_len(sample_count + responses.shape[1] - 1, real=True)
        spectra = torch.fft.rfft(waveforms, size) * torch.fft.rfft(responses, size)
        positions = torch.arange(sample_count, device=waveforms.device)
        is_valid = positions < (lengths * sample_count).round().unsqueeze(1)
        output = torch.fft.irfft(spectra, size)[:, :sample_count] * is_valid
        input_norms, output_norms = (x.norm(dim=1, keepdim=True) for x in (waveforms, output))
        return output * (input_norms / output_norms.clamp(min=1e-12))


class AdditiveNoise(ItemAugmentation):
    """SpeechBrain's ``AddNoise`` from a ``NoiseBank``, with a probability for each item.

    Arguments
    ---------
    bank : NoiseBank
        The noise.
    snr_low, snr_high : float
        The range of an item's signal-to-noise ratio, in dB.
    probability : float
        The probability that an item gets noise.
    white_noise : bool
        What an empty bank adds: white noise, or nothing.
    """

    def __init__(
        self,
        bank: NoiseBank,
        snr_low: float,
        snr_high: float,
        probability: float = 1.0,
        white_noise: bool = True,
    ) -> None:
        super().__init__(bank, probability, requires_recordings=not white_noise)
        self.add_noise = AddNoise(noise_funct=bank, snr_low=snr_low, snr_high=snr_high)

    def augment_items(self, waveforms: Tensor, lengths: Tensor) -> Tensor:
        return self.add_noise(waveforms, lengths)
