"""Change the classes and arguments in a recipe, and keep its other keys consistent with them."""

import io
import logging
import re
from collections.abc import Collection, Mapping
from typing import Any

import ruamel.yaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError

logger = logging.getLogger(__name__)


class RecipeEditor:
    """Edits ``tree``, the unresolved YAML of ``recipe``, as the option ``cause`` requires."""

    def __init__(self, recipe: Recipe, cause: str) -> None:
        self.recipe, self._cause, self._parser = recipe, cause, ruamel.yaml.YAML()
        self.tree = self._parser.load(recipe.source.text)
        self._values: dict[str, Any] = {}

    def set_key(self, key: str, value: Any) -> None:
        """Override a top-level key. Raise ``InputError`` if the command sets another value."""
        current = self.recipe.load_value(key)
        if current == value or self._values.get(key) == value:
            return
        if key in self.recipe.overrides:
            raise InputError(f"--{key} is {current}, and {self._cause} needs {value}")
        logger.warning("%s changes %s from %s to %s.", self._cause, key, current, value)
        self._values[key] = value

    def set_arguments(self, node: dict[str, Any], arguments: Mapping[str, Any]) -> None:
        """Set entries of ``node``. One that refers to a top-level key sets that key."""
        for name, value in arguments.items():
            is_reference = get_tag(node.get(name)) == "!ref"
            if is_reference and (match := re.fullmatch(r"<(\w+)>", node[name].value)):
                self.set_key(match[1], value)
            else:
                node[name] = value

    def replace_arguments(
        self, node: dict[str, Any], arguments: Mapping[str, Any], kept_names: Collection[str]
    ) -> None:
        """Set ``arguments``, and delete the other entries of ``node`` but ``kept_names``."""
        for name in node.keys() - {*arguments, *kept_names}:
            del node[name]
        self.set_arguments(node, arguments)

    def build_recipe(self) -> Recipe:
        """Return the edited recipe. Raise ``InputError`` for an override that lost its effect."""
        stream, source = io.StringIO(), self.recipe.source
        self._parser.dump(self.tree, stream)
        for key in self.recipe.overrides:
            if f"<{key}>" in source.text and f"<{key}>" not in stream.getvalue():
                raise InputError(f"--{key} would be ignored: {self._cause} decides the network")
        recipe = Recipe(source._replace(text=stream.getvalue()))
        return recipe.apply_overrides(**self.recipe.overrides | self._values)


def get_tag(node: object) -> str:
    """Return the tag of a node of ``RecipeEditor.tree``, or an empty string."""
    return str(node.tag.value or "") if hasattr(node, "tag") else ""


def set_tag(node: Any, tag: str) -> None:
    node.yaml_set_ctag(ruamel.yaml.Tag(suffix=tag))
