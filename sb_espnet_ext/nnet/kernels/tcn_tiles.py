"""How the TCN's Triton kernels divide ``[batch, time, channels]`` among programs.

A tile holds all channels of a few frames. The programs of an item take its tiles in turn, so the
length is a run-time argument and causes no recompilation.
"""

from typing import Any

import torch
from torch import Tensor

VALUES_PER_TILE = 2048
MAX_PROGRAMS_PER_ITEM = 256


def count_programs(x: Tensor) -> int:
    """Return the number of programs for each item of ``x``."""
    tile_frames, _ = _get_tile_shape(x)
    return min(MAX_PROGRAMS_PER_ITEM, (x.shape[1] + tile_frames - 1) // tile_frames)


def launch_kernel(kernel: Any, x: Tensor, *arguments: Any) -> None:
    """Run ``kernel(x, *arguments, time, CHANNELS, TILE_FRAMES, TILE_CHANNELS)`` on ``x``."""
    batch, time, channels = x.shape
    with torch.cuda.device_of(x):
        kernel[(count_programs(x), batch)](x, *arguments, time, channels, *_get_tile_shape(x))


def _get_tile_shape(x: Tensor) -> tuple[int, int]:
    tile_channels = 1 << (x.shape[2] - 1).bit_length()
    return max(1, VALUES_PER_TILE // tile_channels), tile_channels
