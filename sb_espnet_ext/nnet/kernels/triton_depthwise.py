"""The Triton back end of TENet's depthwise convolution, with its padding and alignment."""

# Triton compiles a kernel's annotations as types, so only constants have them.
# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sb_espnet_ext.nnet.kernels.dispatch import check_first_order
from sb_espnet_ext.nnet.kernels.triton_common import (
    divide_up,
    launch_kernel,
    load_float,
    load_valid_rows,
)

TILE_FRAMES = 32
TILE_CHANNELS = 32


@triton.jit
def _locate_tile(
    counts, time, tiled_time, WIDTH: tl.constexpr, STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    TILE_FRAMES: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Return the item, the frames, the channels, the item's length and its left margin."""
    tiles_per_item = tl.cdiv(tiled_time, TILE_FRAMES)
    item = (tl.program_id(0) // tiles_per_item).to(tl.int64)
    frames = tl.program_id(0) % tiles_per_item * TILE_FRAMES + tl.arange(0, TILE_FRAMES)
    columns = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    count = load_valid_rows(counts, item, time, 1)
    margin = WIDTH - 1 if CAUSAL else WIDTH // 2 - (count + STRIDE - 1) % STRIDE
    return item, frames[:, None], columns[None, :], count, margin


@triton.jit(do_not_specialize=["time"])
def _forward_kernel(
    x, weight, counts, y, time, channels,
    WIDTH: tl.constexpr, STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    TILE_FRAMES: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    output_time = tl.cdiv(time, STRIDE)
    item, frames, columns, count, margin = _locate_tile(
        counts, time, output_time, WIDTH, STRIDE, CAUSAL, TILE_FRAMES, TILE_CHANNELS
    )
    is_column = columns < channels
    is_valid = (frames * STRIDE < count) & is_column
    total = tl.zeros((TILE_FRAMES, TILE_CHANNELS), tl.float32)
    for tap in tl.static_range(WIDTH):
        sources = frames * STRIDE + tap - margin
        mask = is_valid & (sources >= 0) & (sources < count)
        values = load_float(x + (item * time + sources) * channels + columns, mask)
        total += values * load_float(weight + columns * WIDTH + tap, is_column)
    offsets = (item * output_time + frames) * channels + columns
    tl.store(y + offsets, total, (frames < output_time) & is_column)


@triton.jit(do_not_specialize=["time"])
def _backward_kernel(
    x, weight, counts, y_grad, x_grad, partials, time, channels,
    WIDTH: tl.constexpr, STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    TILE_FRAMES: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    output_time = tl.cdiv(time, STRIDE)
    item, frames, columns, count, margin = _locate_tile(
        counts, time, time, WIDTH, STRIDE, CAUSAL, TILE_FRAMES, TILE_CHANNELS
    )
    is_column = columns < channels
    is_valid = (frames < count) & is_column
    offsets = (item * time + frames) * channels + columns
    values = load_float(x + offsets, is_valid)
    total = tl.zeros((TILE_FRAMES, TILE_CHANNELS), tl.float32)
    partials += (tl.program_id(0).to(tl.int64) * channels + columns) * WIDTH
    for tap in tl.static_range(WIDTH):
        targets = frames + margin - tap  # the output frame, times STRIDE
        mask = is_valid & (targets >= 0) & (targets < count) & (targets % STRIDE == 0)
        rows = item * output_time + targets // STRIDE
        grad = load_float(y_grad + rows * channels + columns, mask)
        total += grad * load_float(weight + columns * WIDTH + tap, is_column)
        tl.store(partials + tap, tl.sum(grad * values, 0)[None, :], is_column)
    tl.store(x_grad + offsets, total, (frames < time) & is_column)


def _compute_grid(batch: int, time: int, channels: int) -> tuple[int, int, int]:
    return batch * divide_up(time, TILE_FRAMES), divide_up(channels, TILE_CHANNELS), 1


class TritonDepthwiseConv(torch.autograd.Function):
    """``pad_for_convolution`` and ``convolve`` for a ``[channels, 1, width]`` weight.

    Padded input frames are not read, and padded output frames are zero.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, counts: Tensor | None, stride: int, causal: bool
    ) -> Tensor:
        x, weight = x.contiguous(), weight.contiguous()
        batch, time, channels = x.shape
        y = x.new_empty((batch, divide_up(time, stride), channels))
        ctx.constants = weight.shape[2], stride, causal, TILE_FRAMES, TILE_CHANNELS
        grid = _compute_grid(*y.shape)
        tensors = x, weight, counts, y
        launch_kernel(_forward_kernel, grid, tensors, (time, channels), ctx.constants)
        ctx.save_for_backward(x, weight, counts)
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        x, weight, counts = ctx.saved_tensors
        grid, x_grad = _compute_grid(*x.shape), torch.empty_like(x)
        partials = x.new_empty((grid[0], *weight.shape), dtype=torch.float32)
        tensors = x, weight, counts, grads[0].contiguous(), x_grad, partials
        launch_kernel(_backward_kernel, grid, tensors, x.shape[1:], ctx.constants)
        return x_grad, partials.sum(0), None, None, None
