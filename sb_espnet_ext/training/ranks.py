"""Let the other ranks wait while the first one validates a corpus.

That can take hours, and the toolkits' process groups time out after 10 minutes to 2 hours.
"""

import json
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from torch import distributed

from sb_espnet_ext.errors import InputError

PREPARATION_TIMEOUT = timedelta(days=7)


def broadcast_result(function: Callable[[], Any]) -> Any:
    """Return the first rank's ``function()`` on each rank of the process group, if one exists."""
    if not distributed.is_initialized():
        return function()
    group: Any = distributed.new_group(backend="gloo", timeout=PREPARATION_TIMEOUT)
    results = [function() if distributed.get_rank() == 0 else None]
    distributed.broadcast_object_list(results, group=group)
    distributed.barrier(group)
    distributed.destroy_process_group(group)
    return results[0]


class Rendezvous:
    """Connects the ranks before their process group exists. It must outlive the group's start."""

    def __init__(self, url: str, rank: int, world_size: int) -> None:
        self._store, self._rank, _ = next(
            distributed.rendezvous(url, rank, world_size, timeout=PREPARATION_TIMEOUT)
        )
        # torchrun keeps its store when it restarts the ranks.
        self._key = f"sb_espnet_ext/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"

    def broadcast_json(self, function: Callable[[], Any]) -> Any:
        """Return the first rank's ``function()``, a small JSON value, on each rank."""
        if self._rank == 0:
            results = []
            try:
                results.append(function())
            finally:
                self._store.set(self._key, json.dumps(results))
        self._store.wait([self._key], PREPARATION_TIMEOUT)
        if not (results := json.loads(self._store.get(self._key))):
            raise InputError("rank 0 could not prepare the data; its output has the cause")
        return results[0]
