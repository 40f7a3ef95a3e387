"""The convolution of a time-delay network."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.channels_last import Convolution, Geometry
from sb_espnet_ext.nnet.checks import check_counts, check_positive_integers
from sb_espnet_ext.nnet.kernels.dispatch import can_use_triton
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, is_verified
from sb_espnet_ext.nnet.padding import Padding, prepare_input, zero_padding
from sb_espnet_ext.nnet.precision import get_compute_dtype


class TimeConv(Convolution):
    """A convolution of ``[batch, time, input_size]`` along time.

    The weight is a matrix as in Kaldi, ``[output_size, width * input_size]``, earliest frame first.

    Arguments
    ---------
    input_size, output_size : int
        The numbers of channels.
    width, stride, dilation : int
        The number of taps, the step between outputs, and the step between taps.
    padding : int
        The zeros added at both ends of each item.
    bias : bool
        Whether there is a bias.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int = 1,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        check_positive_integers(
            input_size=input_size,
            output_size=output_size,
            width=width,
            stride=stride,
            dilation=dilation,
        )
        check_counts("padding", [padding], minimum=0)
        self.input_size, self.width, self.stride = input_size, width, stride
        self.geometry = Geometry((1, stride), (0, padding), (1, dilation))
        self.frames_lost = (width - 1) * dilation - 2 * padding  # before the stride
        self.weight = nn.Parameter(torch.empty(output_size, width * input_size))
        self.bias = nn.Parameter(torch.empty(output_size)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.weight.shape[1] ** -0.5)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def get_kernel(self) -> Tensor:
        return self.weight.view(-1, 1, self.width, self.input_size).permute(0, 3, 1, 2)

    def forward(
        self, x: Tensor, lengths: Tensor | Padding | None = None, relu: bool = False
    ) -> Tensor:
        if x.dim() != 3 or x.shape[2] != self.input_size or x.shape[1] <= self.frames_lost:
            raise ValueError(
                f"expected an input of shape [batch, time, {self.input_size}] with at least "
                f"{max(self.frames_lost, 0) + 1} frames, found {list(x.shape)}"
            )
        x, padding = prepare_input(x, lengths)
        if self.geometry.margin[1]:
            x = zero_padding(x, padding)
        # fp32 stays with cuDNN, which uses TF32 by default, while matrix products do not.
        prefers_matmul = can_use_triton(x) and get_compute_dtype(x).itemsize == 2
        if prefers_matmul and is_verified(_create_matmul_probe, x):
            y = self._convolve_by_matmul(x)
            if y is not None:
                return y.relu_() if relu else y
        return self.convolve(x.unsqueeze(1), relu).squeeze(1)

    def _convolve_by_matmul(self, x: Tensor) -> Tensor | None:
        """Return the convolution, or ``None`` if its taps would be copied on the wider side."""
        from sb_espnet_ext.nnet.kernels import triton_time_conv as backend

        weight, bias, dtype = self.weight, self.bias, get_compute_dtype(x)
        taps = self.width, self.stride, self.geometry.dilation[1], self.geometry.margin[1]
        if self.width == self.stride == 1 and not self.frames_lost:
            return F.linear(x, weight, bias)
        if self.input_size < weight.shape[0]:
            return backend.WideningConv.apply(x.to(dtype), weight, bias, taps)
        if bias is None and self.stride == 1:
            return backend.NarrowingConv.apply(x.to(dtype), weight, taps)
        return None

    def get_output_padding(self, padding: Padding | None) -> Padding | None:
        """Return the padding of the output, given the input's ``padding``."""
        return None if padding is None else padding.shortened(self.frames_lost).strided(self.stride)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {len(self.weight)}, width={self.width}, {self.geometry}"


def _create_matmul_probe() -> ProbeCase:
    def call(layers: nn.Module, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, torch.float16):
            return layers(x)

    narrowing = TimeConv(64, 32, 2, dilation=3, bias=False)
    return nn.Sequential(narrowing, TimeConv(32, 64, 2, stride=3)), call, (3, 70, 64)
