"""Refuse a recipe key or an override that nothing reads."""

import difflib
import re
from collections.abc import Collection
from typing import Any

import yaml

from sb_espnet_ext.config.recipe import OPTIONAL_DEFAULTS, Recipe
from sb_espnet_ext.config.recipe_source import (
    get_entries,
    list_shipped_recipes,
    read_recipe_source,
)
from sb_espnet_ext.errors import InputError

# The package reads these keys, although the shipped recipes refer to them or lack them.
CODE_KEYS = {
    "output_folder",
    "sample_rate",
    "seed",
    "clip_seconds",
    "hop_ms",
    "subsampling",
    "crop_seconds",
    "max_speakers",
    *OPTIONAL_DEFAULTS,
}


def check_keys_are_read(recipe: Recipe, read_keys: Collection[str]) -> None:
    """Raise ``InputError`` for a key that neither a ``!ref`` nor code reads.

    ``read_keys`` are those of the toolkit and of the user's Brain. A key that still has a shipped
    recipe's value may remain after the user has replaced the class that took it.
    """
    if recipe.source.name:  # shipped
        return
    code_keys, shipped_values = _read_shipped_keys(recipe.task, recipe.toolkit)
    known_keys = {*CODE_KEYS, *read_keys, *code_keys}
    for key, value in _list_unreferenced_keys(recipe.source.text).items():
        if key in known_keys:
            continue
        if key in recipe.overrides:
            raise InputError(f"--{key} would be ignored: no !ref in {recipe.path} refers to it")
        if (key, value) not in shipped_values:
            candidates = (known_keys | recipe.keys | {name for name, _ in shipped_values}) - {key}
            matches = difflib.get_close_matches(key, list(map(str, candidates)), n=1)
            hint = f"did you mean {matches[0]}?" if matches else "delete it"
            raise InputError(
                f"{recipe.path}: the key {key} would be ignored, as no !ref refers to it and "
                f"toolkit={recipe.toolkit!r} with task={recipe.task!r} does not read it; {hint}"
            )


def _list_unreferenced_keys(text: str) -> dict[str, str]:
    """Return the YAML of each key that has no reference, no anchor, and is not a call."""
    events: list[Any] = list(yaml.parse(text))
    referenced = {
        name
        for event in events
        if isinstance(event, yaml.ScalarEvent) and event.tag in ("!ref", "!copy")
        for name in re.findall(r"<([^<>\[.]+)", event.value)
    }
    anchor_lines = {event.start_mark.line for event in events if getattr(event, "anchor", None)}
    return {
        key: yaml.serialize(value)
        for key, (_, value) in get_entries(yaml.compose(text)).items()
        if key not in referenced
        and value.start_mark.line not in anchor_lines
        and not (key.startswith("__") or value.tag.startswith("!apply"))
    }


def _read_shipped_keys(task: str, toolkit: str) -> tuple[set[str], set[tuple[str, str]]]:
    """Return the keys that only code reads, and each key with its YAML, of the task's recipes."""
    code_keys, values = set[str](), set[tuple[str, str]]()
    for name in list_shipped_recipes():
        text = read_recipe_source(name).text
        entries = get_entries(yaml.compose(text))
        if (entries["task"][1].value, entries["toolkit"][1].value) == (task, toolkit):
            code_keys.update(_list_unreferenced_keys(text))
            values.update((key, yaml.serialize(value)) for key, (_, value) in entries.items())
    return code_keys, values
