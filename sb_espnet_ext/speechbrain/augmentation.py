"""Replacements for the two parts of SpeechBrain's augmentation that synchronize with the GPU."""

import random
from inspect import signature

import torch
from torch import Tensor, nn


class AugmentationChain(nn.Module):
    """Applies augmentations in order, as SpeechBrain's ``Augmenter`` does by default.

    ``Augmenter`` draws its choices on the device and reads them back, and copies the batch three
    times for two augmentations.

    Arguments
    ---------
    augmentations : list of torch.nn.Module
        Each takes the batch, and its relative lengths if ``forward`` has the argument ``lengths``.
    augment_prob : float
        The probability that a batch is augmented.

    Example
    -------
    >>> from speechbrain.augment.time_domain import AddNoise, SpeedPerturb
    >>> chain = AugmentationChain([SpeedPerturb(16000, [200]), AddNoise(snr_low=5, snr_high=15)])
    >>> waveforms, lengths = chain(torch.rand(2, 16000), torch.ones(2))
    >>> waveforms.shape
    torch.Size([2, 8000])
    """

    def __init__(self, augmentations: list[nn.Module], augment_prob: float = 1.0) -> None:
        super().__init__()
        self.augmentations = nn.ModuleDict({str(i): a for i, a in enumerate(augmentations)})
        self.augment_prob = augment_prob
        self.takes_lengths = ["lengths" in signature(a.forward).parameters for a in augmentations]

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the augmented batch and its relative lengths."""
        if random.random() >= self.augment_prob:
            return x, lengths
        for augmentation, takes_lengths in zip(
            self.augmentations.values(), self.takes_lengths, strict=True
        ):
            output = augmentation(x, lengths=lengths) if takes_lengths else augmentation(x)
            x, lengths = output if isinstance(output, tuple) else (output, lengths)
        return x, lengths

    def replicate_labels(self, labels: Tensor) -> Tensor:
        """Return ``labels``: the chain adds no items to a batch."""
        return labels


class SpectrogramMask(nn.Module):
    """SpecAugment's masks, with the distribution of SpeechBrain's ``SpectrogramDrop``.

    Arguments
    ---------
    dim : int
        1 masks frames, and 2 masks bins.
    count : int
        The number of masks in each item.
    max_width : int
        A mask's width is uniform in ``range(max_width)``. With 0 nothing is masked.

    Example
    -------
    >>> SpectrogramMask(dim=1, count=2, max_width=10)(torch.ones(4, 100, 40)).shape
    torch.Size([4, 100, 40])
    """

    def __init__(self, dim: int, count: int, max_width: int) -> None:
        super().__init__()
        if dim not in (1, 2) or min(count, max_width) < 0:
            raise ValueError(
                "expected dim 1 or 2, and count and max_width of at least 0; found "
                f"dim={dim}, count={count}, max_width={max_width}"
            )
        self.dim, self.count, self.max_width = dim, count, max_width

    def forward(self, features: Tensor) -> Tensor:
        """Set random ranges of ``[batch, frames, bins]`` to zero."""
        if self.count == 0 or self.max_width == 0:
            return features
        size, shape = features.shape[self.dim], (len(features), self.count, 1)
        starts = torch.randint(size, shape, device=features.device)
        widths = torch.randint(self.max_width, shape, device=features.device)
        offsets = torch.arange(size, device=features.device) - starts
        is_masked = ((offsets >= 0) & (offsets < widths)).any(1)
        return features.masked_fill(is_masked.unsqueeze(3 - self.dim), 0)
