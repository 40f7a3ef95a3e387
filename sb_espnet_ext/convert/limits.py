"""Size limits for model files, far above any real model, and model construction within them."""

from pathlib import Path
from typing import Any

import torch

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import ChainModel, TENet

MAX_FILE_BYTES = 2**31
MAX_PARAMETERS = 250_000_000
MAX_LAYERS = 200
MAX_SCALES = 16
MAX_TIME_STRIDE = 100


def check_file_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"is larger than {MAX_FILE_BYTES // 2**30} GiB, the limit for a model")


def check_parameter_count(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(f"has over {MAX_PARAMETERS:,} parameters, the limit for a model")


def _check_architecture(arguments: dict[str, Any]) -> None:
    """Check the constructor arguments whose cost the parameter count does not bound."""
    strides = dict(arguments.get("tdnnf") or {}).get("time_strides", [])
    depth = int(arguments.get("blocks", 1)) * int(arguments.get("block_depth", 1))
    if not 0 < depth <= MAX_LAYERS or len(strides) > MAX_LAYERS:
        raise InputError(f"expected 1 to {MAX_LAYERS} layers, found {len(strides) or depth}")
    scale_count = len(arguments.get("scales", []))
    if scale_count > MAX_SCALES:
        raise InputError(f"expected at most {MAX_SCALES} scales, found {scale_count}")
    if max(strides, default=0) > MAX_TIME_STRIDE:
        raise InputError(f"expected time_strides up to {MAX_TIME_STRIDE}, found {max(strides)}")


def build_model[Model: ChainModel | TENet](
    model_class: type[Model], arguments: dict[str, Any], state: dict[str, Any]
) -> Model:
    """Return the model in eval mode. Its weights are allocated only after ``state`` is checked."""
    try:
        _check_architecture(arguments)
        with torch.device("meta"):
            expected = model_class(**arguments).state_dict()
    except ValueError as error:
        raise InputError(str(error)) from None
    check_parameter_count(sum(tensor.numel() for tensor in expected.values()))
    # Other toolkits do not store the scalar step counters.
    counters = {key: torch.tensor(0) for key, tensor in expected.items() if tensor.dim() == 0}
    state = counters | state
    for key in sorted(expected.keys() | state.keys()):
        expected_shape = list(expected[key].shape) if key in expected else None
        found_shape = list(state[key].shape) if key in state else None
        if expected_shape != found_shape:
            raise InputError(f"expected {key} of shape {expected_shape}, found {found_shape}")
        state[key] = torch.as_tensor(state[key]).to(expected[key].dtype)
        if not state[key].isfinite().all():
            raise InputError(f"{key} contains values that are NaN or infinite")
    model = model_class(**arguments)
    model.load_state_dict(state)
    model.eval()
    return model
