"""A trained model's torch modules, in one form for both toolkits."""

from typing import NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from sb_espnet_ext.lobes import CTCModel, LogMel
from sb_espnet_ext.lobes.feature_norm import FeatureNorm, NormalizedNetwork
from sb_espnet_ext.lobes.stock_features import StockFrontEnd

FrontEnd = LogMel | StockFrontEnd  # those that take lengths and export
FALLBACK_MIN_SECONDS = 0.25  # for the subsampling of a front end or encoder that declares nothing


@runtime_checkable
class SupportsFusion(Protocol):
    def fused(self) -> nn.Module:
        """Return a faster copy with the same output in eval mode."""


class EncoderWithHead(nn.Module):
    """An encoder of ``(features, lengths)`` and an optional classifier: one output row an item."""

    def __init__(self, encoder: nn.Module, head: nn.Module | None = None) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        embeddings = self.encoder(features, lengths)
        if self.head is None:
            return embeddings.flatten(1)
        return self.head(embeddings).flatten(1).log_softmax(1)


class ModelModules(NamedTuple):
    front_end: nn.Module  # takes waveforms
    network: nn.Module  # takes the features and their relative lengths
    normalizer: nn.Module | None = None  # runs between them, and takes what the network takes

    def join_normalizer(self) -> nn.Module:
        """Return everything that follows the front end as one module."""
        if self.normalizer is None:
            return self.network
        return NormalizedNetwork(self.normalizer, self.network)

    def get_encoder(self) -> nn.Module:
        """Return the network without its output layers."""
        has_head = isinstance(self.network, CTCModel | EncoderWithHead)
        return self.network.get_submodule("encoder") if has_head else self.network

    def replace_encoder(self, encoder: nn.Module) -> "ModelModules":
        network = encoder
        if isinstance(self.network, CTCModel):
            network = CTCModel(encoder, self.network.output_layer, self.network.subsampling)
        elif isinstance(self.network, EncoderWithHead):
            network = EncoderWithHead(encoder, self.network.head)
        return self._replace(network=network.eval())

    def fuse_encoder(self) -> "ModelModules":
        encoder = self.get_encoder()
        return (
            self.replace_encoder(encoder.fused()) if isinstance(encoder, SupportsFusion) else self
        )

    def ignores_padding(self) -> bool:
        """Return whether an item's output is the same in any padded batch."""
        is_declared = bool(getattr(self.get_encoder(), "ignores_padding", False))
        is_masked = isinstance(self.normalizer, FeatureNorm | None)
        return isinstance(self.front_end, FrontEnd) and is_declared and is_masked

    def normalizes_level(self) -> bool:
        return isinstance(self.front_end, LogMel) and self.front_end.normalize_level

    def get_min_samples(self, sample_rate: int) -> int:
        """Return the length to which shorter audio must be extended."""
        min_samples = 0 if self.ignores_padding() else round(FALLBACK_MIN_SECONDS * sample_rate)
        if isinstance(self.front_end, FrontEnd):
            return max(min_samples, self.front_end.min_samples)
        return min_samples
