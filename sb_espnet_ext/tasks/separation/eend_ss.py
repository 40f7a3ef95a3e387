"""One pass of a trained EEND-SS, which returns the sources and their activity."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import median_filter
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.turns import FRAME_SECONDS, compute_frame_energies
from sb_espnet_ext.runtime.torch_network import create_autocast
from sb_espnet_ext.tasks.separation.speaker_tracing import SeparatedChunk

MIN_SECONDS = 0.5  # shorter audio is extended, for the diarizer's subsampling
INPUT_PEAK = 0.3  # the epsilon of the first normalization would dominate quiet input
MEDIAN_FILTER_FRAMES = 11  # over each speaker's activity


class EendSS:
    """Wraps ESPnet's enh_s2t model. Activity has one value for each ``frame_size`` samples."""

    def __init__(self, model: Any, sample_rate: int, device: torch.device, precision: str) -> None:
        create_autocast(device, precision)
        self.sample_rate, self.device, self.precision = sample_rate, device, precision
        self.frame_size = round(FRAME_SECONDS * sample_rate)
        model = model.to(device)
        self._enhancer, self._diarizer = model.enh_model, model.s2t_model
        self.normalizes_level = bool(getattr(self._enhancer.encoder, "normalize_level", False))
        self.max_speakers: int = self._enhancer.mask_module.max_num_spk

    @torch.no_grad()
    def __call__(self, samples: Samples, min_speakers: int = 0) -> SeparatedChunk:
        """Separate at least one frame of samples into at least ``min_speakers`` sources."""
        padded = np.pad(samples, (0, max(0, round(MIN_SECONDS * self.sample_rate) - len(samples))))
        padded *= INPUT_PEAK / np.abs(padded).max()
        waveform = torch.from_numpy(padded).to(self.device)[None]
        length = torch.tensor([waveform.shape[1]], device=self.device)
        # One pass of the separator serves both tasks; ESPnet's inference makes two.
        encoded, frame_counts = self._enhancer.encoder(waveform, length)
        with create_autocast(self.device, self.precision):  # these two are most of the time
            bottleneck = self._enhancer.separator(encoded, frame_counts)[0].float()
            embeddings, counts = self._diarizer.encode(waveform, length, bottleneck, frame_counts)
        logits = self._compute_activity_logits(embeddings.float(), counts, min_speakers)
        activity = self._decode_activity(logits, len(samples) // self.frame_size, min_speakers)
        if len(activity) == 0:
            return SeparatedChunk(np.zeros((0, len(samples)), np.float32), activity)
        masked, *_ = self._enhancer.mask_module(encoded, frame_counts, bottleneck, len(activity))
        decoded = torch.cat([self._enhancer.decoder(source, length)[0] for source in masked])
        sources = decoded[:, : len(samples)].cpu().numpy()

        # The loss determines neither a source's scale nor which row of activity belongs to it.
        sources *= np.linalg.lstsq(sources.T, samples, rcond=None)[0][:, None]
        levels = np.sqrt(compute_frame_energies(sources, self.frame_size))
        centered = activity - activity.mean(axis=1, keepdims=True)
        _, order = linear_sum_assignment(centered @ levels.T, maximize=True)
        return SeparatedChunk(sources[order], activity)

    def _compute_activity_logits(
        self, embeddings: Tensor, frame_counts: Tensor, min_speakers: int
    ) -> Samples:
        """Return a row for each speaker that the attractor finds, up to ``max_speakers``."""
        queries = embeddings.new_zeros(1, self.max_speakers, embeddings.shape[2])
        attractors, existence_logits = self._diarizer.attractor(embeddings, frame_counts, queries)
        speaker_count = max(min_speakers, int((existence_logits.flatten() >= 0).cumprod(0).sum()))
        return (attractors[0, :speaker_count] @ embeddings[0].T).cpu().numpy()

    def _decode_activity(
        self, logits: Samples, frame_count: int, min_speakers: int
    ) -> NDArray[np.bool_]:
        """Return ``[speakers, frames]``. Inactive speakers beyond ``min_speakers`` are dropped."""
        aggregator = self._diarizer.label_aggregator
        input_centers = np.arange(logits.shape[1]) * aggregator.hop_length
        input_centers += 0 if aggregator.center else aggregator.win_length // 2
        output_centers = (np.arange(frame_count) + 0.5) * self.frame_size
        rows = [
            median_filter(np.interp(output_centers, input_centers, row), MEDIAN_FILTER_FRAMES) > 0
            for row in logits
        ]
        rows.sort(key=np.any, reverse=True)
        speaker_count = max(min_speakers, sum(bool(row.any()) for row in rows))
        return np.array(rows[:speaker_count], np.bool_).reshape(-1, frame_count)
