"""A CTC output layer after an encoder."""

from typing import cast

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.padding import find_padding, to_counts
from sb_espnet_ext.nnet.scripting import create_scriptable

BLANK = 0
MIN_LOG_PROBABILITY = -1e4  # as a log-probability; finite, so that a beam search can add it


class CTCModel(nn.Module):
    """An encoder and its output layer: features to log-probabilities.

    Arguments
    ---------
    encoder : torch.nn.Module
        Takes ``(features, lengths)``.
    output_layer : torch.nn.Module
        Scores the blank, at index 0, and each token.
    subsampling : int
        The encoder's input frames for each output frame.
    """

    def __init__(self, encoder: nn.Module, output_layer: nn.Module, subsampling: int) -> None:
        super().__init__()
        self.encoder, self.output_layer, self.subsampling = encoder, output_layer, subsampling

    def __prepare_scriptable__(self) -> nn.Module:
        return create_scriptable(self, cast(int, self.encoder.input_size))

    def output_lengths(self, features: Tensor, lengths: Tensor, output: Tensor) -> Tensor:
        """Return the relative lengths of ``output``, given the ``lengths`` of ``features``."""
        counts = (to_counts(lengths, features.shape[1]) - 1) // self.subsampling + 1
        return (counts / output.shape[1]).clamp(max=1)

    def forward(self, features: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Return log-probabilities ``[batch, frames, tokens]`` for ``features`` and ``lengths``.

        Padded frames are blank, so decoding needs no lengths.
        """
        log_probs = self.output_layer(self.encoder(features, lengths)).float().log_softmax(2)
        if lengths is not None:
            lengths = self.output_lengths(features, lengths, log_probs)
        if (padding := find_padding(log_probs, lengths)) is None:
            return log_probs
        is_token = torch.arange(log_probs.shape[2], device=log_probs.device) != BLANK
        return torch.where(padding.is_padded, is_token * MIN_LOG_PROBABILITY, log_probs)
