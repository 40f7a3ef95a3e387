"""The CUDA back end of TDNN-F's convolutions: one matrix product, and taps on the narrow side.

cuDNN builds a plan for each new input shape, and nearly every batch of speech has a new one.
"""

# Triton compiles a kernel's annotations as types, so only constants have them.
# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sb_espnet_ext.nnet.kernels.dispatch import check_first_order
from sb_espnet_ext.nnet.kernels.triton_common import (
    TILE_ROWS,
    divide_up,
    launch_kernel,
    load_float,
    select_tile_channels,
)

_SIZES = ["input_time", "output_time", "stride", "dilation", "margin"]
Taps = tuple[int, int, int, int]  # width, stride, dilation, margin


@triton.jit
def _locate_tile(time, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr):
    tiles_per_item = tl.cdiv(time, TILE_ROWS)
    item = (tl.program_id(0) // tiles_per_item).to(tl.int64)
    frames = tl.program_id(0) % tiles_per_item * TILE_ROWS + tl.arange(0, TILE_ROWS)
    columns = tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    return item, frames[:, None], columns[None, :]


@triton.jit(do_not_specialize=_SIZES)
def _unfold_kernel(
    x, y, input_time, output_time, stride, dilation, margin, channels,
    WIDTH: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """``y[t, tap] = x[t * stride + tap * dilation - margin]``."""
    item, frames, columns = _locate_tile(output_time, TILE_ROWS, TILE_CHANNELS)
    is_stored = (frames < output_time) & (columns < channels)
    for tap in tl.static_range(WIDTH):
        sources = frames * stride + tap * dilation - margin
        mask = is_stored & (sources >= 0) & (sources < input_time)
        values = load_float(x + (item * input_time + sources) * channels + columns, mask)
        rows = (item * output_time + frames) * WIDTH + tap
        tl.store(y + rows * channels + columns, values, is_stored)


@triton.jit(do_not_specialize=_SIZES)
def _fold_kernel(
    x, y, input_time, output_time, stride, dilation, margin, channels,
    WIDTH: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """The transpose of ``_unfold_kernel``: each output frame is the sum of its copies."""
    item, frames, columns = _locate_tile(output_time, TILE_ROWS, TILE_CHANNELS)
    is_stored = (frames < output_time) & (columns < channels)
    total = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    for tap in tl.static_range(WIDTH):
        positions = frames + margin - tap * dilation
        sources = positions // stride
        mask = is_stored & (positions >= 0) & (positions % stride == 0) & (sources < input_time)
        rows = (item * input_time + sources) * WIDTH + tap
        total += load_float(x + rows * channels + columns, mask)
    tl.store(y + (item * output_time + frames) * channels + columns, total, is_stored)


def _move_taps(kernel: Any, x: Tensor, batch: int, output_time: int, taps: Taps) -> Tensor:
    """Run a kernel on ``x``, whose rows are the frames of ``batch`` items; return such rows."""
    width, stride, dilation, margin = taps
    input_time = x.numel() // (batch * x.shape[-1])
    channels = x.shape[-1] // width if kernel is _fold_kernel else x.shape[-1]
    y = x.new_empty((batch * output_time, channels if kernel is _fold_kernel else width * channels))
    tile_channels = select_tile_channels(channels)
    grid = batch * divide_up(output_time, TILE_ROWS), divide_up(channels, tile_channels), 1
    sizes = input_time, output_time, stride, dilation, margin, channels
    launch_kernel(kernel, grid, (x, y), sizes, (width, TILE_ROWS, tile_channels))
    return y


def _count_output_frames(time: int, taps: Taps) -> int:
    width, stride, dilation, margin = taps
    return (time + 2 * margin - (width - 1) * dilation - 1) // stride + 1


class WideningConv(torch.autograd.Function):
    """``TimeConv`` in the dtype of ``x``: concatenate the input's taps, then multiply."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, taps: Taps) -> Tensor:
        batch, time, _ = x.shape
        output_time = _count_output_frames(time, taps)
        unfolded = _move_taps(_unfold_kernel, x.contiguous(), batch, output_time, taps)
        weight = weight.to(x.dtype)
        y = x.new_empty((batch, output_time, weight.shape[0]))
        if bias is None:
            torch.mm(unfolded, weight.t(), out=y.flatten(0, 1))
        else:
            torch.addmm(bias.to(x.dtype), unfolded, weight.t(), out=y.flatten(0, 1))
        ctx.save_for_backward(unfolded, weight)
        ctx.taps, ctx.input_shape = taps, x.shape
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        unfolded, weight = ctx.saved_tensors
        grad = grads[0].flatten(0, 1)
        x_grad = weight_grad = bias_grad = None
        if ctx.needs_input_grad[0]:
            batch, time, _ = ctx.input_shape
            unfolded_grad = torch.mm(grad, weight)
            x_grad = _move_taps(_fold_kernel, unfolded_grad, batch, time, ctx.taps)
            x_grad = x_grad.view(ctx.input_shape)
        if ctx.needs_input_grad[1]:
            weight_grad = torch.mm(grad.t(), unfolded)
        if ctx.needs_input_grad[2]:
            bias_grad = grad.sum(0, dtype=torch.float32)
        return x_grad, weight_grad, bias_grad, None


class NarrowingConv(torch.autograd.Function):
    """``TimeConv`` of stride 1 without bias, in the dtype of ``x``: multiply, then add the taps."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, taps: Taps) -> Tensor:
        batch, time, channels = x.shape
        width, _, dilation, margin = taps
        output_size, frames = weight.shape[0], x.flatten(0, 1)
        stacked = x.new_empty((width * output_size, channels))  # one block of rows for each tap
        stacked.view(width, -1, channels).copy_(weight.view(-1, width, channels).transpose(0, 1))
        ctx.taps = width, 1, -dilation, -margin  # folding with these reads later frames
        output_time = _count_output_frames(time, taps)
        y = _move_taps(_fold_kernel, torch.mm(frames, stacked.t()), batch, output_time, ctx.taps)
        ctx.save_for_backward(frames, stacked)
        ctx.input_shape, ctx.weight_dtype = x.shape, weight.dtype
        return y.resize_(batch, output_time, output_size)  # a view could not be modified in place

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        frames, stacked = ctx.saved_tensors
        batch, time, channels = ctx.input_shape
        grad = _move_taps(_unfold_kernel, grads[0].contiguous(), batch, time, ctx.taps)
        x_grad = weight_grad = None
        if ctx.needs_input_grad[0]:
            x_grad = frames.new_empty(ctx.input_shape)
            torch.mm(grad, stacked, out=x_grad.flatten(0, 1))
        if ctx.needs_input_grad[1]:
            blocks = torch.mm(grad.t(), frames).view(ctx.taps[0], -1, channels).transpose(0, 1)
            weight_grad = blocks.to(ctx.weight_dtype, memory_format=torch.contiguous_format)
            weight_grad = weight_grad.flatten(1)
        return x_grad, weight_grad, None
