"""The Triton kernels of masked batch normalization. ``triton_batch_norm`` launches them.

A program owns ``TILE_CHANNELS`` channels and loops over tiles of ``TILE_ROWS`` rows of one item.
Padded rows are never read. Each direction is a reduction to per-program partial sums and an
elementwise pass that adds them in a fixed order, so results are deterministic. The reductions run
back to front: both passes then start on the rows that their predecessor left in the L2 cache.
"""

# Triton compiles a kernel's annotations as types, so only constants have them.
# mypy: allow-untyped-defs

import triton
import triton.language as tl

from sb_espnet_ext.nnet.kernels.triton_common import apply_relu, load_float, load_valid_rows

_SIZES = ["batch", "item_rows", "frame_rows"]
_RESIDUAL_SIZES = ["residual_rows", "residual_start", "residual_stride"]


@triton.jit
def _locate_tile(tile, counts, item_rows, frame_rows, TILE_ROWS: tl.constexpr):
    """Return the tile's item, its rows within the item, and which of them are valid."""
    tiles_per_item = tl.cdiv(item_rows, TILE_ROWS)
    item = (tile // tiles_per_item).to(tl.int64)
    rows = (tile % tiles_per_item * TILE_ROWS + tl.arange(0, TILE_ROWS))[:, None]
    return item, rows, rows < load_valid_rows(counts, item, item_rows, frame_rows)


@triton.jit
def _locate_channels(channels, TILE_CHANNELS: tl.constexpr):
    columns = (tl.program_id(0) * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS))[None, :]
    return columns, columns < channels


@triton.jit
def _load_input(pointers, mask, INPUT_RELU: tl.constexpr):
    values = load_float(pointers, mask)
    if INPUT_RELU:
        values = apply_relu(values)
    return values


@triton.jit
def _store_partial_sums(partials, first, second, columns, channels):
    pointers = partials + tl.program_id(1) * 2 * channels + columns
    tl.store(pointers, tl.sum(first, 0)[None, :], columns < channels)
    tl.store(pointers + channels, tl.sum(second, 0)[None, :], columns < channels)


@triton.jit
def _add_partial_sums(partials, partial_count, columns, channels, TILE_CHANNELS: tl.constexpr):
    first = tl.zeros((32, TILE_CHANNELS), tl.float32)
    second = tl.zeros((32, TILE_CHANNELS), tl.float32)
    for start in range(0, partial_count, 32):
        indices = (start + tl.arange(0, 32))[:, None]
        mask = (indices < partial_count) & (columns < channels)
        first += load_float(partials + indices * 2 * channels + columns, mask)
        second += load_float(partials + (indices * 2 + 1) * channels + columns, mask)
    return tl.sum(first, 0)[None, :], tl.sum(second, 0)[None, :]


@triton.jit
def _count_valid_rows(counts, batch, item_rows, frame_rows):
    totals = tl.zeros((128,), tl.float32)
    for start in range(0, batch, 128):
        items = start + tl.arange(0, 128)
        valid_rows = load_valid_rows(counts, tl.minimum(items, batch - 1), item_rows, frame_rows)
        totals += tl.where(items < batch, tl.maximum(valid_rows, 0), 0).to(tl.float32)
    return tl.sum(totals, 0)


