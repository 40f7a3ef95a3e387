"""Build an ONNX graph as calls of its operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

from sb_espnet_ext.version import __version__

OPSET = 18
END = np.iinfo(np.int64).max  # of a slice

Shapes = Mapping[str, Sequence[int | str]]


class GraphBuilder:
    """Collects nodes, whose names start with the current ``scope``."""

    def __init__(self) -> None:
        self.scope = ""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.shapes: dict[str, Sequence[int | str]] = {}  # that shape inference cannot derive

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Add a node and return its output's name. A non-string input becomes a constant."""
        name = f"{self.scope}{len(self.nodes)}"
        names = [self._get_input_name(value) for value in inputs]
        self.nodes.append(helper.make_node(operator, names, [output or name], name, **attributes))
        return output or name

    def _get_input_name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def build_model(self, inputs: Shapes, outputs: Shapes) -> onnx.ModelProto:
        graph_inputs, graph_outputs, values = (
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in shapes.items()]
            for shapes in (inputs, outputs, self.shapes)
        )
        graph = helper.make_graph(
            self.nodes, "model", graph_inputs, graph_outputs, self.constants, value_info=values
        )
        return helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="sb_espnet_ext",
            producer_version=__version__,
        )
