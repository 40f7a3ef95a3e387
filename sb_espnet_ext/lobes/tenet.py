"""TENet, the temporal efficient network for keyword spotting.

Li, Wei and Qin, "Small-Footprint Keyword Spotting with Multi-Scale Temporal Convolution",
arXiv 2010.09960, in the form that Silicon Labs' MLTK gives it.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_features, check_positive_integers
from sb_espnet_ext.nnet.convolution import ConvNorm, MultiScaleConv
from sb_espnet_ext.nnet.cuda_graph import ReplayableLayers, replay_layers
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding, find_padding, is_capturing_graph, zero_padding
from sb_espnet_ext.nnet.pooling import average_over_time, compute_moving_average
from sb_espnet_ext.nnet.scripting import create_scriptable

NORM_EPS = 1e-3  # Keras's
MAX_REPLAYED_VALUES = 2**22  # batch * time * channels, which bounds a CUDA graph's memory


def _create_pointwise_conv(inputs: int, outputs: int) -> ConvNorm:
    return ConvNorm(inputs, outputs, norm=MaskedBatchNorm(outputs, NORM_EPS))


class InvertedBottleneck(nn.Module):
    """Expand, convolve along time, contract, and add the shortcut.

    Arguments
    ---------
    inputs, hidden, outputs : int
        The numbers of channels. At stride 1, ``outputs`` equals ``inputs``.
    stride : int
        1 or 2.
    temporal : callable
        A factory for the temporal convolution from ``hidden`` and ``stride``.
    """

    def __init__(
        self,
        inputs: int,
        hidden: int,
        outputs: int,
        stride: int,
        temporal: Callable[..., MultiScaleConv],
    ) -> None:
        super().__init__()
        self.expand = _create_pointwise_conv(inputs, hidden)
        self.temporal = temporal(hidden, stride=stride)
        self.contract = _create_pointwise_conv(hidden, outputs)
        self.shortcut = _create_pointwise_conv(inputs, outputs) if stride == 2 else None

    def forward(self, x: Tensor, padding: Padding | None) -> tuple[Tensor, Padding | None]:
        y = self.expand(x, padding, relu=True)  # [batch, time, hidden]
        y = self.temporal(y, padding, relu=True)  # [batch, time / stride, hidden]
        if self.shortcut is not None:
            padding = None if padding is None else padding.strided(2)
            x = self.shortcut(x[:, ::2], padding, relu=True)
        return self.contract(y, padding, relu=True, residual=x), padding


REPLAYABLE_TYPES = frozenset(
    {InvertedBottleneck, ConvNorm, MultiScaleConv, MaskedBatchNorm, nn.ModuleList, nn.ParameterList}
)


class TENet(nn.Module):
    """A stem, groups of inverted bottlenecks along time, and an optional linear head.

    Arguments
    ---------
    input_size : int
        The number of feature bins.
    classes : int, optional
        The number of logits. Without it there is no head, and the output is the embedding.
    channels : int
        The width of the stem.
    blocks : int
        The number of groups. Each halves the frame rate.
    block_depth : int
        The number of bottlenecks in a group.
    scales : sequence of int
        The widths of the temporal convolution's branches: odd, and at least 3.
    channel_increase : float
        Group g, from 0, is ``int(channels * (1 + channel_increase * (g + 1)))`` wide.
    expansion_ratio : float
        The ratio of a bottleneck's hidden width to its output width.
    dropout : float
        The dropout before the head.
    stem_norm : bool
        Whether a batch norm follows the stem. Some of MLTK's models have none.
    branch_norm : bool
        Whether each temporal branch has its own batch norm, as in the authors' code.
    causal : bool
        Whether a frame depends on the past alone. The output then has a row for each frame.
    window : int
        The number of output frames that a causal model averages. 13 are about a second.

    Example
    -------
    >>> import torch
    >>> model = TENet(input_size=40, classes=12)
    >>> model(torch.rand(2, 98, 40), lengths=torch.tensor([1.0, 0.5])).shape
    torch.Size([2, 1, 12])
    >>> TENet(40, 12, causal=True)(torch.rand(2, 200, 40)).shape
    torch.Size([2, 25, 12])
    """

    ignores_padding = True

    def __init__(
        self,
        input_size: int,
        classes: int | None = None,
        *,
        channels: int = 32,
        blocks: int = 3,
        block_depth: int = 4,
        scales: Sequence[int] = (9,),
        channel_increase: float = 0.0,
        expansion_ratio: float = 3.0,
        dropout: float = 0.1,
        stem_norm: bool = True,
        branch_norm: bool = False,
        causal: bool = False,
        window: int = 13,
    ) -> None:
        super().__init__()
        check_positive_integers(
            input_size=input_size,
            classes=1 if classes is None else classes,
            channels=channels,
            blocks=blocks,
            block_depth=block_depth,
            window=window,
        )
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be in [0, 1), found {dropout!r}")
        widths = [int(channels * (1 + channel_increase * group)) for group in range(blocks + 1)]
        if min(widths) < 1 or int(min(widths[1:]) * expansion_ratio) < 1:
            raise ValueError(
                "every layer needs at least 1 channel, found "
                f"channel_increase={channel_increase!r} and expansion_ratio={expansion_ratio!r}"
            )
        self.arguments: dict[str, Any] = {
            "input_size": input_size,
            "classes": classes,
            "channels": channels,
            "blocks": blocks,
            "block_depth": block_depth,
            "scales": scales,
            "channel_increase": channel_increase,
            "expansion_ratio": expansion_ratio,
            "dropout": dropout,
            "stem_norm": stem_norm,
            "branch_norm": branch_norm,
            "causal": causal,
            "window": window,
        }
        self.input_size = input_size
        self.embedding_size = widths[-1]
        self.stride = 2**blocks
        self.causal = causal
        self.window = window

        norm = MaskedBatchNorm(channels, NORM_EPS) if stem_norm else None
        self.stem = ConvNorm(input_size, channels, 3, bias=True, norm=norm, causal=causal)
        temporal = partial(
            MultiScaleConv, scales=scales, branch_norm=branch_norm, causal=causal, eps=NORM_EPS
        )
        self.blocks = nn.ModuleList()
        for group, width in enumerate(widths[1:]):
            hidden = int(width * expansion_ratio)
            self.blocks.append(InvertedBottleneck(widths[group], hidden, width, 2, temporal))
            for _ in range(block_depth - 1):
                self.blocks.append(InvertedBottleneck(width, hidden, width, 1, temporal))
        self.dropout = nn.Dropout(dropout)
        self.head = None if classes is None else nn.Linear(self.embedding_size, classes)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Classify or embed ``x``.

        Arguments
        ---------
        x : torch.Tensor
            Features, ``[batch, time, input_size]``.
        lengths : torch.Tensor, optional
            The relative length of each item, in (0, 1].

        Returns
        -------
        torch.Tensor
            Logits ``[batch, 1, classes]``, or without a head ``[batch, 1, embedding_size]``.
            A causal model has ``ceil(time / stride)`` rows instead of 1, zero past an item's end.
        """
        x, padding = self._run_trunk(x, lengths)
        x = compute_moving_average(x, self.window) if self.causal else average_over_time(x, padding)
        if self.head is not None:
            x = self.head(self.dropout(x))
        return zero_padding(x, padding) if self.causal else x

    def __prepare_scriptable__(self) -> nn.Module:
        return create_scriptable(self, self.input_size)

    def frames(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return ``[batch, ceil(time / stride), embedding_size]``, zero past an item's end.

        This is the trunk's output. The arguments are those of ``forward``.
        """
        return zero_padding(*self._run_trunk(x, lengths))

    def _run_trunk(self, x: Tensor, lengths: Tensor | None) -> tuple[Tensor, Padding | None]:
        check_features(x, self.input_size)
        padding = find_padding(x, lengths)
        frames = None
        if self.training and x.is_cuda and not is_capturing_graph():
            layers = ReplayableLayers(
                self._run_layers,
                (self.stem, self.blocks),
                REPLAYABLE_TYPES,
                self.stride,
                MAX_REPLAYED_VALUES // self.embedding_size,
            )
            frames = replay_layers(self, layers, x, padding)
        if frames is None:
            frames = self._run_layers(x, padding)
        return frames, None if padding is None else padding.strided(self.stride)

    def _run_layers(self, x: Tensor, padding: Padding | None) -> Tensor:
        # A causal stem never reads the padding into valid frames, but its gradient would.
        x = self.stem(zero_padding(x, padding) if self.causal else x, padding)
        for block in self.blocks:
            x, padding = block(x, padding)
        return x

    def fused(self) -> Self:
        """Return a copy for inference, with merged branches, folded norms and equal output."""
        model = copy.deepcopy(self).eval()
        for layer in list(model.modules()):
            if isinstance(layer, ConvNorm | MultiScaleConv):
                layer.fuse()
        return model


class _Preset(TENet):
    """A TENet of a published size.

    ``mtconv=True`` gives the scales (9, 7, 5, 3) instead of (9,). The other arguments are
    those of :class:`TENet`.
    """

    CHANNELS: ClassVar[int]
    BLOCK_DEPTH: ClassVar[int]
    CHANNEL_INCREASE: ClassVar[float] = 0.0

    def __init__(
        self,
        input_size: int,
        classes: int | None = None,
        *,
        mtconv: bool = False,
        dropout: float = 0.1,
        stem_norm: bool = True,
        branch_norm: bool = False,
        causal: bool = False,
        window: int = 13,
    ) -> None:
        super().__init__(
            input_size,
            classes,
            channels=self.CHANNELS,
            block_depth=self.BLOCK_DEPTH,
            channel_increase=self.CHANNEL_INCREASE,
            scales=(9, 7, 5, 3) if mtconv else (9,),
            dropout=dropout,
            stem_norm=stem_norm,
            branch_norm=branch_norm,
            causal=causal,
            window=window,
        )


class TENet6Narrow(_Preset):
    """6 bottlenecks of 16 channels."""

    CHANNELS, BLOCK_DEPTH = 16, 2


class TENet12Narrow(_Preset):
    """12 bottlenecks of 16 channels."""

    CHANNELS, BLOCK_DEPTH = 16, 4


class TENet6(_Preset):
    """6 bottlenecks of 32 channels."""

    CHANNELS, BLOCK_DEPTH = 32, 2


class TENet12(_Preset):
    """12 bottlenecks of 32 channels."""

    CHANNELS, BLOCK_DEPTH = 32, 4


class HFTENet12(_Preset):
    """12 bottlenecks that widen to 36, 40 and 44 channels. It is MLTK's, and not in the paper."""

    CHANNELS, BLOCK_DEPTH, CHANNEL_INCREASE = 32, 4, 0.125
