"""The number of data loader workers, and how they start."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

MAX_WORKERS = 12  # each holds two batches in shared memory
RESERVED_CORES = 2  # of each rank on a GPU: for the training loop, and for pinning memory


def count_loader_workers(device: str) -> int:
    """Return the number of workers for the cores that this rank's training does not use."""
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    core_count //= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if torch.device(device).type == "cpu":
        # The spare cores are usually hyperthreads of those that compute.
        return min(MAX_WORKERS, max(0, core_count - torch.get_num_threads()) // 2)
    return min(MAX_WORKERS, max(1, core_count - RESERVED_CORES))


@contextmanager
def fork_loader_workers() -> Iterator[None]:
    """On Linux, start workers with ``fork``, which Python 3.14 no longer does by default.

    Otherwise each worker imports torch and the toolkit, and gets a pickled copy of the dataset
    and of the audio in memory.
    """
    previous_method = multiprocessing.get_start_method(allow_none=True)
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    # A garbage collection writes to each object, which would copy the pages that workers share.
    was_frozen = gc.get_freeze_count() > 0
    gc.freeze()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
        multiprocessing.set_start_method(previous_method, force=True)
