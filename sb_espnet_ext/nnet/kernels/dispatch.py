"""Decide whether a tensor can take the Triton back end."""

import logging
import os
from functools import cache

import torch
from torch import Tensor

from sb_espnet_ext.nnet.padding import is_capturing_graph

logger = logging.getLogger(__name__)

TRITON_SWITCH = "SB_ESPNET_EXT_TRITON"


def can_use_triton(x: Tensor) -> bool:
    """Return whether Triton kernels can run on ``x``. A compiler or exporter gets the formula."""
    if is_capturing_graph() or x.dtype == torch.float64:
        return False
    if os.environ.get(TRITON_SWITCH) == "0" or torch._C._are_functorch_transforms_active():
        return False
    if x.is_cuda:
        return _has_triton_driver()
    return x.is_cpu and os.environ.get("TRITON_INTERPRET") == "1"


def check_first_order() -> None:
    """Raise in a backward pass with ``create_graph=True``, whose result would be incomplete."""
    if torch.is_grad_enabled():
        raise RuntimeError(f"create_graph=True needs the plain formulas: set {TRITON_SWITCH}=0")


@cache
def _has_triton_driver() -> bool:
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's C extension, which needs a compiler
    except Exception as error:  # a missing package, compiler or header each raises its own type
        logger.warning("Triton is unavailable, so the layers run in plain torch: %r", error)
        return False
    return True
