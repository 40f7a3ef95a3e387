"""The blocks of TDNN-F. Each takes ``(x, lengths=None)``; padded output frames are finite."""

from collections.abc import Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_counts
from sb_espnet_ext.nnet.dropout import TimeSharedDropout
from sb_espnet_ext.nnet.fused_operations import FusedOperations
from sb_espnet_ext.nnet.kernels.dispatch import can_use_triton
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding, prepare_input
from sb_espnet_ext.nnet.semi_orthogonal import SemiOrthogonalConv, SemiOrthogonalLinear
from sb_espnet_ext.nnet.time_conv import TimeConv

KALDI_EPS = 1e-3


def create_batch_norm(channels: int, stages: int) -> MaskedBatchNorm:
    """Return Kaldi's norm, which has no parameters, for ``stages=2``, and torch's for 3."""
    if stages not in (2, 3):
        raise ValueError(f"stages must be 2 or 3, found {stages!r}")
    is_kaldi_norm = stages == 2
    return MaskedBatchNorm(channels, KALDI_EPS if is_kaldi_norm else 1e-5, affine=not is_kaldi_norm)


class TDNNLayer(nn.Module):
    """A convolution with bias, ReLU, an optional batch norm, and dropout.

    Arguments
    ---------
    input_size, output_size, width, stride, dilation : int
        As in :class:`TimeConv`.
    padding : int, optional
        The zeros at both ends. The default keeps the length under an odd width.
    norm : bool or MaskedBatchNorm
        Whether there is a batch norm, or the one to use.
    dropout, dropout_steps
        The proportion or schedule of :class:`TimeSharedDropout`, and its total steps.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int = 5,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int | None = None,
        norm: bool | MaskedBatchNorm = True,
        dropout: float | str = 0.0,
        dropout_steps: int | None = None,
    ) -> None:
        super().__init__()
        padding = width // 2 * dilation if padding is None else padding
        self.conv = TimeConv(
            input_size, output_size, width, stride=stride, dilation=dilation, padding=padding
        )
        self.norm = MaskedBatchNorm(output_size) if norm is True else norm or None
        self.dropout = TimeSharedDropout(dropout, dropout_steps)

    def forward(self, x: Tensor, lengths: Tensor | Padding | None = None) -> Tensor:
        x, padding = prepare_input(x, lengths)
        if self.norm is None:
            return self.dropout(self.conv(x, padding, relu=True))
        defers_relu = can_use_triton(x)  # to the norm's kernel
        x = self.conv(x, padding, relu=not defers_relu)
        fused = FusedOperations(defers_relu, self.dropout.sample_scale(x))
        return self.norm(x, self.get_output_padding(padding), fused=fused)

    def get_output_padding(self, padding: Padding | None) -> Padding | None:
        return self.conv.get_output_padding(padding)


class FactorizedLayer(nn.Module):
    """Convolutions through a bottleneck, ReLU, batch norm and dropout, added to the scaled input.

    All convolutions but the last are constrained. By default the layer keeps the length.

    Arguments
    ---------
    size, bottleneck : int
        The numbers of channels outside and inside.
    stages : int
        The number of convolutions. At time stride s, 2 read the frames (-s, 0) and (0, +s), and
        the last has a bias; 3 each read (-s, +s).
    time_stride : int
        s. At 0 each convolution reads one frame.
    width : int
        The taps of each convolution.
    dilations, paddings : sequence of int, optional
        For each convolution, instead of those that follow from ``time_stride``.
    subsampling : int
        The stride between the output frames that are computed.
    bypass_scale : float
        The weight of the input in the output.
    dropout, dropout_steps
        The proportion or schedule of :class:`TimeSharedDropout`, and its total steps.
    constraint_scale, constraint_interval
        ``scale`` and ``interval`` of :class:`SemiOrthogonalConv`.

    Example
    -------
    >>> import torch
    >>> layer = FactorizedLayer(32, 8, time_stride=3)
    >>> layer(torch.rand(2, 20, 32)).shape
    torch.Size([2, 20, 32])
    """

    def __init__(
        self,
        size: int,
        bottleneck: int,
        *,
        stages: int = 2,
        time_stride: int = 1,
        width: int = 2,
        dilations: Sequence[int] | None = None,
        paddings: Sequence[int] | None = None,
        subsampling: int = 1,
        bypass_scale: float = 0.66,
        dropout: float | str = 0.0,
        dropout_steps: int | None = None,
        constraint_scale: float | None = None,
        constraint_interval: int = 4,
    ) -> None:
        super().__init__()
        self.norm = create_batch_norm(size, stages)
        check_counts("time_stride", [time_stride], minimum=0)
        width = width if time_stride else 1
        if dilations is None:
            dilations = [max(time_stride * (stages - 1), 1)] * stages
        check_counts("dilations", dilations, minimum=1, number=stages)
        spans = [(width - 1) * dilation for dilation in dilations]
        if paddings is None:
            paddings = [sum(spans) // 2, 0] if stages == 2 else [span // 2 for span in spans]
        check_counts("paddings", paddings, minimum=0, number=stages)
        self.crop, remainder = divmod(sum(spans) - 2 * sum(paddings), 2)
        if bypass_scale and (remainder or self.crop < 0):
            raise ValueError(
                "the bypass needs a branch that loses as many frames at each end, found one "
                f"that loses {2 * self.crop + remainder} in total: change dilations or paddings"
            )
        self.bypass_scale = bypass_scale
        self.frames_lost = 2 * self.crop + remainder  # before the subsampling
        self.has_margins = any(paddings)

        geometries: list[dict[str, Any]] = [
            {"width": width, "dilation": dilation, "padding": padding}
            for dilation, padding in zip(dilations, paddings, strict=True)
        ]
        factor = partial(SemiOrthogonalConv, scale=constraint_scale, interval=constraint_interval)
        self.factors = nn.ModuleList(
            factor(bottleneck if index else size, bottleneck, **geometry)
            for index, geometry in enumerate(geometries[:-1])
        )
        self.expand = TimeConv(
            bottleneck, size, stride=subsampling, bias=stages == 2, **geometries[-1]
        )
        self.dropout = TimeSharedDropout(dropout, dropout_steps)

    def _apply_factors(self, x: Tensor, padding: Padding | None) -> tuple[Tensor, Padding | None]:
        for factor in cast(Sequence[TimeConv], self.factors):
            x, padding = factor(x, padding), factor.get_output_padding(padding)
        return x, padding

    def bottleneck(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the output of the last constrained convolution."""
        return self._apply_factors(*prepare_input(x, lengths))[0]

    def forward(self, x: Tensor, lengths: Tensor | Padding | None = None) -> Tensor:
        x, padding = prepare_input(x, lengths)
        # Only a convolution with margins reads padded frames into valid ones.
        y, inner_padding = self._apply_factors(x, padding if self.has_margins else None)
        defers_relu = can_use_triton(y)  # to the norm's kernel
        y = self.expand(y, inner_padding, relu=not defers_relu)  # [batch, time / subsampling, size]
        fused = FusedOperations(
            input_relu=defers_relu,
            item_scale=self.dropout.sample_scale(y),
            residual=x if self.bypass_scale else None,
            residual_scale=self.bypass_scale,
            residual_start=self.crop,
            residual_stride=self.expand.stride,
        )
        return self.norm(y, self.get_output_padding(padding), fused=fused)

    def get_output_padding(self, padding: Padding | None) -> Padding | None:
        if padding is None:
            return None
        return padding.shortened(self.frames_lost).strided(self.expand.stride)


