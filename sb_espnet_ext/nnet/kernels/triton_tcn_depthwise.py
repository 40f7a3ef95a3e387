# mypy: allow-untyped-defs
"""The Triton back end of the TCN's dilated depthwise convolution on ``[batch, time, channels]``."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb_espnet_ext.nnet.kernels.tcn_tiles import count_programs, launch_kernel


@triton.jit
def _load_frames(pointer, start, time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr):
    """Load the item's tile at frame ``start``, with zeros outside ``0 <= frame < time``."""
    frames = start + tl.arange(0, FRAMES)[:, None]
    channels = tl.arange(0, WIDTH)[None, :]
    offsets = (tl.program_id(1).to(tl.int64) * time + frames) * C + channels
    in_bounds = (frames >= 0) & (frames < time) & (channels < C)
    return tl.load(pointer + offsets, in_bounds, 0).to(tl.float32)


@triton.jit(do_not_specialize=["first_shift", "tap_shift", "time"])
def _convolve_tiles(
    x_ptr, weight_ptr, y_ptr, first_shift, tap_shift, TAPS: tl.constexpr,
    time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    channels = tl.arange(0, WIDTH)[None, :]
    start = tl.program_id(0) * FRAMES
    while start < time:
        y = tl.zeros((FRAMES, WIDTH), tl.float32)
        for tap in tl.static_range(TAPS):
            weight = tl.load(weight_ptr + tap * C + channels, channels < C, 0).to(tl.float32)
            source = start + first_shift + tap * tap_shift
            y += weight * _load_frames(x_ptr, source, time, C, FRAMES, WIDTH)
        frames = start + tl.arange(0, FRAMES)[:, None]
        offsets = (tl.program_id(1).to(tl.int64) * time + frames) * C + channels
        tl.store(y_ptr + offsets, y, (frames < time) & (channels < C))
        start += tl.num_programs(0) * FRAMES


@triton.jit(do_not_specialize=["first_shift", "tap_shift", "time"])
def _sum_weight_gradient(
    x_ptr, grad_ptr, sums_ptr, first_shift, tap_shift, TAPS: tl.constexpr,
    time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    channels = tl.arange(0, WIDTH)
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    for tap in tl.static_range(TAPS):
        terms = tl.zeros((FRAMES, WIDTH), tl.float32)
        start = tl.program_id(0) * FRAMES
        while start < time:
            x = _load_frames(x_ptr, start + first_shift + tap * tap_shift, time, C, FRAMES, WIDTH)
            terms += x * _load_frames(grad_ptr, start, time, C, FRAMES, WIDTH)
            start += tl.num_programs(0) * FRAMES
        tl.store(sums_ptr + (program * C + channels) * TAPS + tap, tl.sum(terms, 0), channels < C)


class TritonDilatedDepthwise(torch.autograd.Function):
    """Convolve a contiguous ``x`` with ``weight``, ``[channels, 1, taps]``, keeping its length."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, dilation: int, left_padding: int) -> Tensor:
        taps, y = weight.permute(2, 1, 0).contiguous(), torch.empty_like(x)
        launch_kernel(_convolve_tiles, x, taps, y, -left_padding, dilation, taps.shape[0])
        ctx.save_for_backward(x, taps)
        ctx.dilation, ctx.left_padding = dilation, left_padding
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, taps = ctx.saved_tensors
        grad, x_grad = grads[0].contiguous(), torch.empty_like(x)
        dilation, left_padding, tap_count = ctx.dilation, ctx.left_padding, taps.shape[0]
        launch_kernel(_convolve_tiles, grad, taps, x_grad, left_padding, -dilation, tap_count)
        shape = x.shape[0] * count_programs(x), x.shape[2], 1, tap_count
        sums = x.new_empty(shape, dtype=torch.float32)
        launch_kernel(_sum_weight_gradient, x, grad, sums, -left_padding, dilation, tap_count)
        return x_grad, sums.sum(0), None, None
