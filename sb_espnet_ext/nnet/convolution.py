"""Convolutions along time, each with the batch norm that follows it."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.channels_last import convolve
from sb_espnet_ext.nnet.fused_operations import FusedOperations
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend, create_test_padding
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding, get_counts, zero_padding


def pad_for_convolution(
    x: Tensor, padding: Padding | None, width: int, stride: int, causal: bool
) -> tuple[Tensor, int]:
    """Prepare ``x`` for a convolution of odd ``width``; return it and the margin still to add.

    Causal output i ends at input ``stride * i``. Otherwise the rule is TensorFlow's "same": at
    stride 2, output i is centered on input 2i if the item's length is odd, and else on 2i + 1.
    """
    if causal:
        return F.pad(x, (0, 0, width - 1, 0)), 0
    x = zero_padding(x, padding)
    half = width // 2
    if stride == 1:
        return x, half
    if padding is None:
        # F.pad would write the whole tensor twice, and copy its gradient.
        zeros = x.new_zeros(x.shape[0], half, x.shape[2])
        return torch.cat([zeros[:, 1 - x.shape[1] % 2 :], x, zeros], dim=1), 0
    x = F.pad(x, (0, 0, half, half + 1))
    is_odd = (padding.counts % 2 == 1).view(-1, 1, 1)
    return torch.where(is_odd, x[:, :-1], x[:, 1:]), 0


def _create_glorot_weight(outputs: int, inputs: int, width: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(outputs, inputs, width)))


class ConvNorm(nn.Module):
    """A convolution of stride 1 that keeps the length, and an optional batch norm.

    Arguments
    ---------
    inputs, outputs : int
        The numbers of channels.
    width : int
        The odd width of the kernel.
    bias : bool
        Whether the convolution has a bias.
    norm : MaskedBatchNorm, optional
        The norm that follows.
    causal : bool
        Whether to pad on the left only.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        width: int = 1,
        *,
        bias: bool = False,
        norm: MaskedBatchNorm | None = None,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.width = width
        self.causal = causal
        self.weight = _create_glorot_weight(outputs, inputs, width)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.norm = norm

    def forward(
        self,
        x: Tensor,
        padding: Padding | None = None,
        relu: bool = False,
        residual: Tensor | None = None,
    ) -> Tensor:
        """Convolve ``x``, normalize, add ``residual``, and apply ReLU if ``relu``."""
        if self.width > 1:
            x, margin = pad_for_convolution(x, padding, self.width, 1, self.causal)
            x = convolve(x, self.weight, self.bias, margin=margin)
        elif x.is_cuda and self.training:
            # A CUDA graph must not use cuBLAS's workspace, which torch.compile may free.
            x = convolve(x, self.weight, self.bias)
        else:
            x = F.linear(x, self.weight.squeeze(2), self.bias)
        fused = FusedOperations(residual=residual)
        if self.norm is not None:
            return self.norm(x, padding, relu, fused)
        x = fused.apply_to_output(x)
        return x.relu_() if relu else x

    @torch.no_grad()
    def fuse(self) -> None:
        """Fold the norm into the convolution, in place."""
        if self.norm is not None:
            self.weight, self.bias = map(nn.Parameter, self.norm.fold(self.weight, self.bias))
            self.norm = None


class MultiScaleConv(nn.Module):
    """MTConv: the sum of depthwise convolutions of several widths, and its batch norm.

    The branches share one norm, so their kernels are added first and the sum costs one
    convolution. With ``branch_norm`` each has its own, and they merge only in ``fuse``.

    Arguments
    ---------
    channels : int
        The number of channels, in and out.
    scales : sequence of int
        The widths of the branches: odd, and at least 3.
    stride : int
        1 or 2.
    branch_norm : bool
        Whether to normalize each branch before the sum, instead of the sum.
    causal : bool
        Whether the branches end at the current frame, instead of being centered on it.
    eps : float
        The epsilon of the norms.
    """

    def __init__(
        self,
        channels: int,
        scales: Sequence[int] = (9, 7, 5, 3),
        *,
        stride: int = 1,
        branch_norm: bool = False,
        causal: bool = False,
        eps: float = 1e-5,
    ) -> None:
        super().__init__()
        if not (
            isinstance(scales, Sequence)
            and scales
            and all(isinstance(scale, int) and scale >= 3 and scale % 2 for scale in scales)
        ):
            raise ValueError(f"scales must list odd widths of at least 3, found {scales!r}")
        if stride not in (1, 2):
            raise ValueError(f"stride must be 1 or 2, found {stride!r}")
        self.width = max(scales)
        self.stride = stride
        self.causal = causal
        self.kernels = nn.ParameterList(
            _create_glorot_weight(channels, 1, scale) for scale in scales
        )
        self.norms = nn.ModuleList(
            MaskedBatchNorm(channels, eps) for _ in range(len(scales) if branch_norm else 1)
        )
        self.bias: nn.Parameter | None = None

    def forward(self, x: Tensor, padding: Padding | None = None, relu: bool = False) -> Tensor:
        """Convolve ``x``, normalize, and apply ReLU if ``relu``. ``padding`` describes ``x``."""
        branches = self._convolve_branches(x, padding)
        padding = None if padding is None else padding.strided(self.stride)
        if len(self.norms) == 1:
            return self.norms[0](branches[0], padding, relu)
        if self.norms:
            branches = [norm(y, padding) for norm, y in zip(self.norms, branches, strict=True)]
        y = sum(branches[1:], branches[0])
        return y.relu_() if relu else y

    def _convolve_branches(self, x: Tensor, padding: Padding | None) -> list[Tensor]:
        kernels = self._build_branch_kernels()
        if can_use_backend(_create_depthwise_probe, x):
            from sb_espnet_ext.nnet.kernels.triton_depthwise import TritonDepthwiseConv

            geometry = get_counts(padding), self.stride, self.causal
            branches = [TritonDepthwiseConv.apply(x, kernel, *geometry) for kernel in kernels]
            return branches if self.bias is None else [y.add_(self.bias) for y in branches]
        x, margin = pad_for_convolution(x, padding, self.width, self.stride, self.causal)
        return [
            convolve(x, kernel, self.bias, stride=self.stride, margin=margin) for kernel in kernels
        ]

    def _build_branch_kernels(self) -> list[Tensor]:
        """Return one kernel of the full width for each norm."""
        kernels = []
        for kernel in self.kernels:
            margin = self.width - kernel.shape[2]
            left = margin if self.causal else margin // 2
            kernels.append(F.pad(kernel, (left, margin - left)) if margin else kernel)
        return kernels if len(self.norms) > 1 else [sum(kernels[1:], kernels[0])]

    @torch.no_grad()
    def fuse(self) -> None:
        """Merge the branches and their norms into one kernel and a bias, in place."""
        if self.norms:
            norms = cast(Iterable[MaskedBatchNorm], self.norms)
            folded = map(MaskedBatchNorm.fold, norms, self._build_branch_kernels())
            kernels, biases = zip(*folded, strict=True)
            self.kernels = nn.ParameterList([torch.stack(kernels).sum(0)])
            self.bias = nn.Parameter(torch.stack(biases).sum(0))
            self.norms = nn.ModuleList()


def _create_depthwise_probe() -> ProbeCase:
    def call(layer: MultiScaleConv, x: Tensor) -> Tensor:
        padding = create_test_padding(x)
        return zero_padding(layer(x, padding), padding.strided(2))

    return MultiScaleConv(32, (9,), stride=2), call, (2, 40, 32)
