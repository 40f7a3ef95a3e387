"""Convolutions on ``[batch, time, channels]`` and ``[batch, time, bins, channels]``.

In that layout a pointwise convolution is one matrix product, and the others use the
channels-last image kernels without a copy.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.kernels.cpu_depthwise import CpuDepthwiseConv, convolve_row, view_as_frames
from sb_espnet_ext.nnet.padding import is_eager_on_cpu
from sb_espnet_ext.nnet.precision import get_compute_dtype


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, stride: int = 1, margin: int = 0
) -> Tensor:
    """Convolve ``x`` along time, with ``margin`` zeros at both ends. ``weight`` sets the groups."""
    if (
        is_eager_on_cpu(x)
        and weight.requires_grad
        and torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
        and bias is None
        and weight.shape[:2] == (x.shape[2], 1)
    ):
        return view_as_frames(CpuDepthwiseConv.apply(x, weight, stride, margin))
    return view_as_frames(convolve_row(x, weight, bias, stride, margin))


class Geometry(NamedTuple):
    """The stride, zero padding and dilation of a convolution, each as (height, width)."""

    stride: tuple[int, int] = (1, 1)
    margin: tuple[int, int] = (0, 0)
    dilation: tuple[int, int] = (1, 1)


class Convolution(nn.Module):
    """The base class of TDNN-F's and SE-ResNet's convolutions."""

    weight: nn.Parameter
    bias: nn.Parameter | None
    geometry: Geometry
    packed: Callable[[Tensor, bool], Tensor] | None = None  # set by Accelerated

    def get_kernel(self) -> Tensor:
        """Return the weight in the shape that ``conv2d`` expects."""
        return self.weight

    def convolve(self, x: Tensor, relu: bool) -> Tensor:
        """Apply ``conv2d``, and ReLU if ``relu``, to ``[batch, height, width, channels]``."""
        if self.packed is not None:
            return self.packed(x, relu)
        kernel = self.get_kernel()
        stride, margin, dilation = self.geometry
        is_pointwise = kernel.shape[2:] == (1, 1) and margin == (0, 0)
        if is_pointwise and stride != (1, 1) and kernel.shape[1] % 16 and is_eager_on_cpu(x):
            # With few channels, oneDNN's strided backward pass corrupts the heap on AVX2.
            x, stride = x[:, :: stride[0], :: stride[1]].contiguous(), (1, 1)
        image = x.permute(0, 3, 1, 2)
        is_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if is_fp32 and is_eager_on_cpu(x) and torch.backends.mkldnn.is_available():
            # conv2d dispatches pointwise kernels to BLAS, which on AMD has half of oneDNN's speed.
            y = torch.mkldnn_convolution(image, kernel, self.bias, margin, stride, dilation, 1)
        else:
            if x.is_cuda:  # one copy, where autocast and cuDNN would make one each in both passes
                kernel = kernel.to(get_compute_dtype(x), memory_format=torch.channels_last)
            y = F.conv2d(image, kernel, self.bias, stride, margin, dilation)
        return (y.relu_() if relu else y).permute(0, 2, 3, 1)
