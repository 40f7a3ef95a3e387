"""A converted Kaldi network as a plain ``TDNNF`` behind ``LogMel``, which every recipe can train.

Kaldi's chain recipes compute as many cepstra as mel bands. Those are an invertible affine function
of log-mel energies, and so is the network's input transform. Both fold into the first layer.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from sb_espnet_ext.lobes import MFCC, TDNNF, ChainModel, LogMel

# Kaldi's defaults.
PREEMPHASIS = 0.97
LIFTER = 22
WINDOW_EXPONENT = 0.85  # of a Hann window
SAMPLE_SCALE = 2**15


def create_kaldi_bands(sample_rate: int, band_count: int) -> LogMel:
    """Return the mel bands of Kaldi's ``mfcc_hires.conf``, for telephone or wideband audio."""
    f_min, margin = (40, 200) if sample_rate <= 8000 else (20, 400)
    return LogMel(sample_rate, band_count, f_min=f_min, f_max=sample_rate / 2 - margin)


def compute_cepstral_map(bands: LogMel) -> tuple[Tensor, Tensor]:
    """Return ``matrix`` and ``offset``: ``bands(audio) @ matrix + offset`` is near Kaldi's MFCC."""
    size, count = bands.window_samples, bands.output_size
    filters = bands.filters[::2]  # each frequency has a row for its real and its imaginary part
    angles = 2 * math.pi * torch.fft.rfftfreq(size)
    emphasis = 1 + PREEMPHASIS**2 - 2 * PREEMPHASIS * angles.cos()
    window_gain = (bands.window ** (2 * WINDOW_EXPONENT)).sum() / bands.window.square().sum()
    padding_gain = 2 ** math.ceil(math.log2(size)) / size  # a longer FFT has more bins in a band
    band_gains = emphasis @ filters / filters.sum(0) * window_gain * padding_gain * SAMPLE_SCALE**2
    lifter = 1 + LIFTER / 2 * torch.sin(math.pi * torch.arange(count) / LIFTER)
    matrix = MFCC(bands.sample_rate, count, n_mfcc=count).cosines * lifter
    return matrix, band_gains.log() @ matrix


@torch.no_grad()
def fold_input_transform(model: ChainModel, matrix: Tensor, offset: Tensor) -> TDNNF:
    """Return ``model`` without its output layer, on ``x`` instead of ``x @ matrix + offset``.

    An i-vector is taken to be zero, which is the average speaker.
    """
    left, right = model.splice
    reach = max(left, right)
    first_layer = model.tdnnf.input_layer.conv
    # [outputs, frames, cepstra]
    kernel = (first_layer.weight @ model.transform.weight).unflatten(1, (-1, len(offset)))
    bias = first_layer(model.transform(offset.expand(1, left + right + 1, -1))).flatten()
    kernel = F.pad(kernel @ matrix.T, (0, 0, reach - left, reach - right)).flatten(1)
    encoder = TDNNF(len(matrix), stages=2, input_width=2 * reach + 1, **model.arguments["tdnnf"])
    folded = {"input_layer.conv.weight": kernel, "input_layer.conv.bias": bias}
    encoder.load_state_dict(model.tdnnf.state_dict() | folded)
    return encoder.eval()
