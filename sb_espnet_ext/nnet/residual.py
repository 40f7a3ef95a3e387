"""The blocks of SE-ResNet, on ``[batch, time, bins, channels]``, with SpeechBrain's key names."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.channels_last import Convolution, Geometry
from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.fused_operations import NO_OPERATIONS
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend, create_test_padding
from sb_espnet_ext.nnet.norm import MaskedBatchNorm, Norm, can_use_inference_kernel
from sb_espnet_ext.nnet.padding import Padding, get_counts, prepare_input, zero_padding
from sb_espnet_ext.nnet.pooling import average_over_time

Activation = Callable[[], nn.Module]


class ImageConv(Convolution):
    """A square convolution without bias that keeps the size, but for its stride."""

    def __init__(self, inputs: int, outputs: int, width: int, stride: int = 1) -> None:
        super().__init__()
        self.geometry = Geometry((stride, stride), (width // 2, width // 2))
        self.weight = nn.Parameter(torch.empty(outputs, inputs, width, width))
        self.bias = None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.kaiming_normal_(self.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, x: Tensor, relu: bool = False, padding: Padding | None = None) -> Tensor:
        """Convolve ``x``, apply ReLU if ``relu``, and set the output's ``padding`` to zero."""
        if self.bias is None or not can_use_inference_kernel(x):
            return zero_padding(self.convolve(x, relu), padding)
        from sb_espnet_ext.nnet.kernels.triton_batch_norm import normalize_for_inference

        # One pass for the bias, the ReLU and the mask.
        y = F.conv2d(x.permute(0, 3, 1, 2), self.weight, None, *self.geometry).permute(0, 2, 3, 1)
        affine = None, self.bias
        return normalize_for_inference(y, get_counts(padding), affine, None, relu, NO_OPERATIONS)

    @torch.no_grad()
    def fold_norm(self, norm: MaskedBatchNorm | None) -> None:
        """Fold in the norm that follows, if there is one."""
        if norm is not None:
            self.weight, self.bias = map(nn.Parameter, norm.fold(self.weight, self.bias))


def apply_conv_norm_activation(
    x: Tensor,
    conv: ImageConv | None,
    norm: nn.Module | None,
    activation: nn.Module,
    padding: Padding | None,
) -> Tensor:
    """Convolve, normalize and activate, and leave zeros in the ``padding`` of the result."""
    is_relu = type(activation) is nn.ReLU  # which the preceding operation applies in place
    if conv is not None:
        if is_relu and norm is None:
            return conv(x, True, padding)
        x = conv(x)
    if norm is not None:
        x = norm(x, padding, is_relu)
        if is_relu and isinstance(norm, Norm) and norm.zeroes_padding(x):
            return x
    return zero_padding(x if is_relu else activation(x.movedim(3, 1)).movedim(1, 3), padding)


