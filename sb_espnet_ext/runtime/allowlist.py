"""Check that stored hyperpyyaml constructs only known classes, before any of it is resolved.

A model directory or a run can come from anywhere, and hyperpyyaml calls whatever a tag names.
"""

import pydoc
from collections.abc import Collection, Iterator
from typing import Any

import ruamel.yaml
from torch import nn

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError

# Their modules compute on tensors: none reads a file, downloads, or imports by name.
NETWORK_PACKAGES = (
    "sb_espnet_ext.lobes.",
    "sb_espnet_ext.nnet.",
    "sb_espnet_ext.speechbrain.ctc.",
    "torch.nn.",
    "speechbrain.nnet.",
    "speechbrain.lobes.features.",
    "speechbrain.processing.features.",
    "speechbrain.lobes.models.CRDNN.",
    "speechbrain.lobes.models.ECAPA_TDNN.",
    "speechbrain.lobes.models.ResNet.",
    "speechbrain.lobes.models.Xvector.",
)
CONSTRUCTOR_PREFIXES = ("!new:", "!name:", "!apply:")
CORE_TYPES = ("map", "seq", "str", "int", "float", "bool", "null", "merge")
DATA_TAGS = {
    "!PLACEHOLDER",
    "!ref",
    "!copy",
    "!tuple",
    *(f"tag:yaml.org,2002:{name}" for name in CORE_TYPES),
}
# hyperpyyaml resolves ``!ref <module.attribute>`` to a call of getattr.
ATTRIBUTE_SUFFIXES = ("_size", "subsampling")


class UntrustedCodeError(InputError):
    """A stored file names code that is not on the allowlist."""

    def __init__(self, path: object, name: str) -> None:
        super().__init__(
            f"{path}: {name} is not on the allowlist, and loading it could run any code. To open a "
            "model that you trust, pass trust_remote_code=True or --trust_remote_code"
        )


def check_recipe(recipe: Recipe, keys: Collection[str], extra_tags: Collection[str] = ()) -> None:
    """Raise ``UntrustedCodeError`` unless ``recipe.load_values(*keys)`` builds only networks.

    ``extra_tags`` are also allowed, such as ``!name:torch.optim.AdamW``.
    """
    # Resolving already executes !applyref and reads !include, in any key.
    for tag, _ in _iter_tags(recipe.source.text):
        if tag not in DATA_TAGS and not tag.startswith(CONSTRUCTOR_PREFIXES):
            raise UntrustedCodeError(recipe.path, tag)
    for tag, node in _iter_tags(recipe.format_yaml(*keys)):
        if not (tag in DATA_TAGS or tag in extra_tags or _is_network_tag(tag, node)):
            raise UntrustedCodeError(recipe.path, tag)


def list_tags(text: str) -> set[str]:
    return {tag for tag, _ in _iter_tags(text)} - {"!apply:getattr"}  # it depends on its argument


def _is_network_tag(tag: str, node: Any) -> bool:
    kind, _, name = tag.partition(":")
    if tag == "!apply:getattr":
        is_pair = isinstance(node, ruamel.yaml.SequenceNode) and len(node.value) == 2
        attribute = node.value[1].value if is_pair else None
        return isinstance(attribute, str) and attribute.endswith(ATTRIBUTE_SUFFIXES)
    # The name is checked before it is located, since that imports it.
    if kind not in ("!new", "!name") or not name.startswith(NETWORK_PACKAGES) or "._" in name:
        return False
    located = pydoc.locate(name)
    is_module_class = isinstance(located, type) and issubclass(located, nn.Module)
    return is_module_class and f"{located.__module__}.".startswith(NETWORK_PACKAGES)


def _iter_tags(text: str) -> Iterator[tuple[str, Any]]:
    """Yield each node once, with its tag, as hyperpyyaml's own parser reads them."""
    visited, pending = set(), [ruamel.yaml.YAML().compose(text)]
    while pending:
        node = pending.pop()
        if id(node) in visited:
            continue
        visited.add(id(node))
        yield str(node.tag), node
        if isinstance(node, ruamel.yaml.MappingNode):
            pending += (child for pair in node.value for child in pair)
        elif isinstance(node, ruamel.yaml.SequenceNode):
            pending += node.value
