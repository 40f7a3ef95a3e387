"""The toolkits' mel front ends in one module, which exports and ignores padding."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.lobes.features import LogMel
from sb_espnet_ext.nnet.padding import Padding, find_padding, repeat_edges, zero_padding
from sb_espnet_ext.nnet.pooling import average_over_time
from sb_espnet_ext.nnet.precision import disable_autocast

WINDOWS = ("bartlett", "blackman", "hamming", "hann", "kaiser")


def compress_filters(filters: Tensor) -> list[list[float]]:
    """Return each band of ``[bins, bands]`` as its first nonzero bin and the weights from there."""
    bands = []
    for weights in filters.T:
        bins = weights.nonzero().flatten().tolist() or [0]
        bands.append([bins[0], *weights[bins[0] : bins[-1] + 1].tolist()])
    return bands


class StockFrontEnd(nn.Module):
    """Log-mel energies of centered frames. ``arguments`` has the constructor's, as JSON values.

    Arguments
    ---------
    sample_rate : int
        The sample rate in Hz.
    filters : sequence
        The mel filters, as ``compress_filters`` returns them.
    n_fft, win_length, hop_length : int
        The length of the FFT and of the window, and the step between frames, in samples.
    window : str
        One of ``WINDOWS``.
    reflect : bool
        Whether the audio is extended at both ends by reflection, instead of with zeros.
    preemphasis : float
        The weight with which the previous sample is subtracted.
    log_scale, log_floor, log_offset : float
        A feature is ``log_scale * log(max(energy, log_floor) + log_offset)``.
    top_db : float, optional
        Features are clipped at this distance below the item's maximum.
    n_mfcc : int, optional
        The number of coefficients of an orthonormal cosine transform.
    deltas : bool
        Whether to append the first and second derivatives.
    context : sequence of int
        The number of frames before and after that are stacked.
    subtract_mean : bool
        Whether to subtract, finally, each bin's mean over the item.
    """

    window: Tensor
    filters: Tensor
    cosines: Tensor | None

    def __init__(
        self,
        sample_rate: int,
        filters: Sequence[Sequence[float]],
        *,
        n_fft: int,
        win_length: int,
        hop_length: int,
        window: str,
        reflect: bool = False,
        preemphasis: float = 0.0,
        log_scale: float = 1.0,
        log_floor: float = 0.0,
        log_offset: float = 0.0,
        top_db: float | None = None,
        n_mfcc: int | None = None,
        deltas: bool = False,
        context: Sequence[int] = (0, 0),
        subtract_mean: bool = False,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__()
        if window not in WINDOWS or not 0 < win_length <= n_fft or hop_length < 1:
            raise ValueError(
                f"expected a window in {WINDOWS} of at most n_fft={n_fft} samples and a positive "
                f"hop, found {window!r}, win_length={win_length} and hop_length={hop_length}"
            )
        self.arguments: dict[str, Any] = arguments | {"context": list(context)}
        self.sample_rate, self.hop_samples = sample_rate, hop_length
        self.window_samples = self.min_samples = n_fft
        self.reflect, self.preemphasis = reflect, preemphasis
        self.log_scale, self.log_floor, self.log_offset = log_scale, log_floor, log_offset
        self.top_db, self.deltas, self.context = top_db, deltas, tuple(context)
        self.subtract_mean, self.normalize_level = subtract_mean, False
        self.output_size = (n_mfcc or len(filters)) * (3 if deltas else 1) * (sum(context) + 1)

        margin, weights = n_fft - win_length, getattr(torch, f"{window}_window")(win_length)
        matrix = torch.zeros(n_fft // 2 + 1, len(filters))
        for band, (start, *values) in enumerate(filters):
            matrix[int(start) : int(start) + len(values), band] = torch.tensor(values)
        cosines = None
        if n_mfcc:
            angles = torch.arange(0.5, len(filters), dtype=torch.float64) * math.pi / len(filters)
            cosines = F.normalize(angles.outer(torch.arange(n_mfcc)).cos(), dim=0).float()
        self.register_buffer("window", F.pad(weights, (margin // 2, -(-margin // 2))), False)
        self.register_buffer("filters", matrix, persistent=False)
        self.register_buffer("cosines", cosines, persistent=False)

    def forward(self, wav: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return ``[batch, frames, output_size]`` for ``wav`` and its relative ``lengths``."""
        sample_padding, padding = find_padding(wav, lengths), None
        with disable_autocast(wav.device):
            frames = self._extend_audio(wav.float(), sample_padding).unfold(
                1, self.window_samples, self.hop_samples
            )
            spectra = torch.fft.rfft(frames * self.window)
            energies = (spectra.real.square() + spectra.imag.square()) @ self.filters
            if sample_padding is not None:
                counts = self.frame_counts(sample_padding.counts)
                padding = Padding.from_counts(counts, energies.shape[1])
            return self.transform_energies(energies, padding)

    def _extend_audio(self, wav: Tensor, padding: Padding | None) -> Tensor:
        """Apply the pre-emphasis, and add half of ``n_fft`` at both ends of each item."""
        wav = zero_padding(wav.unsqueeze(2), padding).squeeze(2)
        wav = F.pad(wav, (0, max(0, self.min_samples - wav.shape[1])))
        margin, length = self.window_samples // 2, wav.shape[1]
        counts = torch.full((len(wav),), length, device=wav.device)
        if padding is not None:
            counts = padding.counts.clamp(min=self.min_samples)
        if self.preemphasis:
            wav = wav - self.preemphasis * F.pad(wav, (1, 0), "reflect")[:, :-1]
            wav = wav * (torch.arange(length, device=wav.device) < counts.unsqueeze(1))
        if padding is None or not self.reflect:
            return F.pad(wav, (margin, margin), "reflect" if self.reflect else "constant")
        positions = torch.arange(-margin, length + margin, device=wav.device).abs()
        last = counts.unsqueeze(1) - 1
        return wav.gather(1, (last - (last - positions).abs()).clamp(min=0))

    def transform_energies(self, energies: Tensor, padding: Padding | None = None) -> Tensor:
        """Return the features for mel energies, ``[batch, frames, bands]``."""
        energies = zero_padding(energies, padding).clamp(min=self.log_floor)
        x = self.log_scale * (energies + self.log_offset).log()
        if self.top_db is not None:
            x = torch.maximum(x, x.amax((1, 2), keepdim=True) - self.top_db)
        if self.cosines is not None:
            x = x @ self.cosines
        if self.deltas:
            slopes = _compute_deltas(x, padding)
            x = torch.cat([x, slopes, _compute_deltas(slopes, padding)], 2)
        if any(self.context):
            padded = F.pad(zero_padding(x, padding), (0, 0, *self.context))
            shifted = [padded.narrow(1, i, x.shape[1]) for i in range(sum(self.context) + 1)]
            x = torch.stack(shifted, 3).flatten(2)
        if self.subtract_mean:
            x = x - average_over_time(x, padding)
        return zero_padding(x, padding)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        """Return the number of frames for each of ``sample_counts``."""
        samples = sample_counts.clamp(min=self.min_samples) - self.window_samples % 2
        return samples // self.hop_samples + 1

    with_lengths: Any = LogMel.with_lengths


def _compute_deltas(x: Tensor, padding: Padding | None) -> Tensor:
    """Return the slope of a regression over five frames."""
    y = repeat_edges(x, padding, 2, 2)[0]
    return (y[:, 3:-1] - y[:, 1:-3] + 2 * (y[:, 4:] - y[:, :-4])) / 10
