# mypy: allow-untyped-defs
"""The Triton back end of PReLU with global layer norm. It saves only its input and the moments.

Each pass is two kernels: one writes a partial sum for each program, and the next adds those and
applies the result. There are no atomics, so results are deterministic. Sums are in float32.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb_espnet_ext.nnet.kernels.tcn_tiles import (
    MAX_PROGRAMS_PER_ITEM,
    count_programs,
    launch_kernel,
)

MAX_PROGRAMS = tl.constexpr(MAX_PROGRAMS_PER_ITEM)


@triton.jit
def _locate_tile(start, count, time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr):
    """Return the tile's offsets, and masks of its valid and of its in-bounds values."""
    frames = start + tl.arange(0, FRAMES)[:, None]
    channels = tl.arange(0, WIDTH)[None, :]
    offsets = (tl.program_id(1).to(tl.int64) * time + frames) * C + channels
    in_bounds = (frames < time) & (channels < C)
    return offsets, in_bounds & (frames < count), in_bounds


@triton.jit
def _load_channels(pointer, C: tl.constexpr, WIDTH: tl.constexpr):
    channels = tl.arange(0, WIDTH)[None, :]
    return tl.load(pointer + channels, channels < C, 0).to(tl.float32)


@triton.jit
def _apply_prelu(x, slope):
    return tl.where(x > 0, x, slope * x)


@triton.jit
def _get_program_index():
    return tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)


@triton.jit
def _average_partial_sums(sums_ptr, count, C: tl.constexpr):
    """Return the item's two sums, each divided by its number of valid values."""
    programs = tl.arange(0, MAX_PROGRAMS)
    pointers = sums_ptr + 2 * (tl.program_id(1) * tl.num_programs(0) + programs)
    exists = programs < tl.num_programs(0)
    value_count = count.to(tl.float32) * C
    first = tl.sum(tl.load(pointers, exists, 0))
    second = tl.sum(tl.load(pointers + 1, exists, 0))
    return first / value_count, second / value_count


@triton.jit
def _estimate_mean(x_ptr, slope, time, C: tl.constexpr, WIDTH: tl.constexpr):
    """Return the first frame's mean. Moments about it avoid cancellation in the variance."""
    frame = _load_channels(x_ptr + tl.program_id(1).to(tl.int64) * time * C, C, WIDTH)
    return tl.sum(_apply_prelu(frame, slope)) / C


