"""Build the ONNX graph of a model's modules, and verify it against them."""

import logging
from pathlib import Path
from typing import cast

import numpy as np
import onnx
from torch import nn

from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.tenet import build_clip_graph, build_stream_graph
from sb_espnet_ext.export.traced import build_traced_graph
from sb_espnet_ext.filesystem import write_bytes_atomically
from sb_espnet_ext.lobes import LogMel, TENet
from sb_espnet_ext.runtime.modules import EncoderWithHead, FrontEnd, ModelModules
from sb_espnet_ext.runtime.network import Network
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork, get_thread_count
from sb_espnet_ext.runtime.stored_graph import (
    GRAPH_FILE,
    SOURCE_DIGEST_KEY,
    hash_model_files,
    read_stored_graph,
)
from sb_espnet_ext.runtime.torch_network import CPU, TorchNetwork
from sb_espnet_ext.runtime.torch_stream import TorchStreamingNetwork

VERIFIED_SHAPES = ((1, 0.25), (3, 1.37), (1, 20.0))  # batch size, seconds
TOLERANCE = 1e-3  # relative to the largest output

logger = logging.getLogger(__name__)


def find_tenet_head(modules: ModelModules) -> nn.Linear | None:
    """Return the linear layer of a pooled TENet classifier, whose graph needs no tracing."""
    front_end, network, normalizer = modules
    if normalizer is not None:
        return None
    if not isinstance(network, EncoderWithHead) or not isinstance(network.encoder, TENet):
        return None
    # A user's subclass can compute something else.
    is_builtin = all(
        type(module).__module__.startswith("sb_espnet_ext.")
        for module in (front_end, network.encoder)
    )
    if not is_builtin or not isinstance(front_end, LogMel) or network.encoder.causal:
        return None
    heads = (head for head in (network.encoder.head, network.head) if head is not None)
    skipped_types = nn.Sequential | nn.Dropout | nn.LogSoftmax | nn.Identity
    layers = [
        layer for head in heads for layer in head.modules() if not isinstance(layer, skipped_types)
    ]
    return layers[0] if len(layers) == 1 and isinstance(layers[0], nn.Linear) else None


def build_graph(spec: TaskSpec, info: ModelInfo, modules: ModelModules, **metadata: str) -> bytes:
    """Return the serialized graph of the entire model, from the waveform on."""
    front_end, encoder = modules.front_end, modules.get_encoder()
    if spec.graph_output is None or not isinstance(front_end, FrontEnd):
        raise InputError(
            "only a model with a log-mel or MFCC front end can be exported, and in ESPnet one "
            "with this package's encoder and without a preencoder or postencoder"
        )
    metadata[INFO_FILE] = info.to_json()
    metadata["min_samples"] = str(modules.get_min_samples(info.sample_rate))
    if modules.normalizes_level():
        metadata["normalizes_level"] = "true"
    if spec.is_streaming:
        graph = build_stream_graph(cast(LogMel, front_end), encoder)
        metadata["step_samples"] = str(front_end.hop_samples * cast(TENet, encoder).stride)
    elif linear := find_tenet_head(modules):
        graph = build_clip_graph(cast(LogMel, front_end), cast(TENet, encoder), linear)
    else:
        network = modules.fuse_encoder().join_normalizer().eval()
        output_name, axes = spec.graph_output
        graph = build_traced_graph(front_end, network, output_name, ["batch", *axes])
    onnx.helper.set_model_props(graph, metadata)
    return bytes(graph.SerializeToString())


def verify_graph(exported: OnnxNetwork, modules: ModelModules) -> float:
    """Return the graph's largest relative deviation from the modules; raise above ``TOLERANCE``."""
    eager_class = TorchStreamingNetwork if exported.step_samples else TorchNetwork
    eager = eager_class(exported.info, modules, CPU)
    max_deviation = 0.0
    for batch_size, seconds in VERIFIED_SHAPES:
        signal = _create_test_signal(batch_size, round(seconds * exported.info.sample_rate))
        if exported.step_samples:
            actual, expected = _run_as_stream(exported, eager, signal)
        else:
            actual, expected = _run_unpadded(exported, signal), _run_unpadded(eager, signal)
        deviation = np.inf
        if actual.shape == expected.shape:
            deviation = float(abs(actual - expected).max() / abs(expected).max())
        if not deviation <= TOLERANCE:
            raise InputError(
                f"on {seconds} s of audio the graph differs from the modules by {deviation:.1e} "
                f"of the largest output; expected at most {TOLERANCE:.0e}"
            )
        max_deviation = max(max_deviation, deviation)
    return max_deviation


def store_graph(spec: TaskSpec, info: ModelInfo, modules: ModelModules, directory: Path) -> None:
    """Update a model directory's graph. A model that cannot be exported gets none."""
    stored = read_stored_graph(directory)
    if stored is not None and stored.info == info:
        return
    try:
        graph = build_graph(spec, info, modules, **{SOURCE_DIGEST_KEY: hash_model_files(directory)})
        verify_graph(OnnxNetwork(graph, directory, get_thread_count(spec)), modules)
    except InputError as error:
        logger.info("The model will run in torch, as it cannot be exported: %s", error)
        return
    write_bytes_atomically(directory / GRAPH_FILE, graph)


def _run_unpadded(network: Network, waveforms: Samples) -> Samples:
    return network.run_batch(waveforms, [waveforms.shape[1]] * len(waveforms))


def _run_as_stream(
    exported: OnnxNetwork, eager: Network, signal: Samples
) -> tuple[Samples, Samples]:
    """Run the graph in two calls, so that its state is verified too."""
    step = exported.step_samples
    signal = np.pad(signal, ((0, 0), (0, step + -signal.shape[1] % step)))
    first, state = exported.run_steps(signal[:, :step], exported.create_state(len(signal)))
    actual = np.concatenate([first, exported.run_steps(signal[:, step:], state)[0]], axis=1)
    return actual, _run_unpadded(eager, signal)


def _create_test_signal(batch_size: int, sample_count: int) -> Samples:
    """Noise and a frequency sweep, amplitude-modulated at about the rate of syllables."""
    time = np.arange(sample_count) / 4000
    noise = np.random.default_rng(0).normal(0, 0.02, (batch_size, sample_count))
    return ((noise + 0.1 * np.sin(900 * time * (2 + np.sin(time)))) * np.sin(time)).astype("f")
