"""Initialization and mixed precision for the ESPnet adapters of the lobes."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.precision import uses_bf16


class LobeInitialization(nn.Module):
    """Restores the lobe's own initial weights, which ESPnet's ``init:`` has overwritten."""

    def espnet_initialization_fn(self) -> None:
        for module in self.modules():
            if reset := getattr(module, "reset_parameters", None):
                reset()


def create_autocast_context(adapter: Any, x: Tensor) -> AbstractContextManager[Any]:
    """Return bfloat16 autocast in training if ``adapter.bf16`` is set: ``use_amp`` needs CUDA."""
    if adapter.training and uses_bf16(adapter.bf16, x.device):
        return torch.autocast(x.device.type, torch.bfloat16)
    return nullcontext()