@triton.jit(do_not_specialize=["time"])
def _sum_moments(
    x_ptr, slope_ptr, counts_ptr, sums_ptr,
    time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    count = tl.load(counts_ptr + tl.program_id(1))
    slope = tl.load(slope_ptr).to(tl.float32)
    shift = _estimate_mean(x_ptr, slope, time, C, WIDTH)
    total = tl.zeros((FRAMES, WIDTH), tl.float32)
    squares = tl.zeros((FRAMES, WIDTH), tl.float32)
    start = tl.program_id(0) * FRAMES
    while start < time:
        offsets, is_valid, _ = _locate_tile(start, count, time, C, FRAMES, WIDTH)
        x = tl.load(x_ptr + offsets, is_valid, 0).to(tl.float32)
        shifted = tl.where(is_valid, _apply_prelu(x, slope) - shift, 0)
        total += shifted
        squares += shifted * shifted
        start += tl.num_programs(0) * FRAMES
    tl.store(sums_ptr + 2 * _get_program_index(), tl.sum(total))
    tl.store(sums_ptr + 2 * _get_program_index() + 1, tl.sum(squares))


@triton.jit(do_not_specialize=["time"])
def _normalize_tiles(
    x_ptr, slope_ptr, gain_ptr, bias_ptr, counts_ptr, sums_ptr, moments_ptr, y_ptr, eps,
    time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    count = tl.load(counts_ptr + tl.program_id(1))
    slope = tl.load(slope_ptr).to(tl.float32)
    shifted_mean, mean_square = _average_partial_sums(sums_ptr, count, C)
    mean = _estimate_mean(x_ptr, slope, time, C, WIDTH) + shifted_mean
    inverse_std = tl.rsqrt(tl.maximum(mean_square - shifted_mean * shifted_mean, 0) + eps)
    if tl.program_id(0) == 0:
        tl.store(moments_ptr + 2 * tl.program_id(1), mean)
        tl.store(moments_ptr + 2 * tl.program_id(1) + 1, inverse_std)
    scale = _load_channels(gain_ptr, C, WIDTH) * inverse_std
    bias = _load_channels(bias_ptr, C, WIDTH)
    start = tl.program_id(0) * FRAMES
    while start < time:
        offsets, is_valid, in_bounds = _locate_tile(start, count, time, C, FRAMES, WIDTH)
        x = tl.load(x_ptr + offsets, is_valid, 0).to(tl.float32)
        y = (_apply_prelu(x, slope) - mean) * scale + bias
        tl.store(y_ptr + offsets, tl.where(is_valid, y, 0), in_bounds)
        start += tl.num_programs(0) * FRAMES


@triton.jit(do_not_specialize=["time"])
def _sum_gradients(
    x_ptr, grad_ptr, slope_ptr, gain_ptr, counts_ptr, moments_ptr, sums_ptr, parameter_grads_ptr,
    time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    count = tl.load(counts_ptr + tl.program_id(1))
    slope = tl.load(slope_ptr).to(tl.float32)
    mean = tl.load(moments_ptr + 2 * tl.program_id(1))
    inverse_std = tl.load(moments_ptr + 2 * tl.program_id(1) + 1)
    gain_terms = tl.zeros((FRAMES, WIDTH), tl.float32)
    bias_terms = tl.zeros((FRAMES, WIDTH), tl.float32)
    start = tl.program_id(0) * FRAMES
    while start < time:
        offsets, is_valid, _ = _locate_tile(start, count, time, C, FRAMES, WIDTH)
        x = tl.load(x_ptr + offsets, is_valid, 0).to(tl.float32)
        grad = tl.load(grad_ptr + offsets, is_valid, 0).to(tl.float32)
        gain_terms += grad * (_apply_prelu(x, slope) - mean) * inverse_std
        bias_terms += grad
        start += tl.num_programs(0) * FRAMES
    gain_grad = tl.sum(gain_terms, 0)[None, :]
    bias_grad = tl.sum(bias_terms, 0)[None, :]
    channels = tl.arange(0, WIDTH)[None, :]
    row_ptr = parameter_grads_ptr + _get_program_index() * (2 * C + 1)
    tl.store(row_ptr + channels, gain_grad, channels < C)
    tl.store(row_ptr + C + channels, bias_grad, channels < C)
    gain = _load_channels(gain_ptr, C, WIDTH)
    tl.store(sums_ptr + 2 * _get_program_index(), tl.sum(gain * bias_grad))
    tl.store(sums_ptr + 2 * _get_program_index() + 1, tl.sum(gain * gain_grad))


@triton.jit(do_not_specialize=["time"])
def _compute_input_gradient(
    x_ptr, grad_ptr, slope_ptr, gain_ptr, counts_ptr, moments_ptr, sums_ptr, parameter_grads_ptr,
    x_grad_ptr, time, C: tl.constexpr, FRAMES: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    count = tl.load(counts_ptr + tl.program_id(1))
    slope = tl.load(slope_ptr).to(tl.float32)
    mean = tl.load(moments_ptr + 2 * tl.program_id(1))
    inverse_std = tl.load(moments_ptr + 2 * tl.program_id(1) + 1)
    mean_term, variance_term = _average_partial_sums(sums_ptr, count, C)
    gain = _load_channels(gain_ptr, C, WIDTH)
    slope_terms = tl.zeros((FRAMES, WIDTH), tl.float32)
    start = tl.program_id(0) * FRAMES
    while start < time:
        offsets, is_valid, in_bounds = _locate_tile(start, count, time, C, FRAMES, WIDTH)
        x = tl.load(x_ptr + offsets, is_valid, 0).to(tl.float32)
        grad = tl.load(grad_ptr + offsets, is_valid, 0).to(tl.float32)
        normalized = (_apply_prelu(x, slope) - mean) * inverse_std
        prelu_grad = (grad * gain - mean_term - normalized * variance_term) * inverse_std
        prelu_grad = tl.where(is_valid, prelu_grad, 0)
        slope_terms += prelu_grad * tl.minimum(x, 0)
        tl.store(x_grad_ptr + offsets, tl.where(x > 0, prelu_grad, slope * prelu_grad), in_bounds)
        start += tl.num_programs(0) * FRAMES
    tl.store(parameter_grads_ptr + _get_program_index() * (2 * C + 1) + 2 * C, tl.sum(slope_terms))


class TritonGlobalNorm(torch.autograd.Function):
    """``prelu_global_norm`` on a contiguous ``x``, with the frame ``counts`` on its device."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, slope: Tensor, gain: Tensor, bias: Tensor, counts: Tensor, eps: float
    ) -> Tensor:
        gain, bias, counts = gain.contiguous(), bias.contiguous(), counts.contiguous()
        sums = x.new_empty((x.shape[0] * count_programs(x), 2), dtype=torch.float32)
        moments, y = sums.new_empty((x.shape[0], 2)), torch.empty_like(x)
        launch_kernel(_sum_moments, x, slope, counts, sums)
        launch_kernel(_normalize_tiles, x, slope, gain, bias, counts, sums, moments, y, eps)
        ctx.save_for_backward(x, slope, gain, counts, moments)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, slope, gain, counts, moments = ctx.saved_tensors
        program_count, channels = x.shape[0] * count_programs(x), x.shape[2]
        sums, x_grad = moments.new_empty((program_count, 2)), torch.empty_like(x)
        parameter_grads = moments.new_empty((program_count, 2 * channels + 1))
        arguments = grads[0].contiguous(), slope, gain, counts, moments, sums, parameter_grads
        launch_kernel(_sum_gradients, x, *arguments)
        launch_kernel(_compute_input_gradient, x, *arguments, x_grad)
        sizes = [channels, channels, 1]
        gain_grad, bias_grad, slope_grad = parameter_grads.sum(0).split_with_sizes(sizes)
        return x_grad, slope_grad, gain_grad, bias_grad, None, None
