"""Inspect a stock ``hyperparams.yaml`` as data, and construct selected nodes of it.

A training recipe seeds, downloads and opens files as it loads, so it is never loaded as a whole.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import yaml
from yaml import Node

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import RecipeSource
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.allowlist import check_recipe

MAPPING_TAG = yaml.resolver.BaseResolver.DEFAULT_MAPPING_TAG
STRING_TAG = yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
REFERENCE_TAGS = ("!ref", "!copy")


def _get_values(node: Node | None) -> dict[str, Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return {str(key.value): value for key, value in pairs}


def compose_mapping(path: Path) -> dict[str, Node]:
    """Return the value node of each key of a YAML file. No tag is executed."""
    try:
        return _get_values(yaml.compose(path.read_bytes()))
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as YAML: {error}") from None


def get_class_name(node: Node) -> str:
    return str(node.tag).removeprefix("!new:")


class StockYaml:
    """A hyperpyyaml file. Two references to one object give the same node."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries = compose_mapping(path)

    def find_node(self, *keys: str) -> Node | None:
        """Return the node at a path of keys, if there is one."""
        node = self._follow_references(self._entries[keys[0]]) if keys[0] in self._entries else None
        for key in keys[1:]:
            node = self.get_children(node).get(key)
        return node

    def get_children(self, node: Node | None) -> dict[str, Node]:
        """Return the values of a mapping, or the items of a sequence by their index."""
        children = _get_values(node)
        if isinstance(node, yaml.SequenceNode):
            children = {str(index): item for index, item in enumerate(node.value)}
        return {key: self._follow_references(child) for key, child in children.items()}

    def _follow_references(self, node: Node) -> Node:
        for _ in self._entries:  # a longer chain is a cycle
            is_reference = node.tag == "!ref" and re.fullmatch(r"<[^<>]+>", str(node.value))
            if not is_reference or node.value[1:-1] not in self._entries:
                break
            node = self._entries[node.value[1:-1]]
        return node

    def load_value(self, node: Node | None) -> Any:
        return None if node is None else self.construct([node], trust_remote_code=False)[0]

    def construct(self, nodes: Sequence[Node], trust_remote_code: bool) -> list[Any]:
        """Return the values of ``nodes``. Only they and the keys that they refer to are loaded."""
        selected = {f"selected node {index}": node for index, node in enumerate(nodes)}
        entries = {key: self._entries[key] for key in self._iter_dependencies(nodes)} | selected
        pairs = [(yaml.ScalarNode(STRING_TAG, key), node) for key, node in entries.items()]
        text = yaml.serialize(yaml.MappingNode(MAPPING_TAG, pairs), allow_unicode=True)
        recipe = Recipe(RecipeSource(self.path, text))
        try:
            if not trust_remote_code:
                check_recipe(recipe, selected)
            return list(recipe.load_values(*selected).values())
        except InputError:
            raise
        except Exception as error:  # the toolkit's constructors raise any type for a bad argument
            raise InputError(f"{self.path}: cannot build the model: {error!r}") from error

    def _iter_dependencies(self, nodes: Sequence[Node]) -> Iterator[str]:
        visited, pending = set(), list(nodes)
        while pending:
            node = pending.pop()
            if node in visited:
                continue
            visited.add(node)
            if isinstance(node, yaml.MappingNode):
                pending += (value for _, value in node.value)
            elif isinstance(node, yaml.SequenceNode):
                pending += node.value
            elif node.tag in REFERENCE_TAGS:
                keys = sorted(self._entries.keys() & re.findall(r"<([^>.\[]+)", node.value))
                pending += (self._entries[key] for key in keys)
                yield from keys
