"""Quantize an export to int8, and measure the change in results, speed and size."""

import logging
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import onnx

from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.data.audio import Samples, read_blocks
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.bias_correction import correct_biases
from sb_espnet_ext.export.front_end import FRONT_END_SCOPE
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork, get_thread_count

MAX_CALIBRATION_FILES = 300
MAX_EVALUATION_FILES = 3000
BIAS_CORRECTION_INPUTS = 32
TIMED_SECONDS = 4
SIGNIFICANT_RATIO = 1.1


def _partition_files(files: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """Return the calibration files and the evaluation files."""
    if len(files) < 2:
        raise InputError(
            f"int8 needs at least two audio files, to calibrate and to evaluate; found {len(files)}"
        )
    shuffled = random.Random(0).sample(sorted(files), len(files))
    count = min(len(files) // 2, MAX_CALIBRATION_FILES)
    return shuffled[:count], shuffled[count:][:MAX_EVALUATION_FILES]


def _create_inputs(network: OnnxNetwork, samples: Samples) -> dict[str, Samples]:
    if not network.step_samples:
        return {"wav": samples[None]}
    padded = np.pad(samples, (0, -len(samples) % network.step_samples))
    return {"wav": padded[None], "state": network.create_state()}


def _select_image_convolutions(
    model: onnx.ModelProto, convolutions: Sequence[onnx.NodeProto]
) -> list[onnx.NodeProto]:
    """Return the ungrouped convolutions over time and frequency."""
    shapes = {constant.name: constant.dims for constant in model.graph.initializer}
    return [
        node
        for node in convolutions
        if shapes.keys() >= set(node.input[1:])
        and shapes[node.input[1]][2:] == [3, 3]
        and all(attribute.i == 1 for attribute in node.attribute if attribute.name == "group")
    ]


def quantize_graph(graph: bytes, files: Sequence[Path]) -> bytes:
    """Quantize the convolutions. The front end and the first layer need fp32's range."""
    from onnxruntime import quantization

    network, model = OnnxNetwork(graph, "the export"), onnx.load_from_string(graph)
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        raise InputError("the model is already quantized to int8")

    def iter_inputs() -> Iterator[dict[str, Samples]]:
        return (
            _create_inputs(network, block)
            for path in _partition_files(files)[0]
            for block in islice(read_blocks(path, network.info.sample_rate), 2)
            if len(block)
        )

    class CalibrationReader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Samples] | None:
            return next(inputs, None)

    nodes = [node for node in model.graph.node if not node.name.startswith(FRONT_END_SCOPE)]
    convolutions = [node for node in nodes if node.op_type == "Conv"][1:]
    # In a ResNet the others have a twentieth of the arithmetic, and would double the error.
    if image_convolutions := _select_image_convolutions(model, convolutions):
        convolutions = image_convolutions
        correct_biases(model, convolutions, islice(iter_inputs(), BIAS_CORRECTION_INPUTS))
        outputs = {node.output[0] for node in convolutions}
        nodes = [node for node in nodes if outputs.intersection(node.input)]
    relus = [node for node in nodes if node.op_type == "Relu"]
    inputs = iter_inputs()
    logging.disable(logging.WARNING)  # the quantizer recommends preprocessing, on the root logger
    try:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "int8.onnx")
            quantization.quantize_static(
                model,
                path,
                CalibrationReader(),
                per_channel=True,
                reduce_range=True,  # without VNNI, sums of full 8-bit products saturate
                activation_type=quantization.QuantType.QUInt8,
                op_types_to_quantize=["Conv", "Relu"],
                nodes_to_quantize=[node.name for node in convolutions + relus],
            )
            return path.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def compare_graphs(
    spec: TaskSpec, fp32_graph: bytes, int8_graph: bytes, files: Sequence[Path]
) -> list[str]:
    """Compare the two graphs on the files that calibration did not use, and return a report."""
    evaluation_files = _partition_files(files)[1]
    fp32_network, int8_network = (
        OnnxNetwork(graph, "the export", get_thread_count(spec))
        for graph in (fp32_graph, int8_graph)
    )
    model_class = spec.import_member("inference", spec.model_class)
    fp32_results, int8_results = (
        model_class(network).compute_results(evaluation_files, None)
        for network in (fp32_network, int8_network)
    )
    evaluator_class = spec.import_member("metrics", spec.evaluator_class)
    change = evaluator_class.describe_changes(
        fp32_network.info, evaluation_files, fp32_results, int8_results
    )
    speedup = _measure_speedup(fp32_network, int8_network)
    relative_size = len(int8_graph) / len(fp32_graph)
    advice = "It is neither faster nor smaller: keep fp32."
    if speedup >= SIGNIFICANT_RATIO:
        advice = "Use it if that change is acceptable."
    elif relative_size <= 1 / SIGNIFICANT_RATIO:
        advice = "It is no faster: use it only where size matters."
    return [
        f"On {len(evaluation_files)} files that did not calibrate it, {change}.",
        f"int8 is {speedup:.2f}x as fast as fp32 here, and {relative_size:.0%} of its size. "
        + advice,
    ]


def _measure_speedup(baseline: OnnxNetwork, candidate: OnnxNetwork) -> float:
    """Return the median ratio of the two times, measured alternately on the same noise."""
    noise = np.random.default_rng(0).normal(0, 0.1, TIMED_SECONDS * baseline.info.sample_rate)
    waveforms = _create_inputs(baseline, noise.astype(np.float32))["wav"]

    def measure_seconds(network: OnnxNetwork) -> float:
        start = time.perf_counter()
        network.run_batch(waveforms, [waveforms.shape[1]])
        return time.perf_counter() - start

    ratios = (measure_seconds(baseline) / measure_seconds(candidate) for _ in range(9))
    return statistics.median(ratios)
