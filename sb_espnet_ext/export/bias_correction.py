"""Cancel the mean error that rounding a convolution's weights adds to its output.

Pooling over time averages out the rounding of activations, but not this error, which is the same
in every frame. Nagel et al., "Data-Free Quantization Through Weight Equalization and Bias
Correction", ICCV 2019.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.runtime.onnx_network import FATAL_SEVERITY, onnxruntime

MAX_LEVEL = 64  # of ONNX Runtime's symmetric weights with reduce_range


def correct_biases(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], inputs: Iterable[Mapping[str, Samples]]
) -> None:
    """Round the weights of the ungrouped convolutions ``nodes``, and adjust their biases."""
    constants = {constant.name: constant for constant in model.graph.initializer}
    for node, input_means in zip(nodes, _measure_input_means(model, nodes, inputs), strict=True):
        exact, *bias = (numpy_helper.to_array(constants[name]) for name in node.input[1:])
        step = abs(exact).max((1, 2, 3), keepdims=True).clip(1e-30) / MAX_LEVEL
        rounded = (exact / step).round() * step
        corrected = sum(bias, (exact - rounded).sum((2, 3)) @ input_means)
        # Under new names, because the exporter lets nodes share equal constants.
        node.input[1:] = f"{node.name}/weight", f"{node.name}/bias"
        model.graph.initializer.extend(
            map(numpy_helper.from_array, (rounded, corrected), node.input[1:])
        )
    used_names = {name for node in model.graph.node for name in node.input}
    for name in constants.keys() - used_names:
        model.graph.initializer.remove(constants[name])


def _measure_input_means(
    model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], inputs: Iterable[Mapping[str, Samples]]
) -> list[Samples]:
    probe, names = onnx.ModelProto(), [f"{node.name}/input_mean" for node in nodes]
    probe.CopyFrom(model)
    for node, name in zip(nodes, names, strict=True):
        probe.graph.node.append(helper.make_node("GlobalAveragePool", node.input[:1], [name]))
        probe.graph.output.add(name=name)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_SEVERITY
    session = onnxruntime.InferenceSession(probe.SerializeToString(), options)
    means = [session.run(names, feed) for feed in inputs]
    return [np.mean(column, axis=0).flatten() for column in zip(*means, strict=True)]
