"""``torch.jit.script`` for a lobe, whose layers select their back ends in Python.

In eval mode the lobe is traced, so the result can be saved. In training mode the result calls the
lobe, because a trace would freeze its schedules and its dropout.
"""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

TRACE_NAME = "traced"
EXAMPLE_LENGTH = 211


def create_scriptable(lobe: nn.Module, input_size: int | None) -> nn.Module:
    """Return a scriptable module that shares the state of ``lobe``, under the same keys.

    ``lobe`` takes ``(x, lengths)``: frames of ``input_size`` values, or with ``None`` samples.
    """
    if lobe.training:
        return _share_state(lobe, _create_proxy(lobe))
    like = next(iter([*lobe.parameters(), *lobe.buffers()]))
    shape = (2, EXAMPLE_LENGTH) if input_size is None else (2, EXAMPLE_LENGTH, input_size)
    inputs = like.new_ones(shape), torch.tensor([1, 0.5], device=like.device)
    with warnings.catch_warnings(action="ignore", category=torch.jit.TracerWarning):
        return _share_state(lobe, _Trace(torch.jit.trace(lobe, inputs, check_trace=False)))


def _share_state(source: nn.Module, target: nn.Module) -> nn.Module:
    """Scripting a container replaces the lobe in it, which must not change its checkpoints."""
    target.training = source.training
    for name, parameter in source.named_parameters(recurse=False):
        target.register_parameter(name, parameter)
    for name, buffer in source.named_buffers(recurse=False):
        target.register_buffer(name, buffer, name not in source._non_persistent_buffers_set)
    for name, child in source.named_children():
        target.add_module(name, _share_state(child, nn.Module()))
    return target


def _create_proxy(lobe: nn.Module) -> nn.Module:
    # TorchScript passes no Python object to an ignored method, so the class closes over the lobe.
    class Proxy(nn.Module):
        @torch.jit.ignore
        def call_eval_before_scripting_to_save(self, x: Tensor, lengths: Tensor | None) -> Tensor:
            """Its name appears in the error of ``torch.jit.save``."""
            state = dict(self.named_parameters()) | dict(self.named_buffers())
            return torch.func.functional_call(lobe.train(self.training), state, (x, lengths))

        def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
            return self.call_eval_before_scripting_to_save(x, lengths)

    return Proxy()


class _Trace(nn.Module):
    if TYPE_CHECKING:  # TorchScript would read the annotation as an interface
        traced: Callable[[Tensor, Tensor], Tensor]

    def __init__(self, traced: Any) -> None:
        super().__init__()
        self.add_module(TRACE_NAME, traced)
        self.register_state_dict_post_hook(_remove_trace_keys)
        self.register_load_state_dict_post_hook(_ignore_trace_keys)

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        if self.training:
            raise RuntimeError("this module was scripted in eval mode, and cannot be trained")
        if lengths is None:
            lengths = torch.ones(x.shape[0], device=x.device)
        return self.traced(x, lengths)


def _is_trace_key(key: str) -> bool:
    return TRACE_NAME in key.split(".")


def _remove_trace_keys(module: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    for key in list(filter(_is_trace_key, state)):
        del state[key]


def _ignore_trace_keys(module: nn.Module, keys: Any) -> None:
    keys.missing_keys[:] = [key for key in keys.missing_keys if not _is_trace_key(key)]
