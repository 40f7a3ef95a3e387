"""Tiling and launch utilities of the Triton back ends.

Sizes that depend on the batch are never specialized, so a new length compiles nothing.
"""

# Triton compiles a kernel's annotations as types, so only constants have them.
# mypy: allow-untyped-defs

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ROWS = 64
PROGRAMS_PER_MULTIPROCESSOR = 4
INTERPRETER_PROGRAM_COUNT = 3

_compiled_kernels: dict[tuple[Any, ...], Any] = {}


def divide_up(dividend: int, divisor: int) -> int:
    """Return the quotient, rounded up. ``triton.cdiv`` takes microseconds on the host."""
    return -(-dividend // divisor)


def select_tile_channels(channels: int) -> int:
    """Return the number of channels in a tile of a tensor with ``channels`` channels."""
    return 32 if channels % 64 else 64


@cache
def count_resident_programs(device: torch.device) -> int:
    """Return the number of programs of a kernel that loops over tiles on ``device``."""
    if device.type != "cuda":
        return INTERPRETER_PROGRAM_COUNT
    multiprocessor_count = torch.cuda.get_device_properties(device).multi_processor_count
    return PROGRAMS_PER_MULTIPROCESSOR * multiprocessor_count


def count_item_rows(x: Tensor) -> tuple[int, int]:
    """Return the rows of an item and of a frame, for ``[batch, time, (bins,) channels]``."""
    frame_rows = x.shape[2] if x.dim() == 4 else 1
    return x.shape[1] * frame_rows, frame_rows


def launch_kernel(
    kernel: Any,
    grid: tuple[int, int, int],
    tensors: Sequence[Any],
    scalars: Sequence[float],
    constants: Sequence[int],
) -> None:
    """Launch ``kernel`` on the device of ``tensors[0]``, with its arguments in this order.

    After the first launch the compiled kernel is called directly, which skips Triton's dispatch on
    the host. Of the integer ``scalars`` only the last may be specialized.
    """
    device_index = tensors[0].get_device()
    if device_index < 0:  # the interpreter
        kernel[grid](*tensors, *scalars, *constants)
        return
    if device_index != torch.cuda.current_device():
        with torch.cuda.device(device_index):
            launch_kernel(kernel, grid, tensors, scalars, constants)
        return
    key: list[Any] = [id(kernel), scalars[-1], *constants]
    addresses = []
    for tensor in tensors:
        address = None if tensor is None else tensor.data_ptr()
        addresses.append(address)
        key.append(address and (tensor.dtype, tensor.get_device(), address % 16))
    compiled = _compiled_kernels.get(tuple(key))
    if compiled is not None:
        compiled[grid](*addresses, *scalars, *constants)
        return
    for parameter, value in zip(kernel.params[len(tensors) :], scalars[:-1], strict=False):
        assert parameter.do_not_specialize or isinstance(value, float), parameter.name
    _compiled_kernels[tuple(key)] = kernel[grid](*tensors, *scalars, *constants)


@triton.jit
def load_valid_rows(counts, item, item_rows, frame_rows):
    """Return the number of valid rows of ``item``. ``counts`` is in frames, or None."""
    valid_rows = item_rows
    if counts is not None:
        valid_rows = tl.minimum(tl.load(counts + item).to(tl.int32) * frame_rows, item_rows)
    return valid_rows


@triton.jit
def load_float(pointers, mask):
    """Load as fp32, with zeros outside ``mask``."""
    return tl.load(pointers, mask, other=0.0).to(tl.float32)


@triton.jit
def apply_relu(x):
    """ReLU that propagates NaN, which ``tl.maximum`` drops."""
    return tl.where(x < 0, 0.0, x)
