"""Data that a run derives from the corpus, and reuses while its inputs are unchanged."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb_espnet_ext.filesystem import write_text_atomically

STAMP_FILE = "made_from.json"


def read_json_record(path: Path) -> dict[str, Any]:
    """Read one of a run's own JSON files. Return an empty dict if it has not been written."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def prepare_once(directory: Path, cache_key: str, write_files: Callable[[], Any]) -> Any:
    """Call ``write_files``, unless ``directory`` is complete and has the same ``cache_key``.

    Returns the result of ``write_files``, after a round trip through JSON.
    """
    stamp, digest = directory / STAMP_FILE, hashlib.sha256(ascii(cache_key).encode()).hexdigest()
    if read_json_record(stamp).get("digest") != digest:
        stamp.unlink(missing_ok=True)
        write_text_atomically(stamp, json.dumps({"digest": digest, "result": write_files()}))
    return read_json_record(stamp)["result"]
