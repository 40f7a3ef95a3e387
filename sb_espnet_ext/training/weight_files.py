"""Let the toolkits read files of weights without executing code from them."""

import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sb_espnet_ext.errors import InputError

UNSAFE_LOAD_VARIABLE = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"


@contextmanager
def load_weights_only(source: object) -> Iterator[None]:
    """Restrict ``torch.load`` to weights, and raise ``InputError`` for an invalid ``source``."""
    with ExitStack() as stack:
        if (value := os.environ.pop(UNSAFE_LOAD_VARIABLE, None)) is not None:
            stack.callback(os.environ.update, {UNSAFE_LOAD_VARIABLE: value})
        try:
            yield
        except pickle.UnpicklingError:  # its message recommends unsafe loading
            raise InputError(f"{source}: contains objects other than weights") from None
        except (RuntimeError, EOFError, FileNotFoundError) as error:
            raise InputError(f"{source}: cannot load the weights: {error}") from None
