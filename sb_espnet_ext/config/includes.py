"""Overrides of the keys that a recipe has through ``!include:``."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ruamel.yaml
from ruamel.yaml.comments import CommentedMap, TaggedScalar

from sb_espnet_ext.errors import InputError

INCLUDE_TAG = "!include:"


def read_included_defaults(text: str, directory: Path) -> dict[str, Any]:
    """Return the top-level keys of the files that ``text`` includes, with their values."""
    includes = _iter_includes(ruamel.yaml.YAML().load(text), directory)
    return {key: value for _, defaults in includes for key, value in defaults.items()}


def override_includes(text: str, directory: Path, overrides: Mapping[str, Any]) -> str:
    """Return ``text`` with each override passed to the included files that have its key."""
    parser, stream = ruamel.yaml.YAML(), io.StringIO()
    tree = parser.load(text)
    for arguments, defaults in _iter_includes(tree, directory):
        arguments.update({key: value for key, value in overrides.items() if key in defaults})
    parser.dump(tree, stream)
    return stream.getvalue()


def _iter_includes(node: Any, directory: Path) -> Iterator[tuple[CommentedMap, Mapping[str, Any]]]:
    """Yield the arguments and the content of each include. A bare one gets empty arguments."""
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in list(keys):
        tag = getattr(node[key], "tag", None)
        if tag is None or not str(tag.value).startswith(INCLUDE_TAG):
            yield from _iter_includes(node[key], directory)
            continue
        if isinstance(node[key], TaggedScalar):
            node[key] = CommentedMap()
            node[key].yaml_set_ctag(tag)
        path = directory / tag.value.removeprefix(INCLUDE_TAG)
        try:
            content = ruamel.yaml.YAML().load(path)
        except (OSError, ruamel.yaml.YAMLError) as error:
            raise InputError(f"cannot include {path}: {error}") from None
        yield node[key], content if isinstance(content, dict) else {}
