# mypy: allow-untyped-defs
"""The Triton back end of ``MultiMask``'s ReLU and product: one kernel a pass for all speakers."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

BLOCK_SIZE = 1024


@triton.jit
def _locate_block(row_count, ROW_SIZE: tl.constexpr, BLOCK: tl.constexpr):
    # The constant factor of the size lets the compiler vectorize for every row_count.
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    return offsets, offsets < row_count.to(tl.int64) * ROW_SIZE


@triton.jit(do_not_specialize=["row_count"])
def _apply_masks(
    x_ptr, score_ptrs, mask_ptrs, y_ptrs,
    row_count, ROW_SIZE: tl.constexpr, SPEAKERS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    offsets, in_bounds = _locate_block(row_count, ROW_SIZE, BLOCK)
    x = tl.load(x_ptr + offsets, in_bounds).to(tl.float32)
    for speaker in tl.static_range(SPEAKERS):
        score = tl.load(score_ptrs[speaker] + offsets, in_bounds).to(tl.float32)
        mask = tl.where(score < 0, 0, score)
        tl.store(mask_ptrs[speaker] + offsets, mask, in_bounds)
        tl.store(y_ptrs[speaker] + offsets, x * mask, in_bounds)


@triton.jit(do_not_specialize=["row_count"])
def _compute_gradients(
    x_ptr, mask_ptrs, y_grad_ptrs, score_grad_ptrs, x_grad_ptr,
    row_count, ROW_SIZE: tl.constexpr, SPEAKERS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    offsets, in_bounds = _locate_block(row_count, ROW_SIZE, BLOCK)
    x = tl.load(x_ptr + offsets, in_bounds).to(tl.float32)
    x_grad = tl.zeros((BLOCK,), tl.float32)
    for speaker in tl.static_range(SPEAKERS):
        mask = tl.load(mask_ptrs[speaker] + offsets, in_bounds).to(tl.float32)
        grad = tl.load(y_grad_ptrs[speaker] + offsets, in_bounds).to(tl.float32)
        x_grad += grad * mask
        tl.store(score_grad_ptrs[speaker] + offsets, tl.where(mask > 0, grad * x, 0), in_bounds)
    tl.store(x_grad_ptr + offsets, x_grad, in_bounds)


def _launch_kernel(kernel: Any, row_size: int, x: Tensor, *arguments: Any) -> None:
    grid = ((x.numel() + BLOCK_SIZE - 1) // BLOCK_SIZE,)
    with torch.cuda.device_of(x):
        kernel[grid](x, *arguments, x.numel() // row_size, row_size, len(arguments[0]), BLOCK_SIZE)


def _allocate_like(tensors: Any) -> tuple[Tensor, ...]:
    return tuple(torch.empty_like(tensor) for tensor in tensors)


class TritonReluMask(torch.autograd.Function):
    """Return ``relu(score)`` for each score, then ``x * relu(score)`` for each.

    All tensors are contiguous, with one shape and dtype, and one axis has the size ``channels``.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, channels: int, *scores: Tensor) -> tuple[Tensor, ...]:
        masks, products = _allocate_like(scores), _allocate_like(scores)
        _launch_kernel(_apply_masks, channels, x, scores, masks, products)
        ctx.save_for_backward(x, *masks)
        ctx.set_materialize_grads(False)
        ctx.channels = channels
        return *masks, *products

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        x, *masks = ctx.saved_tensors
        product_grads = tuple(
            torch.zeros_like(x) if grad is None else grad.contiguous()
            for grad in grads[len(masks) :]
        )
        score_grads, x_grad = _allocate_like(masks), torch.empty_like(x)
        arguments = tuple(masks), product_grads, score_grads, x_grad
        _launch_kernel(_compute_gradients, ctx.channels, x, *arguments)
        for score_grad, mask, mask_grad in zip(score_grads, masks, grads, strict=False):
            if mask_grad is not None:  # only with a loss on the masks
                score_grad += mask_grad * (mask > 0)
        return x_grad, None, *score_grads
