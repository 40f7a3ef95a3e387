"""Compare a back end with its formula on each CUDA device, before its first use there."""

import copy
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.kernels.dispatch import can_use_triton
from sb_espnet_ext.nnet.padding import Padding

logger = logging.getLogger(__name__)

MAX_RELATIVE_ERROR = 0.02  # above half precision's rounding, and far below an indexing error

# A small layer, a function of that layer and an input, and the input's shape.
ProbeCase = tuple[nn.Module, Callable[..., Tensor], Sequence[int]]
Probe = Callable[[], ProbeCase]

_results: dict[tuple[Probe, torch.device], bool] = {}
_lock = threading.Lock()
_thread_state = threading.local()


def compute_relative_error(found: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Return the norm of the difference of two lists of tensors, over the norm of ``expected``."""
    found_values, expected_values = (
        torch.cat([tensor.detach().cpu().double().flatten() for tensor in tensors])
        for tensors in (found, expected)
    )
    return float((found_values - expected_values).norm() / expected_values.norm().clamp(min=1e-30))


def check_agreement(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raise ``RuntimeError`` if a tensor differs from its counterpart by more than rounding."""
    for index, (tensor, reference) in enumerate(zip(found, expected, strict=True)):
        error = compute_relative_error([tensor], [reference])
        if not error <= MAX_RELATIVE_ERROR:
            raise RuntimeError(
                f"expected a relative error <= {MAX_RELATIVE_ERROR} in result {index}, "
                f"found {error:.3g}"
            )


def create_test_input(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return fixed Gaussian noise, without advancing a global random number generator."""
    generator = torch.Generator().manual_seed(0)
    return torch.randn(tuple(shape), generator=generator, device="cpu").to(device)


def create_test_padding(x: Tensor) -> Padding:
    """Return a padding of ``x`` in which each item is 3 frames shorter than the previous one."""
    counts = x.shape[1] - 3 * torch.arange(x.shape[0], device=x.device)
    return Padding.from_counts(counts, x.shape[1])


def _run_probe(probe: Probe, device: torch.device) -> None:
    _thread_state.is_probing = True
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        original, call, shape = probe()

    def run(dtype: torch.dtype) -> list[Tensor]:
        layer = copy.deepcopy(original).to(device, dtype)
        x = create_test_input(shape, device).to(dtype).requires_grad_()
        y = call(layer, x)
        upstream = create_test_input(y.shape, device).flip(0).to(y.dtype)
        gradients = torch.autograd.grad(y, [x, *layer.parameters()], upstream)
        with torch.no_grad():
            return [y, *gradients, *layer.buffers(), call(layer.eval(), x)]

    # The autograd threads may be waiting for this result.
    with torch.autograd.set_multithreading_enabled(False):
        expected = run(torch.float64)  # which selects the formula
        for _ in range(2):  # the second launch of a kernel bypasses Triton's dispatch
            check_agreement(run(torch.float32), expected)


def verify_backend(probe: Probe, device: torch.device) -> bool:
    """Return whether the outputs, gradients and state of ``probe`` equal the formula's."""
    try:
        # A new thread has none of the caller's autocast, gradient mode or saved-tensor hooks.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(_run_probe, probe, device).result()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compiler and launcher raise many types
        logger.warning("%s failed on %s, so the formula runs: %r", probe.__name__, device, error)
        return False
    return True


def can_use_backend(probe: Probe, x: Tensor) -> bool:
    """Return whether the Triton back end that ``probe`` tests can run on ``x``."""
    return can_use_triton(x) and is_verified(probe, x)


def is_verified(probe: Probe, x: Tensor) -> bool:
    """Return whether ``probe`` passes on the device of ``x``. Only a CUDA device runs it, once."""
    if not x.is_cuda:
        return True
    key = probe, x.device
    if key not in _results:
        if getattr(_thread_state, "is_probing", False):
            return True
        with _lock:
            if key not in _results:
                _results[key] = verify_backend(*key)
    return _results[key]