class SqueezeExcitation(nn.Module):
    """A gate for each channel, from the channels' means over an item's valid frames.

    Arguments
    ---------
    channels : int
        The size of the last axis.
    reduction : int
        The ratio of ``channels`` to the size of the gate's hidden layer.
    """

    def __init__(self, channels: int, reduction: int = 1) -> None:
        super().__init__()
        check_positive_integers(channels=channels, reduction=reduction)
        check_positive_integers(**{"channels // reduction": channels // reduction})
        self.fc = nn.Sequential(
            nn.Linear(channels, channels // reduction),
            nn.ReLU(),
            nn.Linear(channels // reduction, channels),
            nn.Sigmoid(),
        )

    def compute_gate(self, x: Tensor, padding: Padding | None) -> Tensor:
        """Return the gate of ``x``, ``[batch, 1, 1, channels]``."""
        return self.fc(average_over_time(x.mean(2), padding)).unsqueeze(1)

    def add_gated(self, x: Tensor, shortcut: Tensor, padding: Padding | None) -> Tensor:
        """Return ``shortcut + x * gate``. The output's padded frames are finite."""
        if not can_use_backend(_create_gate_probe, x):
            return torch.addcmul(shortcut, x, self.compute_gate(x, padding))
        from sb_espnet_ext.nnet.kernels import triton_gate

        return triton_gate.add_gated(x, shortcut, get_counts(padding), self.fc)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        x, padding = prepare_input(x, lengths)
        return x * self.compute_gate(x, padding)


def _create_gate_probe() -> ProbeCase:
    def call(gate: SqueezeExcitation, x: Tensor) -> Tensor:
        padding = create_test_padding(x)
        return zero_padding(gate.add_gated(x + 1, x.sin(), padding), padding)

    return SqueezeExcitation(64), call, (3, 20, 5, 64)


class ResidualBlock(nn.Module):
    """Three times batch norm, activation and convolution, an optional gate, and the shortcut.

    It takes ``(x, lengths=None)``. The output's padded frames are finite.

    Arguments
    ---------
    in_channels, out_channels : int
        The sizes of the last axis.
    stride : int
        On both time and bins.
    reduction : int, optional
        The reduction of the :class:`SqueezeExcitation`. ``None`` omits the gate.
    activation : callable
        A factory for the activation.

    Example
    -------
    >>> ResidualBlock(4, 8, stride=2)(torch.rand(2, 51, 20, 4)).shape
    torch.Size([2, 26, 10, 8])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        stride: int = 1,
        reduction: int | None = 1,
        activation: Activation = nn.ReLU,
    ) -> None:
        super().__init__()
        check_positive_integers(in_channels=in_channels, out_channels=out_channels, stride=stride)
        self.in_channels, self.stride = in_channels, stride
        self.activation = activation()
        self.bn1 = MaskedBatchNorm(in_channels)
        self.conv1 = ImageConv(in_channels, out_channels, 3, stride)
        self.bn2: MaskedBatchNorm | None = MaskedBatchNorm(out_channels)
        self.conv2 = ImageConv(out_channels, out_channels, 3)
        self.bn3: MaskedBatchNorm | None = MaskedBatchNorm(out_channels)
        self.conv3 = ImageConv(out_channels, out_channels, 1)
        self.downsample = None
        if stride != 1 or in_channels != out_channels:
            shortcut = ImageConv(in_channels, out_channels, 1, stride)
            self.downsample = nn.ModuleList([shortcut, MaskedBatchNorm(out_channels)])
        self.se = None if reduction is None else SqueezeExcitation(out_channels, reduction)

    def forward(self, x: Tensor, lengths: Tensor | Padding | None = None) -> Tensor:
        if x.dim() != 4 or x.shape[3] != self.in_channels:
            raise ValueError(
                f"expected an input of shape [batch, time, bins, {self.in_channels}], "
                f"found {list(x.shape)}"
            )
        x, padding = prepare_input(x, lengths)
        y = apply_conv_norm_activation(x, None, self.bn1, self.activation, padding)
        padding = self.get_output_padding(padding)
        y = apply_conv_norm_activation(y, self.conv1, self.bn2, self.activation, padding)
        y = self.conv3(
            apply_conv_norm_activation(y, self.conv2, self.bn3, self.activation, padding)
        )
        if self.downsample is not None:
            conv, *norms = self.downsample
            x = norms[0](conv(x), padding) if norms else conv(x)
        return x + y if self.se is None else self.se.add_gated(y, x, padding)

    def get_output_padding(self, padding: Padding | None) -> Padding | None:
        return None if padding is None else padding.strided(self.stride)

    def fuse(self) -> None:
        """Fold each norm that follows a convolution into it, in place."""
        self.conv1.fold_norm(self.bn2)
        self.conv2.fold_norm(self.bn3)
        self.bn2 = self.bn3 = None
        if self.downsample is not None and len(self.downsample) > 1:
            ImageConv.fold_norm(*self.downsample)
            del self.downsample[1]
