"""The number formats that a device supports natively, and autocast utilities."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def has_bf16(device: torch.device) -> bool:
    """Return whether ``device`` has bfloat16 instructions. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def cpu_precisions() -> list[str]:
    """Return the formats in which oneDNN convolves natively on this CPU, the fastest last."""
    if not torch.backends.mkldnn.is_available():
        return ["fp32"]
    # Without VNNI, sums of 8-bit products saturate.
    supported = {"bf16": has_bf16(torch.device("cpu")), "int8": torch.cpu._is_vnni_supported()}
    return ["fp32", *(name for name in supported if supported[name])]


def disable_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context without autocast on ``device``."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def get_compute_dtype(x: torch.Tensor) -> torch.dtype:
    """Return the dtype in which a convolution of ``x`` runs: autocast's, or that of ``x``."""
    device_type = x.device.type
    is_autocast = x.dtype != torch.float64 and torch.is_autocast_enabled(device_type)
    return torch.get_autocast_dtype(device_type) if is_autocast else x.dtype


def uses_bf16(setting: bool | str, device: torch.device) -> bool:
    """Return whether ``setting`` (true, false or ``auto``) selects bfloat16 on ``device``."""
    if not isinstance(setting, bool) and setting != "auto":
        raise ValueError(f"bf16 must be true, false or auto, found {setting!r}")
    return has_bf16(device) if setting == "auto" else bool(setting)
