"""Command-line options of the form ``--key value``, and their conversion to recipe values."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import ruamel.yaml

from sb_espnet_ext.errors import InputError

NAME_LIST_KEYS = ("keywords", "train_set", "valid_set", "test_sets")

type Options = Mapping[str, Sequence[str]]  # the arguments that follow each --key


def parse_options(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Group ``--key value``, ``--key=value`` and ``--flag`` by key. The last occurrence wins."""
    options: dict[str, list[str]] = {}
    values = None
    for argument in arguments:
        if argument.startswith("--"):
            key, separator, value = argument[2:].partition("=")
            values = options[key] = [value] if separator else []
        elif values is None:
            raise InputError(f"expected an option such as --data_folder, found {argument!r}")
        else:
            values.append(argument)
    return options


def format_options(options: Options) -> list[str]:
    """The inverse of ``parse_options``."""
    return [argument for key, values in options.items() for argument in (f"--{key}", *values)]


def parse_override(key: str, values: Sequence[str], default: Any) -> Any:
    """Convert the arguments of ``--key`` to the type of the recipe's ``default``."""
    if not values and isinstance(default, bool):
        return True
    # Names and paths are text, whatever YAML would parse them as.
    if key in NAME_LIST_KEYS and values:
        return ",".join(values).removeprefix("[").removesuffix("]")
    paths = [str(Path(value).absolute()) for value in map(os.path.expanduser, values)]
    if key.endswith("_folders"):
        return paths
    if len(values) != 1:
        raise InputError(f"--{key} takes one value, found {list(values)}")
    if key == "init_from":  # a path, or the name of a bundled or published model
        return values[0]
    if key.endswith(("_folder", "_file")):
        if key == "output_folder" and re.search("<.*>", values[0]):
            raise InputError(f"--{key}: hyperpyyaml would read <...> in a path as a reference")
        return paths[0]
    try:
        value = ruamel.yaml.YAML().load(values[0])
    except ruamel.yaml.YAMLError as error:
        raise InputError(f"--{key}: {values[0]!r} is not valid YAML: {error}") from None
    if isinstance(default, bool) and not isinstance(value, bool):
        raise InputError(f"--{key} takes true or false, found {values[0]!r}")
    if isinstance(default, int | float) and not isinstance(value, int | float):
        raise InputError(f"--{key} takes a number, found {values[0]!r}")
    return value
