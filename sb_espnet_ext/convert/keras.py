"""Read a TENet that Silicon Labs' MLTK saved as a Keras 2 ``.h5`` file, without TensorFlow.

The graph is traversed from its output to its input, so neither the names of the layers nor their
order in the file matter, and the error for an unsupported layer names it.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import torch
from torch import Tensor

from sb_espnet_ext.convert.limits import (
    MAX_LAYERS,
    build_model,
    check_file_size,
    check_parameter_count,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes.tenet import NORM_EPS, TENet

State = dict[str, Tensor]

NORM_KEYS = {
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
# The allowed values of options that change the output without changing the shape of a weight.
REQUIRED_CONFIG: dict[str, dict[str, Sequence[Any]]] = {
    "Conv2D": {"activation": ["linear"], "dilation_rate": [[1, 1]]},
    "BatchNormalization": {"epsilon": [NORM_EPS], "center": [True], "scale": [True]},
    "ReLU": {"max_value": [None], "negative_slope": [0], "threshold": [0]},
    "Dense": {"activation": ["softmax", "linear"]},
}


class _Layer(NamedTuple):
    config: dict[str, Any]
    weights: State  # by their full names, such as "dense/kernel:0"
    input_names: list[str]

    def get_named_weights(self) -> State:
        """Return the weights by their base names, such as ``kernel``."""
        return {
            name.rpartition("/")[2].partition(":")[0]: weight
            for name, weight in self.weights.items()
        }


class _GraphParser:
    """Traverses a Keras graph from the output to the input."""

    def __init__(self, file: h5py.File) -> None:
        graph = json.loads(file.attrs["model_config"])["config"]
        self.layers = {layer["name"]: layer for layer in graph["layers"]}
        self.weight_groups = file["model_weights"]
        self.next_name = graph["output_layers"][0][0]
        self.parameter_count = 0

    def peek_class_name(self) -> str:
        return str(self.layers[self.next_name]["class_name"])

    def read_layer(self, *class_names: str, **required_config: Sequence[Any]) -> _Layer:
        """Check and return the next layer, and advance to its first input."""
        name, class_name = self.next_name, self.peek_class_name()
        if class_name not in class_names:
            expected = " or ".join(class_names)
            raise InputError(f"expected {expected}, found the {class_name} {name!r}")
        config = self.layers[name]["config"]
        for key, allowed in (REQUIRED_CONFIG.get(class_name, {}) | required_config).items():
            found = config.get(key)
            if found not in allowed:
                raise InputError(f"expected {key} of {name!r} in {allowed}, found {found}")
        group = self.weight_groups[name]
        datasets = {key: group[key] for key in group.attrs["weight_names"]}
        # A small file can declare a huge dataset, so its size is checked before it is read.
        byte_count = sum(dataset.nbytes for dataset in datasets.values())
        self.parameter_count += byte_count // torch.float32.itemsize
        check_parameter_count(self.parameter_count)
        weights = {key: torch.tensor(dataset[()]) for key, dataset in datasets.items()}
        input_names = [source[0] for node in self.layers[name]["inbound_nodes"] for source in node]
        if input_names:
            self.next_name = input_names[0]
        return _Layer(config, weights, input_names)

    def read_norm(self, prefix: str) -> State:
        weights = self.read_layer("BatchNormalization").get_named_weights()
        return {f"{prefix}.{NORM_KEYS[name]}": weight for name, weight in weights.items()}

    def read_convolution(
        self, prefix: str, stride: int = 1, **required_config: Sequence[Any]
    ) -> State:
        """Read a convolution, and the batch norm of its output if there is one."""
        has_norm = self.peek_class_name() == "BatchNormalization"
        state = self.read_norm(f"{prefix}.norm") if has_norm else {}
        layer = self.read_layer("Conv2D", strides=[[stride, stride]], **required_config)
        weights = layer.get_named_weights()
        state[f"{prefix}.weight"] = weights["kernel"].squeeze(1).permute(2, 1, 0)
        if "bias" in weights:
            state[f"{prefix}.bias"] = weights["bias"]
        return state

    def read_bottleneck(self) -> State:
        self.read_layer("ReLU")
        _, shortcut_name = self.read_layer("Add").input_names
        state = self.read_convolution("contract")
        self.read_layer("ReLU")
        state |= self.read_norm("temporal.norms.0")
        temporal = self.read_layer("MultiScaleTemporalConvolution", stride=[1, 2])
        for index, kernel in enumerate(sorted(temporal.weights.values(), key=len, reverse=True)):
            state[f"temporal.kernels.{index}"] = kernel.squeeze(1).permute(1, 2, 0)
        self.read_layer("ReLU")
        state |= self.read_convolution("expand")
        input_name, self.next_name = self.next_name, shortcut_name
        if temporal.config["stride"] == 2:
            self.read_layer("ReLU")
            state |= self.read_convolution("shortcut", stride=2)
        if self.next_name != input_name:
            raise InputError(f"expected a shortcut from {input_name!r}, found {self.next_name!r}")
        return state


def _infer_multiplier(inputs: Sequence[float], outputs: Sequence[float]) -> float:
    """Return a multiplier for which ``floor(multiplier * input)`` is each output."""
    pairs = list(zip(inputs, outputs, strict=True))
    lower_bound = max(output / value for value, output in pairs)
    upper_bound = min((output + 1) / value for value, output in pairs)
    return (lower_bound + upper_bound) / 2


def _convert_graph(parser: _GraphParser) -> TENet:
    head = parser.read_layer("Dense").get_named_weights()
    dropout = 0.0
    if parser.peek_class_name() == "Dropout":
        dropout = parser.read_layer("Dropout").config["rate"]
    if parser.peek_class_name() == "Flatten":
        parser.read_layer("Flatten")
    parser.read_layer("AveragePooling2D", "GlobalAveragePooling2D")
    blocks = [parser.read_bottleneck()]
    while parser.peek_class_name() == "ReLU":
        if len(blocks) > MAX_LAYERS:
            raise InputError(f"it has a cycle, or over {MAX_LAYERS} layers")
        blocks.insert(0, parser.read_bottleneck())
    state = parser.read_convolution("stem", padding=["same"])
    parser.read_layer("InputLayer")

    channels, input_size, _ = state["stem.weight"].shape
    strided_blocks = [block for block in blocks if "shortcut.weight" in block]
    widths = [block["contract.weight"].shape[0] for block in strided_blocks]
    hidden_widths = [block["contract.weight"].shape[1] for block in strided_blocks]
    if not strided_blocks:
        raise InputError("expected at least one bottleneck with stride 2, found none")
    arguments = {
        "input_size": input_size,
        "classes": len(head["bias"]),
        "channels": channels,
        "blocks": len(strided_blocks),
        "block_depth": len(blocks) // len(strided_blocks),
        "scales": [kernel.shape[2] for key, kernel in blocks[0].items() if ".kernels." in key],
        "channel_increase": _infer_multiplier(
            [channels * (index + 1) for index in range(len(widths))],
            [width - channels for width in widths],
        ),
        "expansion_ratio": _infer_multiplier(widths, hidden_widths),
        "dropout": dropout,
        "stem_norm": "stem.norm.weight" in state,
    }
    for index, block in enumerate(blocks):
        state |= {f"blocks.{index}.{key}": tensor for key, tensor in block.items()}
    state |= {"head.weight": head["kernel"].T, "head.bias": head["bias"]}
    return build_model(TENet, arguments, state)


def from_keras(path: str | Path) -> TENet:
    """Read an MLTK TENet of any size.

    Arguments
    ---------
    path : str or Path
        An ``.h5`` file that contains the graph and the weights, as ``model.save`` writes it.

    Returns
    -------
    TENet
        The model in eval mode. It takes ``[batch, time, features]`` and returns logits, whose
        softmax is the Keras model's output.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file")
    try:
        check_file_size(Path(path))
        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise InputError("it contains no graph; save it with model.save, not save_weights")
            version = str(file.attrs.get("keras_version"))
            if not version.startswith("2"):
                raise InputError(f"expected keras_version 2, found {version}")
            return _convert_graph(_GraphParser(file))
    except (OSError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} cannot be read as an MLTK TENet: {error}") from error
