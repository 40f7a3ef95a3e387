"""A fused TENet in ONNX, for entire clips or as one step of a stream.

Every layer is a convolution of an image one row high, which ONNX Runtime fuses with its neighbours
and keeps in a blocked layout. ``torch.onnx`` takes seconds to trace a graph that is half as fast.
"""

from typing import cast

import numpy as np
import onnx
from torch import Tensor, nn

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.builder import END, GraphBuilder
from sb_espnet_ext.export.front_end import add_front_end
from sb_espnet_ext.lobes import LogMel, TENet
from sb_espnet_ext.lobes.tenet import InvertedBottleneck
from sb_espnet_ext.runtime.torch_stream import get_lead_samples


class _StreamState:
    """The last frames of each layer's input, which pass between steps in one flat tensor."""

    def __init__(self, add: GraphBuilder) -> None:
        self.add, self.size = add, 0
        self.next_parts: list[str] = []

    def prepend_context(self, x: str, *shape: int) -> str:
        """Prepend ``shape[-1]`` earlier frames to ``x``, ``[batch, *shape[:-1], time]``."""
        if shape[-1] == 0:
            return x
        add, start = self.add, self.size
        self.size += int(np.prod(shape))
        past = add("Reshape", add("Slice", "state", [start], [self.size], [1]), [0, *shape])
        x = add("Concat", past, x, axis=-1)
        self.next_parts.append(add("Flatten", add("Slice", x, [-shape[-1]], [END], [-1])))
        return x


def _add_trunk(add: GraphBuilder, features: str, tenet: TENet, state: _StreamState | None) -> str:
    """``[batch, input_size, time]`` to ``[batch, embedding_size, 1, time / stride]``."""

    def add_conv(
        x: str, weight: Tensor, bias: Tensor | None, stride: int = 1, group: int = 1
    ) -> str:
        _, inputs, width = weight.shape
        attributes: dict[str, object] = {}
        if state:
            x = state.prepend_context(x, inputs * group, 1, width - 1)
        elif width > 1:
            attributes["auto_pad"] = "SAME_UPPER"  # TensorFlow's rule
        attributes |= {"strides": [1, stride], "group": group, "kernel_shape": [1, width]}
        return add("Conv", x, weight.unsqueeze(2), bias, **attributes)  # type: ignore[arg-type]

    tenet = tenet.fused()
    x = add_conv(add("Unsqueeze", features, [2]), tenet.stem.weight, tenet.stem.bias)
    for block in cast(list[InvertedBottleneck], tenet.blocks):
        [kernel], stride = block.temporal.kernels, block.temporal.stride
        y = add("Relu", add_conv(x, block.expand.weight, block.expand.bias))
        y = add("Relu", add_conv(y, kernel, block.temporal.bias, stride, len(kernel)))
        if block.shortcut is not None:
            x = add("Relu", add_conv(x, block.shortcut.weight, block.shortcut.bias, stride))
            time = f"time_{len(add.nodes)}"
        y = add_conv(y, block.contract.weight, block.contract.bias)
        # The sum is fused with the convolution only if both terms have a known, equal shape.
        add.shapes[x] = add.shapes[y] = ["batch", len(block.contract.weight), 1, time]
        x = add("Relu", add("Add", y, x))
    return x


def _add_head(add: GraphBuilder, x: str, linear: nn.Linear) -> str:
    x = add("MatMul", x, linear.weight.T)
    x = x if linear.bias is None else add("Add", x, linear.bias)
    return add("LogSoftmax", x, output="log_probs")


def build_clip_graph(front_end: LogMel, tenet: TENet, linear: nn.Linear) -> onnx.ModelProto:
    """Return the graph of ``linear`` applied to the mean of the trunk's frames."""
    add = GraphBuilder()
    x = _add_trunk(add, add_front_end(add, "wav", front_end, pad_short_input=True), tenet, None)
    _add_head(add, add("Flatten", add("GlobalAveragePool", x)), linear)
    return add.build_model(
        {"wav": ["batch", "samples"]}, {"log_probs": ["batch", linear.out_features]}
    )


def check_streamable(front_end: nn.Module, network: nn.Module) -> None:
    """Raise ``InputError`` if the model's frames depend on future samples."""
    if not (isinstance(network, TENet) and network.causal and network.head):
        raise InputError("a spotter's model must be a TENet with classes and causal: true")
    is_log_mel = isinstance(front_end, LogMel)
    if (
        not is_log_mel
        or front_end.subtract_mean
        or front_end.normalize_level
        or front_end.min_samples != front_end.window_samples
    ):
        raise InputError(
            "a spotter needs LogMel or MFCC, without subtract_mean, normalize_level and min_seconds"
        )


def build_stream_graph(front_end: LogMel, tenet: nn.Module) -> onnx.ModelProto:
    """Return the graph for multiples of ``hop_samples * stride`` samples. The state starts at 0."""
    check_streamable(front_end, tenet)
    tenet = cast(TENet, tenet)
    add, linear = GraphBuilder(), cast(nn.Linear, tenet.head)
    state, width = _StreamState(add), tenet.embedding_size
    wav = state.prepend_context("wav", get_lead_samples(front_end))
    x = _add_trunk(add, add_front_end(add, wav, front_end, pad_short_input=False), tenet, state)
    # A channel of ones counts the frames in the window, which are fewer at the start.
    x = add("Pad", add("Squeeze", x, [2]), [0, 0, 0, 0, 1, 0], 1.0)
    x = add(
        "AveragePool",
        state.prepend_context(x, width + 1, tenet.window - 1),
        kernel_shape=[tenet.window],
    )
    x = add("Div", add("Slice", x, [0], [width], [1]), add("Slice", x, [width], [END], [1]))
    _add_head(add, add("Transpose", x, perm=[0, 2, 1]), linear)
    add("Concat", *state.next_parts, axis=1, output="next_state")
    state_shape: list[int | str] = ["batch", state.size]
    return add.build_model(
        {"wav": ["batch", "samples"], "state": state_shape},
        {"log_probs": ["batch", "steps", linear.out_features], "next_state": state_shape},
    )