@triton.jit(do_not_specialize=_SIZES)
def sum_moments_kernel(
    x, counts, partials, batch, item_rows, frame_rows, channels,
    INPUT_RELU: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Sum the values and their squares, relative to the first row to avoid cancellation."""
    columns, is_column = _locate_channels(channels, TILE_CHANNELS)
    origin = _load_input(x + columns, is_column, INPUT_RELU)
    sums = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    squares = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    tile_count = batch * tl.cdiv(item_rows, TILE_ROWS)
    for index in range(tl.program_id(1), tile_count, tl.num_programs(1)):
        tile = tile_count - 1 - index
        item, rows, is_valid = _locate_tile(tile, counts, item_rows, frame_rows, TILE_ROWS)
        offsets = (item * item_rows + rows) * channels + columns
        values = _load_input(x + offsets, is_valid & is_column, INPUT_RELU)
        values = tl.where(is_valid, values - origin, 0.0)
        sums += values
        squares += values * values
    _store_partial_sums(partials, sums, squares, columns, channels)


@triton.jit(do_not_specialize=[*_SIZES, *_RESIDUAL_SIZES, "partial_count"])
def normalize_kernel(
    x, y, counts, weight, bias, running_mean, running_var, step_counter, partials, statistics,
    item_scale, residual, residual_scale, residual_rows, residual_start, residual_stride,
    partial_count, eps, momentum, batch, item_rows, frame_rows, channels,
    INPUT_RELU: tl.constexpr, RELU: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Normalize with the batch statistics in ``partials``, or else with the running statistics.

    Without ``running_mean`` only ``weight`` and ``bias`` apply, and ``weight`` is optional too.
    """
    columns, is_column = _locate_channels(channels, TILE_CHANNELS)
    mean = tl.zeros((1, TILE_CHANNELS), tl.float32)
    scale = mean + 1
    if running_mean is not None:
        mean = load_float(running_mean + columns, is_column)
        variance = load_float(running_var + columns, is_column)
        if partials is not None:
            count = _count_valid_rows(counts, batch, item_rows, frame_rows)
            inverse_count = tl.where(count > 1, 1 / tl.maximum(count, 1.0), 0.0)
            sums, squares = _add_partial_sums(
                partials, partial_count, columns, channels, TILE_CHANNELS
            )
            offset = sums * inverse_count
            batch_mean = _load_input(x + columns, is_column, INPUT_RELU) + offset
            batch_variance = apply_relu(squares * inverse_count - offset * offset)
            unbiased_variance = batch_variance * count / tl.maximum(count - 1, 1.0)
            new_mean = mean + momentum * (batch_mean - mean)
            new_variance = variance + momentum * (unbiased_variance - variance)
            # Other programs use the running statistics only if count <= 1, when none is written.
            mean = tl.where(count > 1, batch_mean, mean)
            variance = tl.where(count > 1, batch_variance, variance)
            tl.debug_barrier()  # every warp has read the running statistics
            if tl.program_id(1) == 0:
                if count > 1:
                    tl.store(running_mean + columns, new_mean, is_column)
                    tl.store(running_var + columns, new_variance, is_column)
                tl.store(statistics + columns, mean, is_column)
                tl.store(statistics + channels + columns, tl.rsqrt(variance + eps), is_column)
                if tl.program_id(0) == 0:
                    tl.store(statistics + 2 * channels, inverse_count)
                    tl.atomic_add(step_counter, 1, sem="relaxed")
        scale = tl.rsqrt(variance + eps)
    if weight is not None:
        scale *= load_float(weight + columns, is_column)
    shift = load_float(bias + columns, is_column)

    tile_count = batch * tl.cdiv(item_rows, TILE_ROWS)
    for tile in range(tl.program_id(1), tile_count, tl.num_programs(1)):
        item, rows, is_valid = _locate_tile(tile, counts, item_rows, frame_rows, TILE_ROWS)
        offsets = (item * item_rows + rows) * channels + columns
        values = (_load_input(x + offsets, is_valid & is_column, INPUT_RELU) - mean) * scale + shift
        if item_scale is not None:
            values *= load_float(item_scale + item * channels + columns, is_column)
        if residual is not None:
            source_rows = item * residual_rows + residual_start + rows * residual_stride
            pointers = residual + source_rows * channels + columns
            values += residual_scale * load_float(pointers, is_valid & is_column)
        if RELU:
            values = apply_relu(values)
        tl.store(y + offsets, tl.where(is_valid, values, 0.0), (rows < item_rows) & is_column)


@triton.jit
def _load_channel_constants(statistics, weight, bias, columns, channels):
    mean = load_float(statistics + columns, columns < channels)
    inverse_std = load_float(statistics + channels + columns, columns < channels)
    scale = inverse_std * load_float(weight + columns, columns < channels)
    return mean, inverse_std, scale, load_float(bias + columns, columns < channels)


@triton.jit
def _load_relu_input_grad(y_grad, y, offsets, mask, normalized, RELU: tl.constexpr):
    """Return the gradient before the output ReLU, whose input is ``normalized`` without ``y``."""
    grad = load_float(y_grad + offsets, mask)
    if RELU:
        if y is not None:
            normalized = load_float(y + offsets, mask)
        grad = tl.where(normalized <= 0, 0.0, grad)
    return grad


@triton.jit(do_not_specialize=_SIZES)
def sum_gradients_kernel(
    x, y, y_grad, counts, weight, bias, statistics, item_scale, partials,
    batch, item_rows, frame_rows, channels,
    INPUT_RELU: tl.constexpr, RELU: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Sum the gradient at the norm's output, and its product with the centered input."""
    columns, is_column = _locate_channels(channels, TILE_CHANNELS)
    mean, _, scale, shift = _load_channel_constants(statistics, weight, bias, columns, channels)
    sums = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    products = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    tile_count = batch * tl.cdiv(item_rows, TILE_ROWS)
    for index in range(tl.program_id(1), tile_count, tl.num_programs(1)):
        tile = tile_count - 1 - index
        item, rows, is_valid = _locate_tile(tile, counts, item_rows, frame_rows, TILE_ROWS)
        offsets, mask = (item * item_rows + rows) * channels + columns, is_valid & is_column
        centered = _load_input(x + offsets, mask, INPUT_RELU) - mean
        grad = _load_relu_input_grad(y_grad, y, offsets, mask, centered * scale + shift, RELU)
        if item_scale is not None:
            grad *= load_float(item_scale + item * channels + columns, is_column)
        sums += grad
        products += grad * centered
    _store_partial_sums(partials, sums, products, columns, channels)


@triton.jit(do_not_specialize=[*_SIZES, *_RESIDUAL_SIZES, "partial_count"])
def input_gradient_kernel(
    x, y, y_grad, counts, weight, bias, statistics, item_scale, partials,
    x_grad, weight_grad, bias_grad,
    residual_grad, residual_scale, residual_rows, residual_start, residual_stride,
    partial_count, batch, item_rows, frame_rows, channels,
    INPUT_RELU: tl.constexpr, RELU: tl.constexpr,
    TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Write the gradients of the input, the parameters and the residual."""
    columns, is_column = _locate_channels(channels, TILE_CHANNELS)
    mean, inverse_std, scale, shift = _load_channel_constants(
        statistics, weight, bias, columns, channels
    )
    sums, products = _add_partial_sums(partials, partial_count, columns, channels, TILE_CHANNELS)
    if weight_grad is not None:  # noqa: SIM102 (this condition is static)
        if tl.program_id(1) == 0:
            tl.store(weight_grad + columns, products * inverse_std, is_column)
            tl.store(bias_grad + columns, sums, is_column)
    inverse_count = tl.load(statistics + 2 * channels)  # 0 if the running statistics were used
    mean_term = sums * inverse_count
    variance_term = products * inverse_count * inverse_std * inverse_std

    tile_count = batch * tl.cdiv(item_rows, TILE_ROWS)
    for tile in range(tl.program_id(1), tile_count, tl.num_programs(1)):
        item, rows, is_valid = _locate_tile(tile, counts, item_rows, frame_rows, TILE_ROWS)
        offsets, mask = (item * item_rows + rows) * channels + columns, is_valid & is_column
        is_stored = (rows < item_rows) & is_column
        values = _load_input(x + offsets, mask, INPUT_RELU)
        centered = values - mean
        grad = _load_relu_input_grad(y_grad, y, offsets, mask, centered * scale + shift, RELU)
        if residual_grad is not None:
            target_rows = item * residual_rows + residual_start + rows * residual_stride
            pointers = residual_grad + target_rows * channels + columns
            tl.store(pointers, residual_scale * grad, is_stored)
        if item_scale is not None:
            grad *= load_float(item_scale + item * channels + columns, is_column)
        grad = scale * (grad - mean_term - centered * variance_term)
        if INPUT_RELU:
            grad = tl.where(values <= 0, 0.0, grad)
        tl.store(x_grad + offsets, tl.where(is_valid, grad, 0.0), is_stored)
