"""The CPU back end of the strided convolutions in ESPnet's ``conv2d8`` subsampling."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class CpuStridedConv2d(torch.autograd.Function):
    """A 3 x 3 convolution of stride 2 whose weight gradient is one matrix product for each tap.

    On channels-last input, oneDNN's weight gradient takes twice as long.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return F.conv2d(x, weight, bias, stride=2)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        x_grad, _, _ = torch.ops.aten.convolution_backward(
            grads[0],
            x,
            weight,
            None,
            [2, 2],
            [0, 0],
            [1, 1],
            False,
            [0, 0],
            1,
            [True, False, False],
        )
        rows = grads[0].permute(0, 2, 3, 1).flatten(0, 2)  # [positions, outputs]
        patches = x.permute(0, 2, 3, 1).unfold(1, 3, 2).unfold(2, 3, 2)
        taps = [rows.T @ patches[..., i, j].flatten(0, 2) for i in range(3) for j in range(3)]
        return x_grad, torch.stack(taps, dim=2).view_as(weight), rows.sum(0)
