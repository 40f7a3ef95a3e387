"""Mean and variance normalization between a front end and a network."""

import inspect

from torch import Tensor, nn

from sb_espnet_ext.nnet.padding import find_padding, zero_padding
from sb_espnet_ext.nnet.pooling import average_over_time


class FeatureNorm(nn.Module):
    """The inference form of both toolkits' normalizers. Padding changes nothing.

    Arguments
    ---------
    mean, std : torch.Tensor, optional
        Global statistics, ``[bins]``. Without ``mean``, each item's own mean is subtracted.
    min_std : float, optional
        If given, each item is divided by its own standard deviation, clamped to this value.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self, mean: Tensor | None = None, std: Tensor | None = None, min_std: float | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("mean", None if mean is None else mean.float())
        self.register_buffer("std", None if std is None else std.float())
        self.min_std = min_std

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Normalize ``features``, ``[batch, frames, bins]``, with relative ``lengths``."""
        padding = find_padding(features, lengths)
        x = features - (average_over_time(features, padding) if self.mean is None else self.mean)
        if self.std is not None:
            x = x / self.std
        if self.min_std is not None:
            x = x / average_over_time(x * x, padding).sqrt().clamp(min=self.min_std)
        return zero_padding(x, padding)


def takes_lengths(normalizer: nn.Module) -> bool:
    return len(inspect.signature(normalizer.forward).parameters) > 1


class NormalizedNetwork(nn.Module):
    """A normalizer and the network behind it.

    Arguments
    ---------
    normalizer, network : torch.nn.Module
        Both take ``(features, lengths)``; the normalizer may take the features alone.
    """

    def __init__(self, normalizer: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.normalizer, self.network = normalizer, network
        self.takes_lengths = takes_lengths(normalizer)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return the network's output for ``features`` and their relative ``lengths``."""
        inputs = (features, lengths) if self.takes_lengths else (features,)
        return self.network(self.normalizer(*inputs), lengths)
