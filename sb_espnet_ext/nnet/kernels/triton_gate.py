"""The Triton back end of squeeze-and-excitation with its shortcut: ``shortcut + x * gate``."""

# Triton compiles a kernel's annotations as types, so only constants have them.
# mypy: allow-untyped-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sb_espnet_ext.nnet.kernels.dispatch import check_first_order
from sb_espnet_ext.nnet.kernels.triton_common import (
    TILE_ROWS,
    count_item_rows,
    count_resident_programs,
    divide_up,
    launch_kernel,
    load_float,
    load_valid_rows,
    select_tile_channels,
)


@triton.jit
def _locate_program(counts, item_rows, frame_rows, TILE_CHANNELS: tl.constexpr):
    """Return the program's item, its channels, and the item's number of valid rows."""
    item = tl.program_id(0).to(tl.int64)
    columns = (tl.program_id(1) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS))[None, :]
    return item, columns, load_valid_rows(counts, item, item_rows, frame_rows)


@triton.jit(do_not_specialize=["item_rows", "frame_rows"])
def _reduce_kernel(
    x, factor, counts, partials, item_rows, frame_rows, channels,
    TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Reduce each item's valid rows: the sum of ``x * factor``, or else the mean of ``x``."""
    item, columns, valid_rows = _locate_program(counts, item_rows, frame_rows, TILE_CHANNELS)
    total = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    for start in range(tl.program_id(2) * TILE_ROWS, valid_rows, tl.num_programs(2) * TILE_ROWS):
        rows = (start + tl.arange(0, TILE_ROWS))[:, None]
        offsets = (item * item_rows + rows) * channels + columns
        mask = (rows < valid_rows) & (columns < channels)
        values = load_float(x + offsets, mask)
        if factor is not None:
            values *= load_float(factor + offsets, mask)
        total += values
    result = tl.sum(total, 0)[None, :]
    if factor is None:
        result /= valid_rows
    partial = item * tl.num_programs(2) + tl.program_id(2)
    tl.store(partials + partial * channels + columns, result, columns < channels)


@triton.jit(do_not_specialize=["item_rows", "frame_rows"])
def _scale_kernel(
    x, gate, shortcut, mean_grad, counts, y, item_rows, frame_rows, channels,
    TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Write ``x * gate`` plus ``shortcut``, or plus each row's share of ``mean_grad``."""
    item, columns, valid_rows = _locate_program(counts, item_rows, frame_rows, TILE_CHANNELS)
    is_column = columns < channels
    scale = load_float(gate + item * channels + columns, is_column)
    shift = tl.zeros((1, TILE_CHANNELS), tl.float32)
    if mean_grad is not None:
        shift = load_float(mean_grad + item * channels + columns, is_column) / valid_rows
    for start in range(tl.program_id(2) * TILE_ROWS, item_rows, tl.num_programs(2) * TILE_ROWS):
        rows = (start + tl.arange(0, TILE_ROWS))[:, None]
        offsets = (item * item_rows + rows) * channels + columns
        mask = (rows < valid_rows) & is_column
        values = load_float(x + offsets, mask) * scale + shift
        if shortcut is not None:
            values += load_float(shortcut + offsets, mask)
        tl.store(y + offsets, tl.where(mask, values, 0.0), (rows < item_rows) & is_column)


def _compute_grid(x: Tensor) -> tuple[int, int, int]:
    batch, channels = x.shape[0], x.shape[-1]
    column_count = divide_up(channels, select_tile_channels(channels))
    # Items differ in length, so several waves of programs balance the load.
    row_programs = divide_up(4 * count_resident_programs(x.device), batch * column_count)
    return batch, column_count, min(row_programs, divide_up(count_item_rows(x)[0], TILE_ROWS))


def _launch(kernel: Any, x: Tensor, *tensors: Tensor | None) -> None:
    sizes = *count_item_rows(x), x.shape[-1]
    tile = TILE_ROWS, select_tile_channels(x.shape[-1])
    launch_kernel(kernel, _compute_grid(x), (x, *tensors), sizes, tile)


def _reduce_items(x: Tensor, factor: Tensor | None, counts: Tensor | None) -> Tensor:
    shape = x.shape[0], _compute_grid(x)[2], x.shape[-1]
    partials = x.new_empty(shape, dtype=torch.float32)
    _launch(_reduce_kernel, x, factor, counts, partials)
    return partials.sum(1)


class _Squeeze(torch.autograd.Function):
    """Return the items' means and an alias of ``x``, which only ``_Excite`` may consume.

    ``_Excite`` returns the alias's gradient without the gate, which it leaves in ``gates``. So the
    gradients of ``x`` through the product and through the mean are written in one pass.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, counts: Tensor | None, gates: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(counts)
        ctx.gates = gates
        return _reduce_items(x, None, counts).to(x.dtype), x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        mean_grad, y_grad = grads[0].contiguous(), grads[1].contiguous()
        x_grad = torch.empty_like(y_grad)
        _launch(_scale_kernel, y_grad, ctx.gates[0], None, mean_grad, *ctx.saved_tensors, x_grad)
        return x_grad, None, None


class _Excite(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gate: Tensor, shortcut: Tensor, counts: Tensor | None
    ) -> Tensor:
        y = torch.empty_like(x, dtype=torch.promote_types(x.dtype, shortcut.dtype))
        _launch(_scale_kernel, x, gate, shortcut, None, counts, y)
        ctx.save_for_backward(x, counts)
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        x, counts = ctx.saved_tensors
        y_grad = grads[0].contiguous()
        return y_grad, _reduce_items(x, y_grad, counts), y_grad, None


def add_gated(
    x: Tensor, shortcut: Tensor, counts: Tensor | None, compute_gate: Callable[[Tensor], Tensor]
) -> Tensor:
    """Return ``shortcut + x * compute_gate(mean of x)``, with zeros in the padding.

    Arguments
    ---------
    x, shortcut : torch.Tensor
        ``[batch, time, bins, channels]``. The caller masks the gradient of ``shortcut``.
    counts : torch.Tensor, optional
        The number of valid frames of each item.
    compute_gate : callable
        Maps the means, ``[batch, channels]``, to a gate of the same shape.
    """
    gates: list[Tensor] = []
    mean, alias = _Squeeze.apply(x.contiguous(), counts, gates)
    gate = compute_gate(mean).contiguous()
    gates.append(gate.detach())
    return _Excite.apply(alias, gate, shortcut.contiguous(), counts)
