"""Optimizer hooks that keep weight decay and momentum from changing ``MultiMask``'s idle heads.

A head is idle if its gradient is zero after accumulation and DDP's averaging, so all ranks agree.
Skipping it would need that fact on the host. The hooks instead revert its update on the device.
"""

from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)


class _Snapshot(NamedTuple):
    weight: Tensor
    is_idle: Tensor
    values: Tensor
    state: dict[str, Tensor]


_registered_heads: WeakSet[nn.Module] = WeakSet()
_snapshots: WeakKeyDictionary[Optimizer, list[_Snapshot]] = WeakKeyDictionary()


def register_heads(heads: nn.Module) -> None:
    """Subject each parameter of ``heads`` to the hooks, for the lifetime of that module."""
    _registered_heads.add(heads)


@cache
def install_optimizer_hooks() -> None:
    """Install the hooks on all of torch's optimizers, once a process."""
    register_optimizer_step_pre_hook(_save_heads)
    register_optimizer_step_post_hook(_restore_idle_heads)


def _get_device_state(optimizer: Optimizer, weight: Tensor) -> dict[str, Tensor]:
    return {
        key: value
        for key, value in optimizer.state.get(weight, {}).items()
        if isinstance(value, Tensor) and value.device == weight.device
    }


@torch.no_grad()
def _save_heads(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    snapshots = _snapshots[optimizer] = []
    if any(map(callable, (*args, kwargs.get("closure")))):
        return  # the closure has not computed the gradients yet
    head_ids = {id(weight) for heads in _registered_heads for weight in heads.parameters()}
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if id(weight) in head_ids and weight.grad is not None:
                state = _get_device_state(optimizer, weight)
                state = {key: value.clone() for key, value in state.items()}
                snapshots.append(_Snapshot(weight, ~weight.grad.any(), weight.clone(), state))


@torch.no_grad()
def _restore_idle_heads(optimizer: Optimizer, *_: object) -> None:
    for weight, is_idle, values, state in _snapshots.pop(optimizer, []):
        torch.where(is_idle, values, weight, out=weight)
        for key, value in _get_device_state(optimizer, weight).items():
            if key in state:
                torch.where(is_idle, state[key], value, out=value)
            elif key == "step" or value.shape == weight.shape:  # created by this step
                value.masked_fill_(is_idle, 0)
