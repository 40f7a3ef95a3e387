"""The conditions under which replaying a CUDA graph equals eager execution."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as global_hooks

# The attributes of a layer whose values a capture records.
RECORDED_ATTRIBUTES = ("eps", "momentum", "causal", "stride")


def is_plain_training(network: nn.Module, x: Tensor) -> bool:
    """Return whether this is a training call that nothing intercepts, records or repeats."""
    return (
        network.training
        and torch.is_grad_enabled()
        and type(x) is Tensor
        and not getattr(network, "_is_replica", False)  # DataParallel makes new ones in each step
        and not torch.cuda.is_current_stream_capturing()
        and not torch.is_anomaly_enabled()
        and torch._C._current_graph_task_id() == -1  # not inside a backward pass
        and torch._C._autograd._top_saved_tensors_default_hooks(True) is None  # checkpointing
        and not torch._C._len_torch_dispatch_stack()
        and not torch._C._len_torch_function_stack()
        and not global_hooks._has_any_global_hook()
    )


def _is_intercepted(attributes: dict[str, Any]) -> bool:
    return bool(
        attributes["_forward_hooks"]
        or attributes["_forward_pre_hooks"]
        or attributes["_backward_hooks"]
        or attributes["_backward_pre_hooks"]
        or "forward" in attributes
    )


def describe_layers(
    modules: Sequence[nn.Module], module_types: Collection[type], x: Tensor
) -> tuple[list[Any], list[Tensor]] | None:
    """Return a signature of all that a capture depends on, and the trainable parameters.

    The result is ``None`` if ``modules`` cannot be replayed: one of them or of their descendants is
    in eval mode, has a hook or is not of ``module_types``, or no parameter is trainable.
    """
    signature: list[Any] = [
        x.dtype,
        x.shape[2],
        x.requires_grad,
        torch.cuda.current_stream(x.device),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.backends.cudnn.enabled,
        torch.backends.cudnn.deterministic,
        torch._C._get_fp32_precision_getter("cuda", "conv"),
        torch.are_deterministic_algorithms_enabled(),
    ]
    trainable: dict[int, Tensor] = {}
    queue = list(modules)
    for module in queue:  # this runs in every step, and modules() and parameters() are slow
        attributes = module.__dict__
        if type(module) not in module_types or not module.training or _is_intercepted(attributes):
            return None
        signature += map(attributes.get, RECORDED_ATTRIBUTES)
        for parameter in attributes["_parameters"].values():
            if parameter is None:
                continue
            if type(parameter) is not nn.Parameter:  # sharded, or from functional_call
                return None
            signature += parameter.data_ptr(), parameter.requires_grad
            if parameter.requires_grad:
                trainable[id(parameter)] = parameter
        signature += map(Tensor.data_ptr, attributes["_buffers"].values())
        queue += [child for child in attributes["_modules"].values() if child is not None]
    if len({parameter.dtype for parameter in trainable.values()}) != 1:
        return None
    return [*signature, len(trainable)], list(trainable.values())
