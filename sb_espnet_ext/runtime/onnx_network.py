"""Run an exported graph. Nothing here imports torch."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.network import StreamingNetwork

# Its wheels send telemetry to Microsoft unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

FATAL_SEVERITY = 4


def get_thread_count(spec: TaskSpec) -> int:
    """Return the intra-op threads for a task's graphs. With 0 ONNX Runtime uses all cores."""
    requested = os.environ.get("OMP_NUM_THREADS", "")
    if spec.is_single_threaded:
        return 1
    if requested.isdigit():
        return int(requested)
    # With 0 it pins its threads to cores, even to cores outside the process's affinity mask.
    if sys.platform == "linux" and len(os.sched_getaffinity(0)) < (os.cpu_count() or 1):
        return len(os.sched_getaffinity(0))
    return 0


class OnnxNetwork(StreamingNetwork):
    """An exported graph in ONNX Runtime, on the CPU. Only a spotter's has ``step_samples``.

    Arguments
    ---------
    graph : bytes
        The content of the ONNX file.
    source : str or Path
        The graph's name in error messages.
    thread_count : int
        The number of intra-op threads.
    """

    def __init__(self, graph: bytes, source: str | Path, thread_count: int = 1) -> None:
        self._arguments = graph, source, thread_count
        options = onnxruntime.SessionOptions()
        options.log_severity_level = FATAL_SEVERITY  # errors are raised
        options.enable_mem_pattern = False  # it would keep a plan for every length
        options.intra_op_num_threads = thread_count
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors share no other base class
            raise InputError(
                f"{source}: is neither a model directory nor an export: {error}"
            ) from None
        self.metadata = self._session.get_modelmeta().custom_metadata_map
        if INFO_FILE not in self.metadata:
            raise InputError(f"{source}: is an ONNX file that sb-espnet export did not write")
        self.info = ModelInfo.from_json(self.metadata[INFO_FILE], source)
        self.min_samples = int(self.metadata["min_samples"])
        self.normalizes_level = "normalizes_level" in self.metadata
        self.step_samples = int(self.metadata.get("step_samples", 0))

    def __reduce__(self) -> tuple[Any, ...]:
        """A session cannot be pickled, so a copy creates its own."""
        return type(self), self._arguments, {"info": self.info}

    def run_batch(self, waveforms: Samples, sample_counts: Sequence[int]) -> Samples:
        if self.step_samples:
            return super().run_batch(waveforms, sample_counts)
        return np.asarray(self._session.run(None, {"wav": waveforms})[0])

    def create_state(self, batch_size: int = 1) -> Samples:
        return np.zeros((batch_size, self._session.get_inputs()[1].shape[1]), np.float32)

    def run_steps(self, waveforms: Samples, state: Samples) -> tuple[Samples, Samples]:
        log_probs, state = self._session.run(None, {"wav": waveforms, "state": state})
        return log_probs, state
