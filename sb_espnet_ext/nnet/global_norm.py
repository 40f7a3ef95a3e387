"""PReLU followed by Conv-TasNet's global layer norm: the formula, and the choice of back end."""

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.kernels.cpu_global_norm import CpuGlobalNorm
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend, create_test_padding
from sb_espnet_ext.nnet.padding import Padding, is_eager_on_cpu, zero_padding


def prelu_global_norm(
    x: Tensor, slope: Tensor, gain: Tensor, bias: Tensor, padding: Padding, eps: float
) -> Tensor:
    """Apply PReLU, then normalize each item over all channels of its valid frames.

    Arguments
    ---------
    x : torch.Tensor
        ``[batch, time, channels]``. Padded frames must be finite.
    slope : torch.Tensor
        PReLU's negative slope, ``[1]``.
    gain, bias : torch.Tensor
        The affine parameters, ``[channels]``.
    padding : Padding
        The valid frames of each item.
    eps : float
        Added to the variance.

    Returns
    -------
    torch.Tensor
        The shape and dtype of ``x``, with zeros in the padded frames.
    """
    if can_use_backend(_create_global_norm_probe, x):
        from sb_espnet_ext.nnet.kernels.triton_global_norm import TritonGlobalNorm

        return TritonGlobalNorm.apply(x.contiguous(), slope, gain, bias, padding.counts, eps)
    if is_eager_on_cpu(x):
        return CpuGlobalNorm.apply(x.contiguous(), slope, gain, bias, padding, eps)
    return compute_reference(x, slope, gain, bias, padding, eps)


def compute_reference(
    x: Tensor, slope: Tensor, gain: Tensor, bias: Tensor, padding: Padding, eps: float
) -> Tensor:
    """Compute ``prelu_global_norm`` in plain torch. Every back end must equal this formula."""
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    y = zero_padding(torch.where(y > 0, y, slope * y), padding)
    value_count = padding.counts.view(-1, 1, 1) * x.shape[2]
    centered = zero_padding(y - y.sum((1, 2), keepdim=True) / value_count, padding)
    variance = centered.square().sum((1, 2), keepdim=True) / value_count
    return zero_padding(centered * torch.rsqrt(variance + eps) * gain + bias, padding).to(x.dtype)


def _create_global_norm_probe() -> ProbeCase:
    def call(parameters: nn.ParameterList, x: Tensor) -> Tensor:
        slope, gain, bias = parameters
        return prelu_global_norm(x, slope, gain, bias, create_test_padding(x), 1e-8)

    return nn.ParameterList(torch.rand(size) for size in (1, 16, 16)), call, (2, 37, 16)
