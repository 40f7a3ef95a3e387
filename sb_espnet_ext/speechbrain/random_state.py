"""The random generators of all ranks, as a part of a checkpoint within an epoch."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from speechbrain.utils.distributed import if_main_process
from torch import distributed


class RandomState:
    """With it a run that resumes within an epoch draws the numbers of an uninterrupted one."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self._loaded: dict[str, Any] | None = None

    def save(self, path: Path) -> None:
        name, keys, *position = np.random.get_state()
        state = {
            "python": random.getstate(),
            "numpy": (name, np.asarray(keys).tolist(), *position),
            "cpu": torch.get_rng_state(),
        }
        if self._device.type == "cuda":
            state["cuda"] = torch.cuda.get_rng_state(self._device)
        states = [state]
        if distributed.is_initialized():
            states *= distributed.get_world_size()
            distributed.all_gather_object(states, state)
        if if_main_process():
            torch.save(states, path)

    def load(self, path: Path, end_of_epoch: bool) -> None:
        if not end_of_epoch:  # the next epoch has its own seed
            rank = distributed.get_rank() if distributed.is_initialized() else 0
            self._loaded = torch.load(path, "cpu", weights_only=True)[rank]

    def restore_generators(self) -> None:
        """Apply the state that was loaded, once."""
        state, self._loaded = self._loaded, None
        if state is None:
            return
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["cpu"])
        if self._device.type == "cuda" and "cuda" in state:
            torch.cuda.set_rng_state(state["cuda"], self._device)
