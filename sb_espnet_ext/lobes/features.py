"""The front end: log-mel energies and MFCCs.

A frame depends on its own samples alone. There is no centering, no clipping against the loudest
frame and, unless asked for, no normalization over the utterance, so padding changes nothing and a
stream gives the same frames as a file. The mel scale is HTK's, the window is Hann's, and the
logarithm is natural.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.padding import (
    Padding,
    find_padding,
    is_capturing_graph,
    to_counts,
    zero_padding,
)
from sb_espnet_ext.nnet.pooling import average_over_time
from sb_espnet_ext.nnet.precision import disable_autocast
from sb_espnet_ext.nnet.scripting import create_scriptable

ENERGY_FLOOR = 1e-6
# With normalize_level, energies are scaled to this speech level: that of speech at about -30 dBFS.
REFERENCE_LEVEL = 100.0
SILENCE_ENERGY = REFERENCE_LEVEL * 1e-4  # a frame of this energy has half the weight in the mean
MIN_LEVEL = 1e-12  # prevents a division by zero for digital silence
# On a CPU the spectra of this many frames stay in the cache, and so long input needs little memory.
FRAMES_PER_BLOCK = 512
BANDS_PER_GROUP = 16


def _create_mel_filters(frequencies: Tensor, n_mels: int, f_min: float, f_max: float) -> Tensor:
    """Return triangles of height 1, evenly spaced in mel, ``[frequencies, n_mels]``."""
    low, high = (math.log1p(hertz / 700) for hertz in (f_min, f_max))
    corners = 700 * torch.linspace(low, high, n_mels + 2, dtype=torch.float64).expm1()
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    column = frequencies.unsqueeze(1)
    return torch.minimum((column - left) / (peak - left), (right - column) / (right - peak)).relu()


def _find_nonzero_blocks(filters: Tensor) -> list[tuple[slice, slice]]:
    """Return the rows and the columns of each group of bands. All other weights are zero."""
    blocks = []
    for start in range(0, filters.shape[1], BANDS_PER_GROUP):
        columns = slice(start, start + BANDS_PER_GROUP)
        rows = filters[:, columns].any(1).nonzero()
        blocks.append((slice(int(rows.min()), int(rows.max()) + 1), columns))
    return blocks


def _average_weighted(x: Tensor, weights: Tensor) -> Tensor:
    """Return the mean over time, ``[batch, 1, channels]``, or 0 if all weights are 0."""
    return (x * weights).sum(1, keepdim=True) / (weights.sum(1, keepdim=True) + MIN_LEVEL)


class LogMel(nn.Module):
    """Log-mel energies of a waveform, computed in single precision whatever the module's dtype.

    Arguments
    ---------
    sample_rate : int
        The sample rate in Hz.
    n_mels : int
        The number of mel bands.
    window_ms, hop_ms : float
        The length of a frame, and the step between frames.
    f_min, f_max : float
        The range of the bands in Hz. ``f_max`` defaults to half the sample rate.
    min_seconds : float
        Shorter audio is extended with silence to this length, and always to one frame.
    subtract_mean : bool
        Whether to subtract each bin's mean over the item's valid frames. A stream cannot.
    normalize_level : bool
        Whether to make the features independent of gain and of added silence: energies are
        relative to the item's speech level, and the mean excludes frames 40 dB below it.
        A stream cannot.

    Example
    -------
    >>> features = LogMel(n_mels=40)
    >>> features(torch.rand(2, 16000)).shape
    torch.Size([2, 98, 40])
    >>> features.frame_counts(torch.tensor([16000, 8000]))
    tensor([98, 48])
    """

    window: Tensor
    filters: Tensor
    fourier_basis: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mels: int = 80,
        *,
        window_ms: float = 25.0,
        hop_ms: float = 10.0,
        f_min: float = 0.0,
        f_max: float | None = None,
        min_seconds: float = 0.0,
        subtract_mean: bool = False,
        normalize_level: bool = False,
    ) -> None:
        super().__init__()
        check_positive_integers(sample_rate=sample_rate, n_mels=n_mels)
        f_max = sample_rate / 2 if f_max is None else f_max
        if not 0 <= f_min < f_max <= sample_rate / 2:
            raise ValueError(
                f"expected 0 <= f_min < f_max <= {sample_rate / 2:g}, half the sample rate, "
                f"found f_min={f_min} and f_max={f_max}"
            )
        self.arguments: dict[str, Any] = {
            "sample_rate": sample_rate,
            "n_mels": n_mels,
            "window_ms": window_ms,
            "hop_ms": hop_ms,
            "f_min": f_min,
            "f_max": f_max,
            "min_seconds": min_seconds,
            "subtract_mean": subtract_mean,
            "normalize_level": normalize_level,
        }
        self.sample_rate = sample_rate
        self.output_size = n_mels
        self.subtract_mean = subtract_mean
        self.normalize_level = normalize_level
        self.window_samples = round(sample_rate * window_ms / 1000)
        self.hop_samples = round(sample_rate * hop_ms / 1000)
        if not 1 <= self.hop_samples <= self.window_samples:
            raise ValueError(
                "expected a hop between one sample and the window, "
                f"found hop_ms={hop_ms} and window_ms={window_ms}"
            )
        self.min_samples = max(self.window_samples, round(sample_rate * min_seconds))

        size = self.window_samples
        frequencies = torch.fft.rfftfreq(size, 1 / sample_rate, dtype=torch.float64)
        filters = _create_mel_filters(frequencies, n_mels, f_min, f_max)
        if empty_count := int((filters.sum(0) == 0).sum()):
            raise ValueError(
                f"expected every mel band to hold a frequency, found {empty_count} empty of "
                f"n_mels={n_mels}: use fewer bands, a longer window_ms or a higher f_min"
            )
        window = torch.hann_window(size, dtype=torch.float64)
        basis = torch.view_as_real(torch.fft.rfft(window.diag())).flatten(1)
        # A row each for the real and the imaginary part: one product then sums their squares too.
        filters = filters.repeat_interleave(2, dim=0)
        self._filter_blocks = _find_nonzero_blocks(filters)
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("filters", filters.float(), persistent=False)
        self.register_buffer("fourier_basis", basis.T.unsqueeze(1).float(), persistent=False)

    def forward(self, wav: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Compute the features.

        Arguments
        ---------
        wav : torch.Tensor
            Samples in [-1, 1], ``[batch, samples]``.
        lengths : torch.Tensor, optional
            The relative length of each item, in (0, 1].

        Returns
        -------
        torch.Tensor
            ``[batch, frames, output_size]``. ``with_lengths`` gives their lengths too.
        """
        if wav.dim() != 2 or wav.numel() == 0 or not wav.is_floating_point():
            raise ValueError(
                "expected non-empty floating-point audio of shape [batch, samples], "
                f"found {wav.dtype} of shape {list(wav.shape)}"
            )
        padding = find_padding(wav, lengths)
        wav = zero_padding(wav.unsqueeze(2), padding).squeeze(2).float()
        if is_capturing_graph() or wav.shape[1] < self.min_samples:
            missing: Any = self.min_samples - wav.shape[1]  # a tensor in torch.jit.trace
            wav = F.pad(wav, (0, missing.relu() if torch.jit.is_tracing() else max(missing, 0)))
        with disable_autocast(wav.device):
            features = self._compute_features(self._compute_band_energies(wav), padding)
        return features.to(self.window.dtype)

    def _compute_features(self, energies: Tensor, sample_padding: Padding | None) -> Tensor:
        padding = None
        if sample_padding is not None and (self.subtract_mean or self.normalize_level):
            counts = self.frame_counts(sample_padding.counts)
            padding = Padding.from_counts(counts, energies.shape[1])
        if self.normalize_level:
            totals = zero_padding(energies.sum(2, keepdim=True), padding)
            # Each frame is weighted by its own energy, so silence does not lower the level.
            gain = REFERENCE_LEVEL / (_average_weighted(totals, totals) + MIN_LEVEL)
            energies, totals = energies * gain, totals * gain
        features = self._compress_energies(energies)
        if not self.subtract_mean:
            return features
        if self.normalize_level:
            mean = _average_weighted(features, totals / (totals + SILENCE_ENERGY))
        else:
            mean = average_over_time(features, padding)
        return zero_padding(features - mean, padding)

    def _compress_energies(self, energies: Tensor) -> Tensor:
        return (energies + ENERGY_FLOOR).log()

    def _compute_band_energies(self, wav: Tensor) -> Tensor:
        filters = self.filters.float()
        if is_capturing_graph():  # complex numbers neither compile nor export
            parts = F.conv1d(wav.unsqueeze(1), self.fourier_basis.float(), stride=self.hop_samples)
            return parts.transpose(1, 2).square() @ filters

        def compute_squares(frames: Tensor) -> Tensor:
            parts = torch.view_as_real(torch.fft.rfft(frames * self.window.float())).flatten(2)
            return parts * parts

        def apply_nonzero_blocks(squares: Tensor) -> Tensor:
            groups = [
                squares[:, rows] @ filters[rows, bands] for rows, bands in self._filter_blocks
            ]
            return torch.cat(groups, dim=1)

        frames = wav.unfold(1, self.window_samples, self.hop_samples)  # a view
        batch, time, _ = frames.shape
        if wav.device.type != "cpu" or batch * time <= FRAMES_PER_BLOCK:
            return compute_squares(frames) @ filters
        blocks = [
            apply_nonzero_blocks(compute_squares(block).flatten(0, 1))
            for items in frames.split(max(1, FRAMES_PER_BLOCK // time))
            for block in items.split(FRAMES_PER_BLOCK, dim=1)
        ]
        return torch.cat(blocks).view(batch, time, -1)

    def __prepare_scriptable__(self) -> nn.Module:
        return create_scriptable(self, None)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        """Return the number of frames for each of ``sample_counts``."""
        samples = sample_counts.clamp(min=self.min_samples)
        return (samples - self.window_samples) // self.hop_samples + 1

    def with_lengths(
        self, wav: Tensor, lengths: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the features and their relative lengths, which differ from ``lengths``."""
        features = self(wav, lengths)
        if lengths is None:
            return features, None
        return features, self.frame_counts(to_counts(lengths, wav.shape[1])) / features.shape[1]


class MFCC(LogMel):
    """The orthonormal cosine transform of :class:`LogMel`. The defaults are the TENet paper's.

    Arguments
    ---------
    n_mfcc : int
        The number of coefficients, at most ``n_mels``.

    The other arguments are those of :class:`LogMel`.

    Example
    -------
    >>> MFCC()(torch.rand(2, 16000)).shape
    torch.Size([2, 98, 40])
    """

    cosines: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mels: int = 64,
        *,
        n_mfcc: int = 40,
        window_ms: float = 30.0,
        hop_ms: float = 10.0,
        f_min: float = 80.0,
        f_max: float | None = None,
        min_seconds: float = 0.0,
        subtract_mean: bool = False,
        normalize_level: bool = False,
    ) -> None:
        super().__init__(
            sample_rate,
            n_mels,
            window_ms=window_ms,
            hop_ms=hop_ms,
            f_min=f_min,
            f_max=0.475 * sample_rate if f_max is None else f_max,  # 7,600 Hz at 16 kHz
            min_seconds=min_seconds,
            subtract_mean=subtract_mean,
            normalize_level=normalize_level,
        )
        check_positive_integers(n_mfcc=n_mfcc)
        if n_mfcc > n_mels:
            raise ValueError(f"n_mfcc must be at most n_mels={n_mels}, found {n_mfcc}")
        self.output_size = self.arguments["n_mfcc"] = n_mfcc
        centers = (torch.arange(n_mels, dtype=torch.float64) + 0.5) * math.pi / n_mels
        cosines = torch.outer(centers, torch.arange(n_mfcc)).cos()
        self.register_buffer("cosines", F.normalize(cosines, dim=0).float(), persistent=False)

    def _compress_energies(self, energies: Tensor) -> Tensor:
        return super()._compress_energies(energies) @ self.cosines.float()


class WaveformModel(nn.Module):
    """A front end and a network, with the lengths recomputed between them.

    SpeechBrain's containers and inference classes pass the waveform's relative lengths to every
    module, which miscounts the frames of a padded item. To them, this is a single module.

    Arguments
    ---------
    features : LogMel
        The front end.
    network : torch.nn.Module
        Takes ``(features, lengths)``.
    """

    def __init__(self, features: LogMel, network: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.network = network

    def forward(self, wav: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the network's output for ``wav``, ``[batch, samples]``, and its ``lengths``."""
        return self.network(*self.features.with_lengths(wav, lengths))
