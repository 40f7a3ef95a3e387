"""The CPU back end of masked batch normalization in training."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from sb_espnet_ext.nnet.padding import Padding


def _view_frames(x: Tensor) -> Tensor:
    """Return one row a frame. A row of few channels would be too short to vectorize."""
    return x.view(x.shape[0] * x.shape[1], -1)


def _sum_moments(frames: Tensor, channels: int, dtype: torch.dtype) -> Tensor:
    """Return the sum and the sum of squares of each channel of ``[frames, bins * channels]``."""
    unused = frames.new_zeros(2, frames.shape[1], dtype=dtype)  # they set the kernel's precision
    mean, variance = torch.batch_norm_update_stats(frames, unused[0], unused[1], 0.0)
    moments = torch.stack([mean.double(), variance.double() + mean.double().square()])
    return moments.view(2, -1, channels).sum(1) * len(frames)


class CpuMaskedBatchNorm(torch.autograd.Function):
    """Torch's kernels over all frames, corrected for the padded ones, so no mask is applied."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        norm: Any,
        padding: Padding,
        relu: bool,
    ) -> Tensor:
        x, rows = x.contiguous(), padding.rows()
        values, frames = x.view(-1, len(weight)), _view_frames(x)
        count = len(values) // len(frames) * (len(frames) - len(rows))
        compute_dtype = torch.promote_types(weight.dtype, torch.float32)
        moments = _sum_moments(frames, len(weight), compute_dtype) / count
        if len(rows):
            moments -= (
                _sum_moments(frames.index_select(0, rows), len(weight), compute_dtype) / count
            )
        mean, variance = moments[0].to(compute_dtype), (moments[1] - moments[0].square()).relu()
        variance, weight, bias = (tensor.to(compute_dtype) for tensor in (variance, weight, bias))
        norm.update_running_statistics(mean, variance * (count / (count - 1)))

        y = torch.empty_like(x)
        outputs = {"out": y.view_as(values), "save_mean": mean[:0], "save_invstd": mean[:0]}
        torch.ops.aten.native_batch_norm.out(
            values, weight, bias, mean, variance, False, 0.0, norm.eps, **outputs
        )
        _view_frames(y).index_fill_(0, rows, 0)
        ctx.save_for_backward(values, weight, y.relu_() if relu else None)
        ctx.statistics = mean, torch.rsqrt(variance + norm.eps), rows, count
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, relu_output = ctx.saved_tensors
        mean, inverse_std, rows, count = ctx.statistics
        grad = grads[0].contiguous()
        if relu_output is None:
            grad = _view_frames(grad).index_fill(0, rows, 0)
        else:  # which clears the padded frames too
            grad = torch.ops.aten.threshold_backward(grad, relu_output, 0)

        # The kernel divides its two sums by all values. Scaling inverse_std up and weight down
        # corrects the variance term, and a constant corrects the mean term.
        correction = (len(values) / count) ** 0.5
        x_grad, weight_grad, bias_grad = torch.ops.aten.native_batch_norm_backward(
            grad.view_as(values),
            values,
            weight / correction,
            None,
            None,
            mean,
            inverse_std * correction,
            True,
            0.0,
            [True] * 3,
        )
        x_grad = x_grad.view(grads[0].shape)
        constant = weight * inverse_std * bias_grad * (1 / count - 1 / len(values))
        constants = constant.to(grad.dtype).expand(x_grad.shape[2:]).flatten()
        _view_frames(x_grad).sub_(constants).index_fill_(0, rows, 0)
        return x_grad, weight_grad / correction, bias_grad, None, None, None
