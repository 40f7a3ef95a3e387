"""Classes for ESPnet's slots, their registry, and the call of an ESPnet task."""

from importlib import import_module
from typing import Any

from sb_espnet_ext.errors import require_packages
from sb_espnet_ext.espnet.registry import CLASS_MODULES, register

require_packages("espnet2", extra="espnet")

__all__ = ["register", *CLASS_MODULES]


def __getattr__(name: str) -> Any:
    # On demand, so that one task does not import the modules of another.
    if name in CLASS_MODULES:
        return getattr(import_module(CLASS_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
