"""The parameter counts of the named networks."""

import torch

from sb_espnet_ext import lobes

TENET_ARGUMENTS = {"input_size": 40, "classes": 12, "mtconv": True}
PRESET_ARGUMENTS = (
    (("TENet6Narrow", "TENet12Narrow", "TENet6", "TENet12", "HFTENet12"), TENET_ARGUMENTS),
    (("TDNNF",), {"input_size": 40}),
    (("SEResNetSmall", "SEResNetMedium", "SEResNet"), {"input_size": 80}),
)


def count_preset_parameters() -> dict[str, tuple[int, str]]:
    """Return each preset's parameter count, and the arguments with which it was built."""
    counts = {}
    for names, arguments in PRESET_ARGUMENTS:
        for name in names:
            count = sum(map(torch.numel, getattr(lobes, name)(**arguments).parameters()))
            counts[name] = count, ", ".join(f"{key}={value}" for key, value in arguments.items())
    return counts
