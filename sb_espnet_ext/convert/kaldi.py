"""Convert a Kaldi nnet3 TDNN-F model to a ``ChainModel``, without Kaldi."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from sb_espnet_ext.convert.limits import MAX_LAYERS, MAX_TIME_STRIDE, build_model
from sb_espnet_ext.convert.nnet3_file import Array, Component, read_nnet3
from sb_espnet_ext.convert.nnet3_graph import (
    AFFINE_TYPES,
    IDENTITY_TYPES,
    NORM_TYPE,
    RELU_TYPE,
    SUPPORTED_TYPES,
    TDNN_TYPE,
    Graph,
    Term,
)
from sb_espnet_ext.convert.nnet3_transform import (
    compute_input_transform,
    get_affine_parameters,
    get_norm_statistics,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import ChainModel
from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.tdnn import KALDI_EPS

MAX_NODES_PER_LAYER = 10

State = dict[str, Array]


class _Layer(NamedTuple):
    state: State
    time_stride: int
    bypass_scale: float


def _get_affine_state(prefix: str, component: Component) -> State:
    weight, bias = get_affine_parameters(component)
    state = {f"{prefix}.weight": weight}
    if len(bias):
        state[f"{prefix}.bias"] = bias
    return state


def _prefix_keys(prefix: str, state: State) -> State:
    return {f"{prefix}.{key}": array for key, array in state.items()}


class _GraphParser:
    """Traverses the graph from the output to the input, expecting the components of TDNN-F."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.visited_count = 0
        self.constraint_scales: set[float] = set()
        self.node = "output"  # the last node that was read
        self.terms = self._parse_terms(self.node)  # its input

    def _parse_terms(self, node: str) -> list[Term]:
        terms, *appended = self.graph.parse_input(node)
        if appended or any(term.offset or term.is_time_invariant for term in terms):
            raise InputError(f"{node} appends or shifts its inputs; expected one input or a sum")
        self.visited_count += 1
        if self.visited_count > min(len(self.graph.nodes), MAX_NODES_PER_LAYER * MAX_LAYERS):
            raise InputError(f"has a cycle, or over {MAX_LAYERS} layers")
        return terms

    def _is_single_input(self) -> bool:
        return self.terms == [Term(self.terms[0].node)]

    def _skip_identities(self) -> None:
        while self._is_single_input() and self.peek_component().type in IDENTITY_TYPES:
            self.node = self.terms[0].node
            self.terms = self._parse_terms(self.node)

    def peek_component(self) -> Component:
        return self.graph.get_component(self.terms[0].node)

    def read_component(self, *expected_types: str, is_first_layer: bool = False) -> Component:
        """Return the next component, and advance to its input unless ``is_first_layer``."""
        self._skip_identities()
        node, component = self.terms[0].node, self.peek_component()
        if not self._is_single_input() or component.type not in expected_types:
            found = f"the {component.type} {node}" if self._is_single_input() else "a sum"
            raise InputError(f"expected {min(expected_types)} before {self.node}, found {found}")
        self.node = node
        self.terms = [] if is_first_layer else self._parse_terms(node)
        if scale := component.get_scalar("OrthonormalConstraint", 0):
            self.constraint_scales.add(max(scale, 0))  # a negative value means a floating scale
        return component

    def read_affine(self, prefix: str, is_first_layer: bool = False) -> State:
        component = self.read_component(*AFFINE_TYPES, is_first_layer=is_first_layer)
        return _get_affine_state(prefix, component)

    def read_norm(self, prefix: str) -> State:
        norm = self.read_component(NORM_TYPE)
        target_rms, epsilon = norm.get_scalar("TargetRms"), norm.get_scalar("Epsilon")
        if target_rms != 1 or not math.isclose(epsilon, KALDI_EPS, rel_tol=1e-4):
            raise InputError(
                f"expected target-rms 1 and epsilon {KALDI_EPS} in {norm.name}, "
                f"found {target_rms:g} and {epsilon:g}"
            )
        mean, variance = get_norm_statistics(norm)
        return {f"{prefix}.running_mean": mean, f"{prefix}.running_var": variance}

    def read_norm_and_relu(self, prefix: str) -> State:
        state = self.read_norm(prefix)
        self.read_component(RELU_TYPE)
        return state

    def read_bypass(self) -> Term | None:
        """At a sum of two terms, return the bypass and advance into the residual branch."""
        self._skip_identities()
        if len(self.terms) != 2:
            return None
        bypass, branch = self.terms  # in the order of Kaldi's tdnnf-layer
        self.terms = [branch]
        return bypass

    def read_factorized_layer(self, norm_state: State, bypass: Term | None) -> _Layer:
        """Read the two factors of a layer whose bypass, norm and ReLU have been read."""
        expand = self.read_component(TDNN_TYPE)
        factor = self.read_component(TDNN_TYPE)
        expand_offsets = expand.get_array("TimeOffsets", 1).tolist()
        factor_offsets = factor.get_array("TimeOffsets", 1).tolist()
        stride = int(expand_offsets[-1]) if expand_offsets else -1
        expected = ([-stride, 0], [0, stride]) if stride else ([0], [0])
        if (factor_offsets, expand_offsets) != expected or not 0 <= stride <= MAX_TIME_STRIDE:
            raise InputError(
                f"expected the time offsets -s,0 in {factor.name} and 0,s in {expand.name}, with "
                f"s up to {MAX_TIME_STRIDE}, found {factor_offsets[:9]} and {expand_offsets[:9]}"
            )
        if bypass and self.terms != [Term(bypass.node)]:
            raise InputError(f"the bypass around {factor.name} does not start at its input")
        state = _get_affine_state("expand", expand) | _get_affine_state("factors.0", factor)
        return _Layer(norm_state | state, stride, bypass.scale if bypass else 0.0)

    def get_constraint_scale(self) -> float | None:
        """Return the fixed scale that all constrained layers share, or ``None`` for floating."""
        if len(self.constraint_scales) != 1:
            return None
        [scale] = self.constraint_scales
        return scale or None


