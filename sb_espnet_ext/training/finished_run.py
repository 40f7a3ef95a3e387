"""Read the settings of a run's output directory, which may come from anywhere, as plain data."""

import re
from pathlib import Path

import yaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import RecipeSource
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.training.stored_recipe import RECIPE_FILE

PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null)")


def read_plain_recipe(run_directory: Path) -> Recipe:
    """Return the recipe's keys that are scalars or lists of scalars, which construct nothing."""
    path = run_directory / RECIPE_FILE
    try:
        root = yaml.compose(path.read_text(encoding="utf-8"))
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{run_directory} is not a run's output directory: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected a mapping of recipe keys")
    entries = [(key, value) for key, value in root.value if _is_scalar(key) and _is_plain(value)]
    plain_root = yaml.MappingNode(yaml.resolver.BaseResolver.DEFAULT_MAPPING_TAG, entries)
    return Recipe(RecipeSource(path, yaml.serialize(plain_root, allow_unicode=True)))


def _is_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and bool(PLAIN_TAG.fullmatch(node.tag))


def _is_plain(node: yaml.Node) -> bool:
    is_list = node.tag == yaml.resolver.BaseResolver.DEFAULT_SEQUENCE_TAG
    return _is_scalar(node) or (is_list and all(map(_is_scalar, node.value)))
