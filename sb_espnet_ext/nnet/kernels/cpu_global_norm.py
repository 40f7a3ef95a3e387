"""The CPU back end of PReLU with global layer norm. It saves only its input for the backward pass.

Autograd saves four tensors for the formula, and torch's PReLU gradient is not vectorized on a CPU.
"""

from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb_espnet_ext.nnet.padding import Padding


@lru_cache(maxsize=1)  # all norms of a network share one Padding
def _index_padding(padding: Padding, channels: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the padded rows, the mask of valid frames, and each item's number of valid values."""
    value_count = padding.counts.view(-1, 1, 1) * channels
    return padding.rows(), ~padding.is_padded.transpose(1, 2), value_count


def _zero_rows_(x: Tensor, rows: Tensor) -> Tensor:
    """Zero ``rows`` of the flattened batch and time axes, without a pass over the other rows."""
    x.view(-1, x.shape[2]).index_fill_(0, rows, 0)
    return x


class CpuGlobalNorm(torch.autograd.Function):
    """``prelu_global_norm`` with in-place operations and an analytic gradient."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, slope: Tensor, gain: Tensor, bias: Tensor, padding: Padding, eps: float
    ) -> Tensor:
        ctx.slope = float(slope)
        padded_rows, ctx.is_valid, value_count = _index_padding(padding, x.shape[2])
        y = _zero_rows_(F.leaky_relu(x, ctx.slope), padded_rows)
        # Sum each frame, then the frames in float64, so that the error does not grow with length.
        total = y.sum(2, keepdim=True).double().sum(1, keepdim=True)
        norms = torch.linalg.vector_norm(y, dim=2, keepdim=True).double()
        mean = total / value_count
        variance = (norms.square().sum(1, keepdim=True) / value_count - mean.square()).relu()
        mean, inverse_std = mean.to(gain.dtype), torch.rsqrt(variance + eps).to(gain.dtype)
        ctx.save_for_backward(x, gain, mean, inverse_std, value_count, padded_rows)
        scale = gain * inverse_std  # [batch, 1, channels]
        shift = bias - mean * scale
        torch.addcmul(shift.to(y.dtype), y, scale.to(y.dtype), out=y)
        return _zero_rows_(y, padded_rows)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, gain, mean, inverse_std, value_count, padded_rows = ctx.saved_tensors
        grad = grads[0].contiguous()
        y = F.leaky_relu(x, ctx.slope)
        scratch = _zero_rows_(grad * y, padded_rows)
        bias_grad = (ctx.is_valid.to(grad.dtype) @ grad).to(gain.dtype)  # of each item
        gain_grad = (scratch.sum(1, keepdim=True) - mean * bias_grad) * inverse_std

        # The gradient at y is scale * grad + variance_term * y + mean_term.
        scale = gain * inverse_std
        scale_per_value = scale / value_count
        variance_term = -(scale_per_value * gain_grad).sum(2, keepdim=True) * inverse_std
        mean_term = -(scale_per_value * bias_grad).sum(2, keepdim=True) - variance_term * mean
        offset, factor = (
            term.expand_as(scale).to(y.dtype).contiguous()  # vectorizes only along the channels
            for term in (mean_term, variance_term)
        )
        y_grad = torch.addcmul(offset, y, factor, out=y).addcmul_(grad, scale.to(y.dtype))
        _zero_rows_(y_grad, padded_rows)

        slope_grad = torch.clamp(x, max=0, out=scratch).view(-1) @ y_grad.view(-1)
        x_grad = torch.ops.aten.leaky_relu_backward(y_grad, x, ctx.slope, False, grad_input=y_grad)
        return x_grad, slope_grad[None], gain_grad.sum((0, 1)), bias_grad.sum((0, 1)), None, None
