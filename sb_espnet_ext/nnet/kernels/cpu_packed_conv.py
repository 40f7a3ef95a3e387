"""Convolutions for inference on a CPU, with weights packed once in oneDNN's own layout."""

from typing import Any

import torch
from torch import Tensor

ROUNDING_OFFSET = 2.0**23  # added to a float in [0, 255], it leaves the integer in the low byte
VALUES_PER_BLOCK = 2**17  # which stay in the cache during quantization


class PackedConv:
    """A fixed convolution of ``[batch, height, width, channels]``, whose output is of ``dtype``.

    In int8 each output channel's weights have a scale, and the input is scaled by its own range
    in each call, so there is nothing to calibrate.
    """

    def __init__(
        self, kernel: Tensor, bias: Tensor | None, geometry: Any, precision: str, dtype: torch.dtype
    ) -> None:
        self.arguments = kernel, bias, geometry, precision, dtype
        self.precision, self.dtype = precision, dtype
        self.stride, self.margin, self.dilation = map(list, geometry)
        self.operand_dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self.bias = None if bias is None else bias.detach().to(self.operand_dtype)
        kernel = kernel.detach().to(self.operand_dtype)
        typical_shape = [1, kernel.shape[1], 64 if kernel.shape[2] > 1 else 1, 256]
        if precision == "int8":
            self.scales = kernel.abs().amax((1, 2, 3)).clamp(min=1e-30) / 127
            self.zeros = torch.zeros(len(kernel), dtype=torch.int64)
            quantized = (kernel / self.scales.view(-1, 1, 1, 1)).round().to(torch.int8).contiguous()
            self.weight = torch.ops.onednn.qconv_prepack(
                quantized,
                self.scales,
                1.0,
                0,
                self.stride,
                self.margin,
                self.dilation,
                1,
                typical_shape,
            )
        else:
            self.weight = torch.ops.mkldnn._reorder_convolution_weight(
                kernel, self.margin, self.stride, self.dilation, 1, typical_shape
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return PackedConv, self.arguments  # packed weights cannot be copied

    def __call__(self, x: Tensor, relu: bool) -> Tensor:
        activation: tuple[Any, ...] = "relu" if relu else "none", [], ""
        if self.precision == "int8":
            quantized, scale, zero = _quantize_input(x.contiguous())
            y = torch.ops.onednn.qconv2d_pointwise(
                quantized.permute(0, 3, 1, 2),
                scale,
                zero,
                self.weight,
                self.scales,
                self.zeros,
                self.bias,
                self.stride,
                self.margin,
                self.dilation,
                1,
                1.0,
                0,
                self.dtype,
                *activation,
            )
        else:
            y = torch.ops.mkldnn._convolution_pointwise(
                x.to(self.operand_dtype).contiguous().permute(0, 3, 1, 2),
                self.weight,
                self.bias,
                self.margin,
                self.stride,
                self.dilation,
                1,
                *activation,
            )
        return y.permute(0, 2, 3, 1).to(self.dtype)


def _quantize_input(x: Tensor) -> tuple[Tensor, float, int]:
    """Return ``x`` as uint8, with its scale and zero point."""
    low, high = map(float, x.aminmax())
    low, high = min(low, 0), max(high, 0)
    if not high - low < torch.inf:
        raise ValueError("expected finite input, found NaN or infinity")
    scale = max(high - low, 1e-30) / 254  # one level is reserved for the rounding of the zero
    zero = round(-low / scale + 0.4999)
    offset = torch.tensor(ROUNDING_OFFSET + zero)
    quantized = torch.empty_like(x, dtype=torch.uint8)
    blocks = x.view(-1).split(VALUES_PER_BLOCK)
    for block, out in zip(blocks, quantized.view(-1).split(VALUES_PER_BLOCK), strict=True):
        out.copy_(torch.add(offset, block.float(), alpha=1 / scale).view(torch.int32))
    return quantized, scale, zero
