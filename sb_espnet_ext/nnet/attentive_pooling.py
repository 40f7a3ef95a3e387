"""Attentive statistics pooling: Okabe, Koshinaka and Shinoda, Interspeech 2018."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_features, check_positive_integers
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding, prepare_input

VARIANCE_FLOOR = 1e-5


class AttentiveStatistics(nn.Module):
    """The attention-weighted mean and standard deviation of each channel over the valid frames.

    Arguments
    ---------
    input_size : int
        The number of channels. The output has twice as many.
    attention_size : int
        The hidden size of the attention.

    Example
    -------
    >>> AttentiveStatistics(24)(torch.rand(2, 50, 24)).shape
    torch.Size([2, 48])
    """

    def __init__(self, input_size: int, attention_size: int = 128) -> None:
        super().__init__()
        check_positive_integers(input_size=input_size, attention_size=attention_size)
        self.input_size = input_size
        # Named by their indices in SpeechBrain's Sequential.
        self.add_module("0", nn.Conv1d(input_size, attention_size, 1))
        self.add_module("2", MaskedBatchNorm(attention_size))
        self.add_module("3", nn.Conv1d(attention_size, input_size, 1))

    def forward(self, x: Tensor, lengths: Tensor | Padding | None = None) -> Tensor:
        """Pool ``[batch, time, input_size]`` to ``[batch, 2 * input_size]``, given ``lengths``."""
        check_features(x, self.input_size)
        x, padding = prepare_input(x, lengths)
        input_conv, norm, output_conv = (getattr(self, name) for name in "023")
        hidden = F.linear(x, input_conv.weight.squeeze(2), input_conv.bias).relu()
        scores = F.linear(norm(hidden, padding), output_conv.weight.squeeze(2), output_conv.bias)
        if padding is not None:
            scores = scores.masked_fill(padding.is_padded, -torch.inf)
        # Centered and in fp32, because E[x²] - mean² overflows and cancels in half precision.
        values = x.to(torch.promote_types(x.dtype, torch.float32))
        weights = scores.softmax(1, values.dtype)
        mean = (weights * values).sum(1)
        variance = (weights * (values - mean.unsqueeze(1)).square()).sum(1)
        return torch.cat([mean, variance.clamp(min=VARIANCE_FLOOR).sqrt()], 1).to(x.dtype)
