"""SE-ResNet in the encoder, pooling and projector slots of ESPnet's spk task.

ESPnet gives the lengths to the pooling alone, and without them padding would leak through every
convolution. So the encoder returns its input with the trunk, and the pooling runs the trunk.
"""

from typing import Any, NamedTuple

import torch
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from espnet2.spk.pooling.abs_pooling import AbsPooling
from espnet2.spk.projector.abs_projector import AbsProjector
from torch import Tensor, nn

from sb_espnet_ext.espnet.adapter import LobeInitialization, create_autocast_context
from sb_espnet_ext.lobes import SEResNetMedium, SEResNetSmall
from sb_espnet_ext.lobes.resnet import ResNetTrunk
from sb_espnet_ext.nnet.attentive_pooling import AttentiveStatistics
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.precision import uses_bf16

PRESETS: dict[str, dict[str, Any]] = {
    "SEResNet": {},
    "SEResNetMedium": SEResNetMedium.SIZE,
    "SEResNetSmall": SEResNetSmall.SIZE,
}


class DeferredFrames(NamedTuple):
    """Features, and the encoder that the pooling will run on them."""

    features: Tensor
    encoder: "SEResNetEncoder"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"encoder: se_resnet needs pooling: se_resnet (found a use of {name})")


class SEResNetEncoder(LobeInitialization, AbsEncoder):
    """``encoder: se_resnet``: the stem and the four stages.

    Arguments
    ---------
    input_size : int
        The number of feature bins.
    preset : str
        ``SEResNet``, ``SEResNetMedium`` or ``SEResNetSmall``.
    bf16 : bool or str
        Whether to train in bfloat16; ``auto`` does where the processor has it.
    **options
        ``channels``, ``block_sizes``, ``strides`` and ``window_frames`` of ``lobes.SEResNet``.
    """

    def __init__(
        self, input_size: int, preset: str = "SEResNet", bf16: bool | str = False, **options: Any
    ) -> None:
        super().__init__()
        if preset not in PRESETS:
            raise ValueError(f"preset must be one of {list(PRESETS)}, found {preset!r}")
        uses_bf16(bf16, torch.device("cpu"))
        self.bf16 = bf16
        self.arguments: dict[str, Any] = {"input_size": input_size} | PRESETS[preset] | options
        self.trunk = ResNetTrunk(**self.arguments)

    def output_size(self) -> int:
        return self.trunk.frame_size

    def forward(self, x: Tensor) -> DeferredFrames:
        return DeferredFrames(x, self)


class SEResNetPooling(AbsPooling):
    """``pooling: se_resnet``: runs the trunk with the lengths, and pools attentive statistics."""

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.attention = AttentiveStatistics(input_size)

    def output_size(self) -> int:
        return 2 * self.attention.input_size

    def forward(self, input: DeferredFrames, feat_lengths: Tensor | None = None) -> Tensor:
        if not isinstance(input, DeferredFrames):
            raise TypeError("pooling: se_resnet needs encoder: se_resnet")
        features, encoder = input
        lengths = None if feat_lengths is None else feat_lengths / features.shape[1]
        with create_autocast_context(encoder, features):
            return encoder.trunk.compute_statistics(features, lengths, self.attention).to(
                features.dtype
            )


class SEResNetProjector(AbsProjector):
    """``projector: se_resnet``: a batch norm, a linear layer to ``output_size``, a batch norm."""

    def __init__(self, input_size: int, output_size: int = 256) -> None:
        super().__init__()
        self.norm_stats = MaskedBatchNorm(input_size)
        self.fc_embed = nn.Linear(input_size, output_size)
        self.norm_embed = MaskedBatchNorm(output_size)

    def output_size(self) -> int:
        return self.fc_embed.out_features

    def forward(self, utt_embd: Tensor) -> Tensor:
        return self.norm_embed(self.fc_embed(self.norm_stats(utt_embd)))
