"""Any network behind the front end, as ``torch.onnx`` traces it."""

import logging
import warnings
from collections.abc import Sequence

import onnx
import torch
from torch import Tensor, nn

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.builder import OPSET, GraphBuilder
from sb_espnet_ext.export.front_end import add_front_end, add_stock_energies
from sb_espnet_ext.lobes.stock_features import StockFrontEnd
from sb_espnet_ext.runtime.modules import FrontEnd


class _EnergyNetwork(nn.Module):
    """A stock front end from its mel energies on, and the network."""

    def __init__(self, front_end: StockFrontEnd, network: nn.Module) -> None:
        super().__init__()
        self.front_end, self.network = front_end, network

    def forward(self, energies: Tensor) -> Tensor:
        return self.network(self.front_end.transform_energies(energies))


def build_traced_graph(
    front_end: FrontEnd, network: nn.Module, output: str, shape: Sequence[int | str]
) -> onnx.ModelProto:
    """Return the graph of ``network(front_end(wav))``, with the result named ``output``."""
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):  # they log each optimization pass
        logging.getLogger(name).setLevel(logging.ERROR)
    add = GraphBuilder()
    if isinstance(front_end, StockFrontEnd):
        x, input_size = add_stock_energies(add, "wav", front_end), front_end.filters.shape[1]
        network = _EnergyNetwork(front_end, network).eval()
    else:
        x = add_front_end(add, "wav", front_end, pad_short_input=True)
        input_size = front_end.output_size
    dynamic = torch.export.Dim.DYNAMIC
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (torch.rand(2, 211, input_size),),
                input_names=["features"],
                output_names=[output],
                dynamic_shapes=({0: dynamic, 1: dynamic},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(f"torch cannot export this network: {error.__cause__}") from error
    assert program is not None
    traced = program.model_proto.graph
    add("Transpose", x, perm=[0, 2, 1], output="features")
    add.nodes += traced.node
    add.constants += traced.initializer
    for item in (*traced.node, *traced.initializer):
        item.ClearField("metadata_props")  # stack traces, which contain local paths
    return add.build_model({"wav": ["batch", "samples"]}, {output: shape})
