"""The graph that training stores in a model directory.

It runs up to three times as fast as the modules and opens without torch, but takes seconds to
trace. It is used only while the directory's YAML and weights are those that it was built from.
"""

import hashlib
import logging
from pathlib import Path

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import hash_file
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork

GRAPH_FILE = "graph.onnx"
SOURCE_SUFFIXES = (".yaml", ".ckpt", ".pth", ".npz")
SOURCE_DIGEST_KEY = "made_from"  # in the graph's metadata

logger = logging.getLogger(__name__)


def hash_model_files(directory: Path) -> str:
    paths = (path for path in sorted(directory.glob("[!.]*")) if path.suffix in SOURCE_SUFFIXES)
    return hashlib.sha256(b"".join(map(hash_file, paths))).hexdigest()


def read_stored_graph(directory: Path, thread_count: int = 1) -> OnnxNetwork | None:
    """Return the directory's graph, if it has a valid one that matches its other files."""
    path = directory / GRAPH_FILE
    if not path.is_file():
        return None
    try:
        network = OnnxNetwork(path.read_bytes(), path, thread_count)
    except InputError as error:
        logger.warning("Ignoring the stored graph: %s", error)
        return None
    is_current = network.metadata.get(SOURCE_DIGEST_KEY) == hash_model_files(directory)
    return network if is_current else None
