"""SE-ResNet for speaker embeddings, with the state and the outputs of SpeechBrain's ``ResNet``.

Hu, Shen and Sun, "Squeeze-and-Excitation Networks", CVPR 2018.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.attentive_pooling import AttentiveStatistics
from sb_espnet_ext.nnet.checks import check_counts, check_features, check_positive_integers
from sb_espnet_ext.nnet.norm import MaskedBatchNorm, freeze_norms
from sb_espnet_ext.nnet.padding import (
    Padding,
    find_padding,
    is_capturing_graph,
    zero_padding,
)
from sb_espnet_ext.nnet.residual import (
    Activation,
    ImageConv,
    ResidualBlock,
    apply_conv_norm_activation,
)
from sb_espnet_ext.nnet.scripting import create_scriptable

STAGE_COUNT = 4
GATED_STAGE_COUNT = 2
WINDOW_FRAMES = 3000


class ResNetTrunk(nn.Module):
    """The stem and the four stages. :class:`SEResNet` describes the arguments."""

    def __init__(
        self,
        input_size: int = 80,
        activation: Activation = nn.ReLU,
        channels: Sequence[int] = (128, 128, 256, 256),
        block_sizes: Sequence[int] = (3, 4, 6, 3),
        strides: Sequence[int] = (1, 2, 2, 2),
        block_activation: Activation = nn.ReLU,
        window_frames: int | None = WINDOW_FRAMES,
    ) -> None:
        super().__init__()
        check_positive_integers(input_size=input_size)
        if window_frames is not None:
            check_positive_integers(window_frames=window_frames)
        sizes = {"channels": channels, "block_sizes": block_sizes, "strides": strides}
        for name, values in sizes.items():
            check_counts(name, values, minimum=1, number=STAGE_COUNT)
        self.input_size, self.window_frames = input_size, window_frames
        self.frame_size = channels[-1] * math.ceil(input_size / math.prod(strides))

        self.conv1 = ImageConv(1, channels[0], 3)
        self.bn1: MaskedBatchNorm | None = MaskedBatchNorm(channels[0])
        self.activation1 = activation()
        for stage, (width, depth, stride) in enumerate(zip(*sizes.values(), strict=True)):
            blocks = nn.ModuleList(
                ResidualBlock(
                    width if index else channels[max(stage - 1, 0)],
                    width,
                    stride=1 if index else stride,
                    reduction=1 if stage < GATED_STAGE_COUNT else None,
                    activation=block_activation,
                )
                for index in range(depth)
            )
            self.add_module(f"layer{stage + 1}", blocks)

    def _iter_blocks(self) -> Iterator[ResidualBlock]:
        for stage in range(STAGE_COUNT):
            yield from cast(Sequence[ResidualBlock], getattr(self, f"layer{stage + 1}"))

    def _encode_frames(self, x: Tensor, padding: Padding | None) -> tuple[Tensor, Padding | None]:
        x = zero_padding(x, padding).unsqueeze(3)  # [batch, time, bins, 1]
        x = apply_conv_norm_activation(x, self.conv1, self.bn1, self.activation1, padding)
        for block in self._iter_blocks():
            x, padding = block(x, padding), block.get_output_padding(padding)
        return x.transpose(2, 3).flatten(2), padding  # [batch, time / strides, frame_size]

    def compute_statistics(self, x: Tensor, lengths: Tensor | None, pooling: nn.Module) -> Tensor:
        """Run the trunk and ``pooling``; in eval mode, on the windows of a long item one by one.

        The layers after the pooling are affine, so averaging statistics averages the embeddings.
        """
        check_features(x, self.input_size)
        padding = find_padding(x, lengths)
        limit = None if self.training or is_capturing_graph() else self.window_frames
        if limit is None or x.shape[1] <= limit:
            return pooling(*self._encode_frames(x, padding))
        counts = [x.shape[1]] * len(x) if padding is None else padding.counts.tolist()
        means = []
        for item, count in zip(x.split(1), counts, strict=True):
            windows = item[:, :count].tensor_split(math.ceil(count / limit), dim=1)
            means.append(
                torch.cat([pooling(*self._encode_frames(w, None)) for w in windows]).mean(0)
            )
        return torch.stack(means)

    def fused(self) -> Self:
        """Return a copy for inference, with norms folded, and the same output."""
        model = copy.deepcopy(self).eval()
        model.conv1.fold_norm(model.bn1)
        model.bn1 = None
        for block in model._iter_blocks():
            block.fuse()
        freeze_norms(model)
        return model


class SEResNet(ResNetTrunk):
    """Pre-activation residual blocks over time and frequency, attentive pooling, and a projection.

    Arguments
    ---------
    input_size : int
        The number of feature bins.
    device : str
        The device of the parameters.
    activation : callable
        A factory for the stem's activation. As in SpeechBrain, the blocks do not use it.
    channels, block_sizes, strides : sequence of int
        The width, the number of blocks and the stride of each of the four stages. The first two
        have squeeze-and-excitation.
    lin_neurons : int
        The size of the embedding.
    block_activation : callable
        A factory for the blocks' activation.
    window_frames : int, optional
        In eval mode a longer item is split into equal windows, whose embeddings are averaged. That
        bounds memory. A compiled or exported graph does not do it, and ``None`` disables it.

    Example
    -------
    >>> model = SEResNet(40, channels=(8, 8, 16, 16), lin_neurons=32)
    >>> model(torch.rand(2, 100, 40), lengths=torch.tensor([1.0, 0.5])).shape
    torch.Size([2, 32])
    """

    ignores_padding = True
    tolerates_int8 = True  # Accelerated selects int8 by default

    def __init__(
        self,
        input_size: int = 80,
        device: str | torch.device = "cpu",
        activation: Activation = nn.ReLU,
        channels: Sequence[int] = (128, 128, 256, 256),
        block_sizes: Sequence[int] = (3, 4, 6, 3),
        strides: Sequence[int] = (1, 2, 2, 2),
        lin_neurons: int = 256,
        *,
        block_activation: Activation = nn.ReLU,
        window_frames: int | None = WINDOW_FRAMES,
    ) -> None:
        super().__init__(
            input_size, activation, channels, block_sizes, strides, block_activation, window_frames
        )
        check_positive_integers(lin_neurons=lin_neurons)
        self.arguments: dict[str, Any] = {
            "input_size": input_size,
            "activation": activation,
            "channels": channels,
            "block_sizes": block_sizes,
            "strides": strides,
            "lin_neurons": lin_neurons,
            "block_activation": block_activation,
            "window_frames": window_frames,
        }
        self.embedding_size = lin_neurons
        # In SpeechBrain's order, by which optimizers' checkpoints match their parameters.
        self.norm_stats = MaskedBatchNorm(2 * self.frame_size)
        self.attention = AttentiveStatistics(self.frame_size)
        self.fc_embed = nn.Linear(2 * self.frame_size, lin_neurons)
        self.norm_embed = MaskedBatchNorm(lin_neurons)
        self.to(device)

    def __prepare_scriptable__(self) -> nn.Module:
        return create_scriptable(self, self.input_size)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Embed ``x``.

        Arguments
        ---------
        x : torch.Tensor
            Features, ``[batch, time, input_size]``.
        lengths : torch.Tensor, optional
            The relative length of each item, in (0, 1].

        Returns
        -------
        torch.Tensor
            ``[batch, lin_neurons]``.
        """
        statistics = self.compute_statistics(x, lengths, self.attention)
        return self.norm_embed(self.fc_embed(self.norm_stats(statistics)))


class _Preset(SEResNet):
    """An :class:`SEResNet` of a fixed size, with its other arguments."""

    SIZE: ClassVar[dict[str, tuple[int, ...]]]

    def __init__(
        self,
        input_size: int = 80,
        *,
        lin_neurons: int = 256,
        activation: Activation = nn.ReLU,
        block_activation: Activation = nn.ReLU,
        window_frames: int | None = WINDOW_FRAMES,
    ) -> None:
        super().__init__(
            input_size,
            activation=activation,
            lin_neurons=lin_neurons,
            block_activation=block_activation,
            window_frames=window_frames,
            **self.SIZE,  # type: ignore[arg-type]
        )


class SEResNetMedium(_Preset):
    """The full depth with the widths of the usual ResNet34 for speakers."""

    SIZE: ClassVar = {"channels": (32, 64, 128, 256)}


class SEResNetSmall(_Preset):
    """Shallow, narrow and strided from its first block on, to be trained on a CPU."""

    SIZE: ClassVar = {
        "channels": (16, 32, 64, 128),
        "block_sizes": (1, 1, 2, 1),
        "strides": (2, 1, 2, 2),
    }