class Prefinal(nn.Module):
    """The block before the output layer. It begins with a constrained map to the bottleneck.

    In the two-stage form there follow an affine map back to ``input_size``, ReLU, batch norm, a
    constrained map to ``output_size`` and a batch norm. In the three-stage form there follow a
    constrained map to ``output_size``, ReLU and a batch norm, and both maps have a bias.

    Arguments
    ---------
    input_size, bottleneck, output_size : int
        The numbers of channels.
    stages : int
        2 or 3, as in :class:`FactorizedLayer`.
    hidden_size : int, optional
        The width inside the two-stage form, instead of ``input_size``.
    constraint_scale, constraint_interval
        ``scale`` and ``interval`` of :class:`SemiOrthogonalConv`.
    """

    def __init__(
        self,
        input_size: int,
        bottleneck: int,
        output_size: int,
        *,
        stages: int = 2,
        hidden_size: int | None = None,
        constraint_scale: float | None = None,
        constraint_interval: int = 4,
    ) -> None:
        super().__init__()
        factor = partial(
            SemiOrthogonalLinear,
            bias=stages == 3,
            scale=constraint_scale,
            interval=constraint_interval,
        )
        self.narrow = factor(input_size, bottleneck)
        size = hidden_size or input_size
        self.hidden = None
        if stages == 2:
            self.hidden = TDNNLayer(bottleneck, size, 1, norm=create_batch_norm(size, stages))
        self.project = factor(size if stages == 2 else bottleneck, output_size)
        self.norm = create_batch_norm(output_size, stages)

    def forward(self, x: Tensor, lengths: Tensor | Padding | None = None) -> Tensor:
        x, padding = prepare_input(x, lengths)
        x = self.narrow(x)
        if self.hidden is not None:
            x = self.hidden(x, padding)
        return self.norm(self.project(x, relu=self.hidden is None), padding)
