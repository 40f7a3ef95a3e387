"""Recorded noise and room impulse responses in memory, for augmentation on any device."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sb_espnet_ext.data.corpora.augmentation import RESPONSE_SECONDS, read_room_response
from sb_espnet_ext.data.utterance import Utterance

MAX_SECONDS = 1800  # in one bank: 115 MB at 16 kHz
SEGMENT_SECONDS = 20  # at most, of one recording in a bank that cannot hold all the noise


class AudioBank:
    """Holds recordings in ``samples``: all of them, or a random subset that ``redraw`` replaces."""

    def __init__(self) -> None:
        self.samples = torch.empty(0)
        self._candidates: list[Utterance] = []
        self._capacity = self._sample_rate = 0
        self._seed: int | None = None

    def _set_candidates(self, candidates: list[Utterance], capacity: int, sample_rate: int) -> None:
        self._candidates, self._capacity, self._sample_rate = candidates, capacity, sample_rate
        self._seed = 0
        if candidates:
            self.samples = self._read_subset()

    def redraw(self, seed: int) -> None:
        """Hold the subset that ``seed`` selects. A bank that holds everything does not change."""
        if seed != self._seed and len(self._candidates) > self._capacity:
            self._seed = seed
            self.samples = self._read_subset()

    def _read_subset(self) -> Tensor:
        subset = self._candidates
        if len(subset) > self._capacity:
            subset = random.Random(self._seed).sample(subset, self._capacity)
        return self._read_recordings(subset)

    def _read_recordings(self, recordings: Sequence[Utterance]) -> Tensor:
        raise NotImplementedError

    def _move_samples(self, device: torch.device) -> Tensor:
        self.samples = self.samples.to(device, non_blocking=True)
        return self.samples


class NoiseBank(AudioBank):
    """A ``noise_funct`` that crops recordings in memory, or returns white noise without any.

    ``AddNoise``'s own loader reads an entire recording for each clip, which takes longer than a
    TENet's training step.
    """

    def fill(self, recordings: Sequence[Utterance], sample_rate: int) -> None:
        """Read ``recordings``; beyond ``MAX_SECONDS`` in total, random segments of them."""
        segments, total_seconds = list(recordings), sum(item.seconds for item in recordings)
        capacity = len(segments)
        if total_seconds > MAX_SECONDS:
            segments = [segment for item in recordings for segment in _split_recording(item)]
            capacity = math.ceil(len(segments) * MAX_SECONDS / total_seconds)
        self._set_candidates(segments, capacity, sample_rate)

    def _read_recordings(self, recordings: Sequence[Utterance]) -> Tensor:
        arrays = [recording.read_samples(self._sample_rate) for recording in recordings]
        return torch.from_numpy(np.concatenate(arrays))

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return noise of the shape of ``waveforms``, ``[batch, samples]``."""
        if len(self.samples) == 0:
            return torch.randn_like(waveforms)
        batch_size, length = waveforms.shape
        noise = self._move_samples(waveforms.device)
        if len(noise) < length:
            noise = noise.repeat(length // len(noise) + 1)
        starts = torch.randint(len(noise) - length + 1, (batch_size,), device=noise.device)
        return noise.unfold(0, length, 1)[starts]


class ResponseBank(AudioBank):
    """Room impulse responses that start at their direct path."""

    def fill(self, responses: Sequence[Utterance], sample_rate: int) -> None:
        """Read ``responses``; beyond ``MAX_SECONDS`` in total, a random subset."""
        self._set_candidates(list(responses), int(MAX_SECONDS / RESPONSE_SECONDS), sample_rate)

    def _read_recordings(self, recordings: Sequence[Utterance]) -> Tensor:
        arrays = (read_room_response(response, self._sample_rate) for response in recordings)
        return pad_sequence(list(map(torch.from_numpy, arrays)), batch_first=True)

    def __call__(self, waveforms: Tensor) -> Tensor:
        """Return a random response for each item of ``[batch, samples]``, at most as long."""
        responses = self._move_samples(waveforms.device)
        indices = torch.randint(len(responses), (len(waveforms),), device=responses.device)
        return responses[indices, : waveforms.shape[1]]


def _split_recording(recording: Utterance) -> list[Utterance]:
    count = math.ceil(recording.seconds / SEGMENT_SECONDS)
    seconds = recording.seconds / count
    return [
        replace(recording, start=recording.start + index * seconds, seconds=seconds)
        for index in range(count)
    ]
