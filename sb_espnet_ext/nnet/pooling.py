"""Means over time that exclude padded frames."""

import torch
import torch.nn.functional as F
from torch import Tensor

from sb_espnet_ext.nnet.channels_last import convolve
from sb_espnet_ext.nnet.padding import Padding, zero_padding


def average_over_time(x: Tensor, padding: Padding | None) -> Tensor:
    """Return the mean of each item's valid frames, ``[batch, 1, channels]``."""
    mean = zero_padding(x, padding).mean(1, keepdim=True)
    if padding is None:
        return mean
    # Rescale the mean, because a sum would overflow in half precision.
    counts = padding.counts.view(-1, 1, 1).to(torch.promote_types(x.dtype, torch.float32))
    return (mean * (x.shape[1] / counts)).to(x.dtype)


def compute_moving_average(x: Tensor, window: int) -> Tensor:
    """Return the mean of the last ``window`` frames at each frame, or of fewer at the start."""
    box = x.new_full((x.shape[2], 1, window), 1 / window)
    frame_counts = torch.arange(1, x.shape[1] + 1, device=x.device).clamp(max=window)
    mean = convolve(F.pad(x, (0, 0, window - 1, 0)), box)
    return mean * (window / frame_counts).unsqueeze(1).to(mean.dtype)
