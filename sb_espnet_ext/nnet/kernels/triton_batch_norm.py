"""The Triton back end of masked batch normalization and the operations fused with it."""

from typing import Any

import torch
from torch import Tensor

from sb_espnet_ext.nnet.fused_operations import FusedOperations
from sb_espnet_ext.nnet.kernels import triton_batch_norm_kernels as kernels
from sb_espnet_ext.nnet.kernels.dispatch import check_first_order
from sb_espnet_ext.nnet.kernels.triton_common import (
    TILE_ROWS,
    count_item_rows,
    count_resident_programs,
    divide_up,
    launch_kernel,
    select_tile_channels,
)

# Every program adds the partial sums of its channels. More than this many are summed beforehand.
MAX_PARTIAL_COUNT = 128


class _Tiling:
    """The launch grid and the size arguments for one contiguous input."""

    def __init__(self, x: Tensor, bias: Tensor) -> None:
        batch, channels = x.shape[0], bias.shape[0]
        if x.shape[-1] != channels:
            raise ValueError(f"expected {channels} channels, found the shape {list(x.shape)}")
        item_rows, frame_rows = count_item_rows(x)
        tile_channels = select_tile_channels(channels)
        column_count = divide_up(channels, tile_channels)
        tile_count = batch * divide_up(item_rows, TILE_ROWS)
        row_programs = min(tile_count, max(count_resident_programs(x.device) // column_count, 1))
        self.grid = column_count, row_programs, 1
        self.sizes = batch, item_rows, frame_rows, channels
        self.tile = TILE_ROWS, tile_channels

    def allocate_partials(self, x: Tensor) -> Tensor:
        return x.new_empty((self.grid[1], 2, x.shape[-1]), dtype=torch.float32)


def _limit_partials(partials: Tensor) -> Tensor:
    return partials.sum(0, keepdim=True) if partials.shape[0] > MAX_PARTIAL_COUNT else partials


def _get_residual_geometry(fused: FusedOperations) -> tuple[float, int, int, int]:
    rows = 0 if fused.residual is None else fused.residual.shape[1]
    return float(fused.residual_scale), rows, fused.residual_start, fused.residual_stride


def _normalize(
    x: Tensor,
    tiling: _Tiling,
    counts: Tensor | None,
    affine: tuple[Tensor | None, Tensor],
    norm: Any,
    relu: bool,
    fused: FusedOperations,
    partials: Tensor | None = None,
    statistics: Tensor | None = None,
) -> Tensor:
    residual = None if fused.residual is None else fused.residual.contiguous()
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    y = torch.empty_like(x, dtype=dtype)
    state: tuple[Tensor | None, ...] = None, None, None
    eps = momentum = 0.0
    if norm is not None:
        state = norm.running_mean, norm.running_var, norm.num_batches_tracked
        eps, momentum = float(norm.eps), float(norm.momentum)
    launch_kernel(
        kernels.normalize_kernel,
        tiling.grid,
        (x, y, counts, *affine, *state, partials, statistics, fused.item_scale, residual),
        (
            *_get_residual_geometry(fused),
            0 if partials is None else partials.shape[0],
            eps,
            momentum,
            *tiling.sizes,
        ),
        (fused.input_relu, relu, *tiling.tile),
    )
    return y


def normalize_for_inference(
    x: Tensor,
    counts: Tensor | None,
    affine: tuple[Tensor | None, Tensor],
    norm: Any,
    relu: bool,
    fused: FusedOperations,
) -> Tensor:
    """Return ``x`` normalized in one pass, with zeros in the padding and without a gradient.

    Arguments
    ---------
    x : torch.Tensor
        ``[batch, time, channels]`` or ``[batch, time, bins, channels]``.
    counts : torch.Tensor, optional
        The number of valid frames of each item.
    affine : pair of torch.Tensor
        The optional scale and the shift of each channel.
    norm : MaskedBatchNorm, optional
        The norm whose running statistics apply before ``affine``.
    relu, fused
        As in ``MaskedBatchNorm.forward``.
    """
    x = x.contiguous()
    return _normalize(x, _Tiling(x, affine[1]), counts, affine, norm, relu, fused)


class TritonMaskedBatchNorm(torch.autograd.Function):
    """``MaskedBatchNorm`` in training. ``residual`` is ``fused.residual``, for its gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        counts: Tensor | None,
        norm: Any,
        relu: bool,
        fused: FusedOperations,
    ) -> Tensor:
        x = x.contiguous()
        tiling = _Tiling(x, bias)
        partials = tiling.allocate_partials(x)
        launch_kernel(
            kernels.sum_moments_kernel,
            tiling.grid,
            (x, counts, partials),
            tiling.sizes,
            (fused.input_relu, *tiling.tile),
        )
        statistics = partials.new_empty(2 * x.shape[-1] + 1)  # mean, 1 / std, 1 / count
        partials = _limit_partials(partials)
        y = _normalize(x, tiling, counts, (weight, bias), norm, relu, fused, partials, statistics)

        # The backward pass recomputes the ReLU's input from x, unless other terms enter it.
        needs_output = relu and (residual is not None or fused.item_scale is not None)
        saved_output = y if needs_output else None
        ctx.save_for_backward(x, saved_output, counts, weight, bias, statistics, fused.item_scale)
        ctx.tiling, ctx.constants = tiling, (fused.input_relu, relu, *tiling.tile)
        ctx.residual_geometry = _get_residual_geometry(fused)
        return y

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        x, y, counts, weight, bias, statistics, item_scale = ctx.saved_tensors
        tiling, y_grad = ctx.tiling, grads[0].contiguous()
        inputs = x, y, y_grad, counts, weight, bias, statistics, item_scale
        partials = tiling.allocate_partials(x)
        launch_kernel(
            kernels.sum_gradients_kernel,
            tiling.grid,
            (*inputs, partials),
            tiling.sizes,
            ctx.constants,
        )
        partials = _limit_partials(partials)

        x_grad = torch.empty_like(x)
        weight_grad = bias_grad = residual_grad = None
        if ctx.needs_input_grad[1] or ctx.needs_input_grad[2]:
            weight_grad, bias_grad = torch.empty_like(weight), torch.empty_like(bias)
        if ctx.needs_input_grad[3]:
            batch, time, channels = x.shape
            residual_time = ctx.residual_geometry[1]
            allocate = y_grad.new_empty if residual_time == time else y_grad.new_zeros
            residual_grad = allocate((batch, residual_time, channels))
        launch_kernel(
            kernels.input_gradient_kernel,
            tiling.grid,
            (*inputs, partials, x_grad, weight_grad, bias_grad, residual_grad),
            (*ctx.residual_geometry, partials.shape[0], *tiling.sizes),
            ctx.constants,
        )
        return x_grad, weight_grad, bias_grad, residual_grad, None, None, None, None
