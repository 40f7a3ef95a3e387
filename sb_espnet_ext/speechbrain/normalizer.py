"""Store and read a recipe's ``mean_var_norm``."""

from pathlib import Path

import torch
from torch import nn

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes.feature_norm import FeatureNorm
from sb_espnet_ext.runtime.weights import load_weights, read_tensors

NORMALIZER_KEY = "mean_var_norm"


def is_input_normalization(module: nn.Module) -> bool:
    """Compare by name, since importing SpeechBrain takes seconds."""
    name = f"{type(module).__module__}.{type(module).__name__}"
    return name == "speechbrain.processing.features.InputNormalization"


def read_normalizer(module: nn.Module, path: Path) -> nn.Module:
    """Return ``module`` for inference. ``path`` is read only if the module has a state."""
    if not is_input_normalization(module):
        if hasattr(module, "_load"):  # SpeechBrain's hook for state outside the state dict
            raise InputError(
                f"{path}: {NORMALIZER_KEY} is a {type(module).__name__}, which is unsupported; "
                "expected InputNormalization, or a module whose state is its state_dict"
            )
        return load_weights(module, path) if module.state_dict() else module.eval()
    epsilon = float(module.epsilon)  # type: ignore[arg-type]
    if module.norm_type != "global":  # a recording is a batch of its own
        return FeatureNorm(min_std=epsilon if module.std_norm else None)
    statistics = read_tensors(path)
    mean, std = statistics.get("glob_mean"), statistics.get("glob_std")
    if not all(
        isinstance(tensor, torch.Tensor) and tensor.numel() and tensor.isfinite().all()
        for tensor in (mean, std)
    ):
        raise InputError(f"{path}: expected finite statistics as glob_mean and glob_std")
    assert std is not None
    return FeatureNorm(mean, std.clamp(min=epsilon) if module.std_norm else None)
