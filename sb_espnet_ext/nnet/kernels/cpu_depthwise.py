"""The CPU back end of a depthwise convolution of ``[batch, time, channels]`` along time."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _view_as_row(x: Tensor) -> Tensor:
    return x.unsqueeze(1).permute(0, 3, 1, 2)  # [batch, channels, 1, time]


def _view_as_column(x: Tensor) -> Tensor:
    return x.unsqueeze(2).permute(0, 3, 1, 2)  # [batch, channels, time, 1]


def view_as_frames(image: Tensor) -> Tensor:
    """Return ``[batch, channels, 1, time]`` as ``[batch, time, channels]``."""
    return image.permute(0, 2, 3, 1).squeeze(1)


def convolve_row(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, margin: int
) -> Tensor:
    """Apply ``conv2d`` to ``x`` as an image of one row; return ``[batch, channels, 1, time]``."""
    groups = int(x.shape[2] // weight.shape[1])
    image = _view_as_row(x)
    return F.conv2d(image, weight.unsqueeze(2), bias, (1, stride), (0, margin), 1, groups)


class CpuDepthwiseConv(torch.autograd.Function):
    """``convolve_row`` with a weight gradient that treats time as the image's height.

    oneDNN's fast kernel for that gradient supports any height but no width above 3, while the other
    two passes are twice as fast along the width.
    """

    @staticmethod
    def forward(x: Tensor, weight: Tensor, stride: int, margin: int) -> Tensor:
        return convolve_row(x, weight, None, stride, margin)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x, weight, ctx.stride, ctx.margin = inputs
        ctx.save_for_backward(x, weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None, None]:
        x, weight = ctx.saved_tensors
        grad = view_as_frames(grads[0])

        def compute_gradients(view: Callable[[Tensor], Tensor], axis: int, mask: list[bool]) -> Any:
            stride, margin = [1, 1], [0, 0]
            stride[axis], margin[axis] = ctx.stride, ctx.margin
            tensors = view(grad), view(x), weight.unsqueeze(3 - axis)
            return torch.ops.aten.convolution_backward(
                *tensors, None, stride, margin, [1, 1], False, [0, 0], len(weight), mask
            )

        weight_grad = compute_gradients(_view_as_column, 0, [False, True, False])[1]
        x_grad = compute_gradients(_view_as_row, 1, [True, False, False])[0]
        return view_as_frames(x_grad), weight_grad.squeeze(3), None, None
