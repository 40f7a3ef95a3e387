"""The graph of an nnet3 network, with each descriptor flattened to a concatenation of sums."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from sb_espnet_ext.convert.nnet3_file import Component, Nnet3, Node
from sb_espnet_ext.errors import InputError

AFFINE_TYPES = frozenset(
    {"AffineComponent", "FixedAffineComponent", "NaturalGradientAffineComponent", "LinearComponent"}
)
# These are the identity in inference.
IDENTITY_TYPES = frozenset(
    {"NoOpComponent", "GeneralDropoutComponent", "SpecAugmentTimeMaskComponent"}
)
TDNN_TYPE = "TdnnComponent"
RELU_TYPE = "RectifiedLinearComponent"
NORM_TYPE = "BatchNormComponent"
SUPPORTED_TYPES = AFFINE_TYPES | IDENTITY_TYPES | {TDNN_TYPE, RELU_TYPE, NORM_TYPE}
MAX_DESCRIPTOR_TOKENS = 400


class Term(NamedTuple):
    """The output of a node, scaled and shifted in time."""

    node: str
    scale: float = 1.0
    offset: int = 0  # frames
    is_time_invariant: bool = False  # ReplaceIndex(node, t, 0), as for an i-vector


Descriptor = list[list[Term]]  # each inner list is summed, and the sums are concatenated


def _parse_descriptor(tokens: Iterator[str]) -> Descriptor:
    token = next(tokens)
    if not token.endswith("("):
        return [[Term(token)]]
    function = token.removesuffix("(")
    if function in ("Append", "Sum"):
        operands = [_parse_descriptor(tokens)]
        while next(tokens) == ",":
            operands.append(_parse_descriptor(tokens))
        if function == "Append":
            return list(chain(*operands))
        return [list(chain(*sums)) for sums in zip(*operands, strict=True)]
    if function not in ("Scale", "Offset", "ReplaceIndex"):
        raise ValueError(f"{function}(...) is not supported")

    scale, offset, is_time_invariant = 1.0, 0, function == "ReplaceIndex"
    if function == "Scale":
        scale = float(next(tokens))
        next(tokens)  # the comma
    operand = _parse_descriptor(tokens)
    arguments = list(iter(tokens.__next__, ")"))[1::2]  # without the commas
    if function == "Offset":
        [offset] = map(int, arguments)
    if is_time_invariant and arguments != ["t", "0"]:
        raise ValueError(f"expected the arguments t, 0 of ReplaceIndex, found {arguments[:9]}")

    def transform_term(term: Term) -> Term:
        return Term(
            term.node,
            term.scale * scale,
            term.offset + offset,
            term.is_time_invariant or is_time_invariant,
        )

    return [list(map(transform_term, terms)) for terms in operand]


class Graph:
    """Looks up nodes and components, and raises ``InputError`` for missing or unsupported ones."""

    def __init__(self, network: Nnet3) -> None:
        self.nodes, self.components = network

    def get_node(self, node_name: str) -> Node:
        if node_name not in self.nodes:
            raise InputError(f"has no node {node_name!r}")
        return self.nodes[node_name]

    def get_component(self, node_name: str) -> Component:
        """Return the component that a node applies."""
        node = self.get_node(node_name)
        component = self.components.get(node.attributes.get("component", ""))
        if component is None:
            raise InputError(f"expected a component in {node_name}, a node of type {node.type!r}")
        if component.type not in SUPPORTED_TYPES:
            raise InputError(f"{node_name} is a {component.type}, which is not part of TDNN-F")
        return component

    def parse_input(self, node_name: str) -> Descriptor:
        """Return the descriptor of a node's input."""
        node = self.get_node(node_name)
        text = node.attributes.get("input-node" if node.type == "dim-range-node" else "input", "")
        tokens = re.findall(r"[^\s(),]+\(?|[(),]", text)
        try:
            if len(tokens) > MAX_DESCRIPTOR_TOKENS:
                raise ValueError(f"it has over {MAX_DESCRIPTOR_TOKENS} tokens")
            return _parse_descriptor(iter(tokens))
        except (ValueError, StopIteration) as error:
            raise InputError(
                f"cannot parse the input {text[:200]!r} of {node_name}: {error}"
            ) from None

    def parse_integer(self, node_name: str, key: str) -> int:
        """Return a node's non-negative integer attribute."""
        text = self.get_node(node_name).attributes.get(key, "")
        if not re.fullmatch("[0-9]{1,9}", text):
            raise InputError(f"expected an integer for {key} of {node_name}, found {text[:40]!r}")
        return int(text)

    def check_components(self, output_name: str) -> None:
        """Raise ``InputError`` if ``output_name`` depends on an unsupported component."""
        visited, pending = {output_name}, [output_name]
        while pending:
            for terms in self.parse_input(pending.pop()):
                for node_name in {term.node for term in terms} - visited:
                    visited.add(node_name)
                    node_type = self.get_node(node_name).type
                    if node_type == "component-node":
                        self.get_component(node_name)
                    if node_type != "input-node":
                        pending.append(node_name)
