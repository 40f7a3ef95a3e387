"""Compare a toolkit's output in validation with that of the model directory's modules."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves

from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.runtime.network import Network

TOLERANCE = 1e-2  # relative to the largest output; a GPU's convolutions use TF32
MIN_LOG_PROBABILITY = -30  # a probability may underflow to zero
SIGNAL_SECONDS = 3


def create_probe_signal(sample_rate: int) -> Tensor:
    """Return ``[1, samples]`` of broadband noise whose level varies."""
    generator = torch.Generator().manual_seed(0)
    walk = torch.randn(1, SIGNAL_SECONDS * sample_rate, generator=generator).cumsum(1)
    return walk.sin() * walk / 1000


def reproduces_output(spec: TaskSpec, network: Network, waveforms: Tensor, outputs: object) -> bool:
    """Return whether ``network`` computes one of the tensors in ``outputs`` from ``waveforms``.

    Logits equal their log-probabilities, and an embedding's length is irrelevant.
    """
    actual = torch.from_numpy(network.run_batch(waveforms.numpy(), [waveforms.shape[1]]))
    is_embedding = spec.graph_output is not None and spec.graph_output.name == "embedding"

    def normalize(output: Tensor) -> Tensor:
        output = output.float().cpu().reshape(actual.shape)
        if is_embedding:
            return F.normalize(output, dim=-1)
        log_probs = output.log_softmax(-1).clamp(min=MIN_LOG_PROBABILITY)
        return log_probs - log_probs.mean(-1, keepdim=True)

    max_deviation = TOLERANCE * normalize(actual).abs().max() + 1e-5
    return any(
        (normalize(output) - normalize(actual)).abs().max() <= max_deviation
        for output in tree_leaves(outputs)
        if isinstance(output, Tensor) and output.numel() == actual.numel()
    )