def _read_layers(parser: _GraphParser) -> tuple[State, list[_Layer]]:
    """Return the input layer's state, and the factorized layers from first to last."""
    layers: list[_Layer] = []
    while True:
        bypass = parser.read_bypass()
        norm_state = parser.read_norm_and_relu("norm")
        if parser.peek_component().type != TDNN_TYPE and bypass is None:
            return norm_state | parser.read_affine("conv", is_first_layer=True), layers
        layers.insert(0, parser.read_factorized_layer(norm_state, bypass))


def _get_bypass_scale(layers: list[_Layer]) -> float:
    scales = {layer.bypass_scale for layer in layers}
    if len(scales) != 1 or not all(map(math.isfinite, scales)):
        raise InputError(f"expected factorized layers with one finite bypass scale, found {scales}")
    return scales.pop()


def _convert_graph(graph: Graph, subsampling: int) -> ChainModel:
    # First, because an unsupported component explains more than the parse error that it causes.
    graph.check_components("output")
    parser = _GraphParser(graph)
    state = parser.read_affine("output")
    prefinal = parser.read_norm("norm") | parser.read_affine("project")
    prefinal |= parser.read_norm_and_relu("hidden.norm") | parser.read_affine("hidden.conv")
    prefinal |= parser.read_affine("narrow")
    input_layer, layers = _read_layers(parser)
    bypass_scale = _get_bypass_scale(layers)
    transform = compute_input_transform(graph, parser.node)

    state |= _prefix_keys("tdnnf.prefinal", prefinal)
    state |= _prefix_keys("tdnnf.input_layer", input_layer)
    for index, layer in enumerate(layers):
        state |= _prefix_keys(f"tdnnf.layers.{index}", layer.state)
    state |= {"transform.weight": transform.weight, "transform.bias": transform.bias}
    ivector_size = 0
    if transform.ivector_weight is not None:
        state["ivector_transform.weight"] = transform.ivector_weight
        ivector_size = transform.ivector_weight.shape[1]

    arguments: dict[str, Any] = {
        "input_size": transform.input_size,
        "pdfs": len(state["output.weight"]),
        "ivector_size": ivector_size,
        "splice": transform.splice,
        "transform_size": len(transform.bias),
        "tdnnf": {
            "output_size": len(prefinal["project.weight"]),
            "hidden_size": len(input_layer["conv.weight"]),
            "bottleneck": len(layers[0].state["factors.0.weight"]),
            "time_strides": [layer.time_stride for layer in layers],
            "subsampling": subsampling,
            "prefinal_bottleneck": len(prefinal["narrow.weight"]),
            "prefinal_size": len(prefinal["hidden.conv.weight"]),
            "bypass_scale": bypass_scale,
            "constraint_scale": parser.get_constraint_scale(),
        },
    }
    return build_model(ChainModel, arguments, state)


def from_kaldi(path: str | Path, subsampling: int = 1) -> ChainModel:
    """Read an nnet3 TDNN-F model.

    Arguments
    ---------
    path : str or Path
        A ``final.mdl`` or a raw network, binary or text.
    subsampling : int
        Kaldi's ``--frame-subsampling-factor``, which the file does not store. Chain models use 3.

    Returns
    -------
    ChainModel
        The model in eval mode. It computes the node ``output``; the ``xent`` head is omitted.
    """
    check_positive_integers(subsampling=subsampling)
    try:
        return _convert_graph(Graph(read_nnet3(Path(path), SUPPORTED_TYPES)), subsampling)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
