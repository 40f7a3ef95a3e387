"""Networks as a user would write them. Recipes in the tests name these classes."""

import copy

import torch
from torch import nn

from sb_espnet_ext.lobes import TENet, TENet6Narrow


class MeanEncoder(nn.Module):
    """A linear layer with a gain, and the mean over each item's frames."""

    ignores_padding = True

    def __init__(self, input_size, embedding_size=8):
        super().__init__()
        self.embedding_size = embedding_size
        self.linear, self.gain = nn.Linear(input_size, embedding_size, bias=False), 0.05

    def forward(self, features, lengths=None):
        frames = (self.gain * self.linear(features)).tanh()
        if lengths is None:
            return frames.mean(1, keepdim=True)
        counts = (lengths * frames.shape[1]).round()[:, None, None]
        is_valid = torch.arange(frames.shape[1], device=frames.device)[:, None] < counts
        return (frames * is_valid).sum(1, keepdim=True) / counts

    def fused(self):
        """Fold the gain into the weights."""
        encoder = copy.deepcopy(self)
        encoder.linear.weight.data *= self.gain
        encoder.gain = 1
        return encoder


class NegatedTENet(TENet):
    def forward(self, x, lengths=None):
        return -super().forward(x, lengths)


class NegatedTENet6Narrow(NegatedTENet, TENet6Narrow):
    pass
