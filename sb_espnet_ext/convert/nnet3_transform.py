"""Compose all nodes before a Kaldi model's first layer into one affine transform.

These are an LDA of spliced frames or, in later recipes, an inverse DCT, batch norms and deltas.
"""

from typing import NamedTuple

import numpy as np

from sb_espnet_ext.convert.nnet3_file import Array, Component
from sb_espnet_ext.convert.nnet3_graph import AFFINE_TYPES, IDENTITY_TYPES, NORM_TYPE, Graph, Term
from sb_espnet_ext.errors import InputError

MAX_CHANNELS = 2048
MAX_OFFSET_FRAMES = 16
MAX_NODES = 32
MAX_MATRIX_ELEMENTS = 2**25  # of all intermediate matrices; an LDA of 220 channels needs 2**18

IVECTOR, BIAS = "ivector", "bias"
# The matrix that multiplies each source: a frame offset, IVECTOR, or BIAS for the constant 1.
AffineMap = dict[int | str, Array]


class InputTransform(NamedTuple):
    """The affine transform, in the layout of ``ChainModel``."""

    input_size: int
    splice: tuple[int, int]
    weight: Array
    bias: Array
    ivector_weight: Array | None


def get_affine_parameters(component: Component) -> tuple[Array, Array]:
    """Return the weight and the bias, which is empty for a linear component."""
    if component.type == "LinearComponent":
        return component.get_array("Params", 2), np.empty(0)
    return component.get_array("LinearParams", 2), component.get_array("BiasParams", 1)


def get_norm_statistics(norm: Component) -> tuple[Array, Array]:
    """Return the mean and the variance of a batch norm."""
    mean, variance = norm.get_array("StatsMean", 1), norm.get_array("StatsVar", 1).clip(min=0)
    if norm.get_scalar("Count") <= 0:
        raise InputError(f"{norm.name} has no statistics: the model was never trained")
    if not len(mean) == len(variance) == norm.get_scalar("Dim"):
        raise InputError(f"{norm.name} has a block-dim other than its dim, which is not supported")
    return mean, variance


def _count_channels(affine_map: AffineMap) -> int:
    return len(affine_map[BIAS])


def _check_channel_count(node_name: str, count: int) -> None:
    if not 1 <= count <= MAX_CHANNELS:
        raise InputError(f"expected 1 to {MAX_CHANNELS} channels in {node_name}, found {count}")


def _shift_source(source: int | str, term: Term, node_name: str) -> int | str:
    if isinstance(source, str):
        return source
    if term.is_time_invariant or abs(source + term.offset) > MAX_OFFSET_FRAMES:
        raise InputError(
            f"{node_name} reads a fixed frame, or has an offset over {MAX_OFFSET_FRAMES} frames"
        )
    return source + term.offset


class _MapComposer:
    """Computes the affine map from the network's inputs to a node."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.output_maps: dict[str, AffineMap] = {}
        self.node_count = self.element_count = 0

    def compute_input_map(self, node_name: str) -> AffineMap:
        descriptor = self.graph.parse_input(node_name)
        sizes = [_count_channels(self._get_output_map(terms[0].node)) for terms in descriptor]
        channel_count = sum(sizes)
        _check_channel_count(node_name, channel_count)
        input_map: AffineMap = {}
        for terms, end, size in zip(descriptor, np.cumsum(sizes), sizes, strict=True):
            for term in terms:
                for source, matrix in self._get_output_map(term.node).items():
                    source = _shift_source(source, term, node_name)
                    self._reserve_elements(channel_count * matrix.shape[1])
                    if source not in input_map:
                        input_map[source] = np.zeros((channel_count, matrix.shape[1]))
                    if len(matrix) != size:
                        raise InputError(f"{node_name} sums {size} and {len(matrix)} channels")
                    input_map[source][end - size : end] += term.scale * matrix
        return input_map

    def _reserve_elements(self, count: int) -> None:
        self.element_count += count
        if self.element_count > MAX_MATRIX_ELEMENTS:
            raise InputError(
                f"the input transform needs over {MAX_MATRIX_ELEMENTS:,} matrix elements"
            )

    def _get_output_map(self, node_name: str) -> AffineMap:
        if node_name not in self.output_maps:
            self.node_count += 1
            if self.node_count > MAX_NODES:
                raise InputError(f"has a cycle, or over {MAX_NODES} nodes before its first layer")
            self.output_maps[node_name] = self._compute_output_map(node_name)
        return self.output_maps[node_name]

    def _compute_output_map(self, node_name: str) -> AffineMap:
        node_type = self.graph.get_node(node_name).type
        if node_type == "dim-range-node":
            start = self.graph.parse_integer(node_name, "dim-offset")
            end = start + self.graph.parse_integer(node_name, "dim")
            input_map = self.compute_input_map(node_name)
            return {source: matrix[start:end] for source, matrix in input_map.items()}
        if node_type == "input-node":
            if node_name not in ("input", IVECTOR):
                raise InputError(f"expected the input nodes input and ivector, found {node_name}")
            size = self.graph.parse_integer(node_name, "dim")
            _check_channel_count(node_name, size)
            return {0 if node_name == "input" else IVECTOR: np.eye(size), BIAS: np.zeros((size, 1))}
        return self._apply_component(node_name)

    def _apply_component(self, node_name: str) -> AffineMap:
        component = self.graph.get_component(node_name)
        input_map = self.compute_input_map(node_name)
        if component.type in IDENTITY_TYPES:
            return input_map
        if component.type == NORM_TYPE:
            mean, variance = get_norm_statistics(component)
            _check_channel_count(node_name, len(mean))
            deviation = np.sqrt(variance + component.get_scalar("Epsilon"))
            scale = component.get_scalar("TargetRms") / deviation
            weight, bias = np.diag(scale), -mean * scale
        elif component.type in AFFINE_TYPES:
            weight, bias = get_affine_parameters(component)
        else:
            raise InputError(f"expected only affine maps before the first layer, found {node_name}")
        _check_channel_count(node_name, len(weight))
        if weight.shape[1] != _count_channels(input_map) or len(bias) not in (0, len(weight)):
            raise InputError(
                f"{node_name} has a weight of shape {list(weight.shape)} and {len(bias)} biases "
                f"for an input of {_count_channels(input_map)} channels"
            )
        self._reserve_elements(len(weight) * sum(matrix.shape[1] for matrix in input_map.values()))
        output_map = {source: weight @ matrix for source, matrix in input_map.items()}
        if len(bias):
            output_map[BIAS] += bias[:, None]
        return output_map


def compute_input_transform(graph: Graph, first_layer: str) -> InputTransform:
    """Return the transform from the features and the i-vector to the input of ``first_layer``."""
    with np.errstate(all="ignore"):  # build_model rejects values that are not finite
        affine_map = _MapComposer(graph).compute_input_map(first_layer)
    offsets = [source for source in affine_map if isinstance(source, int)]
    if not offsets:
        raise InputError(f"{first_layer} does not depend on the node input")
    zeros = np.zeros_like(affine_map[offsets[0]])
    first, last = min(0, *offsets), max(0, *offsets)
    return InputTransform(
        input_size=zeros.shape[1],
        splice=(-first, last),
        weight=np.hstack([affine_map.get(offset, zeros) for offset in range(first, last + 1)]),
        bias=affine_map[BIAS][:, 0],
        ivector_weight=affine_map.get(IVECTOR),
    )
