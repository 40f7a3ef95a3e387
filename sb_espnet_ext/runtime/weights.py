"""Load a file of weights without executing code from it."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sb_espnet_ext.errors import InputError


def read_tensors(path: Path) -> Mapping[str, Any]:
    try:
        tensors = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:  # its message recommends unsafe loading
        raise InputError(f"{path}: is corrupt, or contains objects other than weights") from None
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path}: does not contain this model's weights: {error}") from None
    if not isinstance(tensors, Mapping):
        raise InputError(f"{path}: does not contain this model's weights, but a {type(tensors)}")
    return tensors


def load_weights[Module: nn.Module](module: Module, path: Path, prefix: str = "") -> Module:
    """Load strictly, in eval mode. The toolkits' loaders keep random weights for a missing key."""
    weights = read_tensors(path)
    try:
        if prefix:  # the file has the state of a container of the module
            weights = {
                k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)
            }
        module.load_state_dict(weights)
    except (RuntimeError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: does not contain this model's weights: {error}") from None
    for name, tensor in module.state_dict().items():
        if not tensor.isfinite().all():
            raise InputError(f"{path}: {name} is NaN or infinite, as after training has diverged")
    return module.eval()
