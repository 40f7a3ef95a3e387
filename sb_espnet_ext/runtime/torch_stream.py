"""Run a causal TENet's stream in torch, for a GPU."""

from typing import cast

import numpy as np
import torch

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.lobes import LogMel, TENet
from sb_espnet_ext.lobes.tenet import InvertedBottleneck
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.runtime.network import StreamingNetwork
from sb_espnet_ext.runtime.torch_network import TorchNetwork


def get_lead_samples(front_end: LogMel) -> int:
    """Return the number of zeros before a stream, so that each hop completes a frame."""
    return front_end.window_samples - front_end.hop_samples


def _count_context_steps(tenet: TENet) -> int:
    """Return the number of earlier steps on which a step's scores depend."""
    frame_count, stride = tenet.stem.weight.shape[2] - 1, 1
    for block in cast(list[InvertedBottleneck], tenet.blocks):
        frame_count += (block.temporal.width - 1) * stride
        stride *= block.temporal.stride
    return -(-frame_count // stride) + tenet.window - 1


class TorchStreamingNetwork(StreamingNetwork):
    """The modules have no state, so the state is the audio within the receptive field."""

    def __init__(
        self, info: ModelInfo, modules: ModelModules, device: torch.device, precision: str = "fp32"
    ) -> None:
        front_end, tenet = cast(LogMel, modules.front_end), cast(TENet, modules.network)
        self._network = TorchNetwork(info, modules, device, precision)
        self.info, self.device, self.min_samples = info, device, self._network.min_samples
        self.is_on_accelerator = self._network.is_on_accelerator
        self.batch_seconds = self._network.batch_seconds
        self.step_samples = front_end.hop_samples * tenet.stride
        self._lead_samples = get_lead_samples(front_end)
        self._max_state_samples = (
            self._lead_samples + _count_context_steps(tenet) * self.step_samples
        )

    def create_state(self, batch_size: int = 1) -> Samples:
        return np.zeros((batch_size, self._lead_samples), np.float32)

    def run_steps(self, waveforms: Samples, state: Samples) -> tuple[Samples, Samples]:
        audio = np.concatenate([state, waveforms], axis=1)
        logits = self._network.run_batch(audio, [audio.shape[1]] * len(audio))
        logits = logits[:, -(waveforms.shape[1] // self.step_samples) :]
        log_probs = logits - np.logaddexp.reduce(logits, axis=2, keepdims=True)
        return log_probs, audio[:, -self._max_state_samples :]
