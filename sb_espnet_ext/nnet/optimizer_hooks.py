"""Global optimizer hooks that notify modules after each step, in any training loop."""

import weakref
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

# The step count is stored in the optimizer's first parameter group. There it is on the host, equal
# on all ranks, saved in both toolkits' checkpoints, and unaffected by checkpoint averaging.
STEPS_KEY = "sb_espnet_ext_steps"


class OptimizerStepListener(nn.Module):
    """A module that is notified of the optimizer steps that affect it. Copies register too."""

    def __init__(self) -> None:
        super().__init__()
        _get_listeners()[self] = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _get_listeners()[self] = None

    def is_affected(self, updated_ids: set[int]) -> bool:
        """Return whether a step affects this module, given the ``id`` of each updated parameter."""
        raise NotImplementedError

    def after_step(self, step_count: int) -> None:
        """Handle the optimizer's step number ``step_count``, counted from 1."""
        raise NotImplementedError

    @classmethod
    def notify_all(cls, listeners: Sequence[Self], step_count: int) -> None:
        """Call ``after_step`` on the affected ``listeners`` of this class, or batch their work."""
        for listener in listeners:
            listener.after_step(step_count)


def _find_updated_ids(optimizer: Optimizer) -> set[int]:
    return {
        id(parameter)
        for group in optimizer.param_groups
        if isinstance(group.get("lr"), Tensor) or group.get("lr") != 0  # lr=0 freezes a group
        for parameter in group["params"]
        if parameter.requires_grad and parameter.grad is not None
    }


@cache
def _get_listeners() -> weakref.WeakKeyDictionary[OptimizerStepListener, None]:
    """Return the listeners, in the same order on every rank. The first call installs the hooks."""
    listeners: weakref.WeakKeyDictionary[OptimizerStepListener, None] = weakref.WeakKeyDictionary()
    # An optimizer that calls super().step() fires each hook twice.
    active_optimizers: weakref.WeakSet[Optimizer] = weakref.WeakSet()

    def notify_listeners(optimizer: Optimizer, *_: object) -> None:
        if optimizer not in active_optimizers or not listeners:
            return
        active_optimizers.remove(optimizer)
        updated_ids = _find_updated_ids(optimizer)
        affected = [listener for listener in listeners if listener.is_affected(updated_ids)]
        if affected:
            group = optimizer.param_groups[0]
            group[STEPS_KEY] = group.get(STEPS_KEY, 0) + 1
            for listener_class in dict.fromkeys(type(listener) for listener in affected):
                instances = [listener for listener in affected if type(listener) is listener_class]
                listener_class.notify_all(instances, group[STEPS_KEY])

    register_optimizer_step_pre_hook(lambda optimizer, *_: active_optimizers.add(optimizer))
    register_optimizer_step_post_hook(notify_listeners)
    return listeners
