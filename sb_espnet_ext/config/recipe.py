"""A recipe: a hyperpyyaml file and the user's overrides, loadable one key at a time."""

import copy
import difflib
import io
from pathlib import Path
from typing import Any

import ruamel.yaml
import yaml
from hyperpyyaml import load_hyperpyyaml, resolve_references

from sb_espnet_ext.config.includes import INCLUDE_TAG, override_includes, read_included_defaults
from sb_espnet_ext.config.options import Options, parse_override
from sb_espnet_ext.config.recipe_source import (
    Entries,
    RecipeSource,
    get_entries,
    read_recipe_source,
)
from sb_espnet_ext.errors import InputError

NULL_TAG = "tag:yaml.org,2002:null"
# Keys that can be set for any recipe, also for one that lacks them.
OPTIONAL_DEFAULTS: dict[str, Any] = {
    "init_from": None,
    "freeze_encoder": False,
    "trust_remote_code": False,
    "avg_checkpoints": 1,
}


class Recipe:
    """A recipe with its overrides applied and its references resolved.

    Nothing is constructed until ``load_values`` is called, so the data can be read before the
    model that depends on it.

    Arguments
    ---------
    source : str, Path or RecipeSource
        A shipped recipe's name, the path of a YAML file, or a text that has been read.
    options : mapping, optional
        The command-line arguments that follow each ``--key``.
    """

    def __init__(self, source: str | Path | RecipeSource, options: Options | None = None) -> None:
        self.source = source if isinstance(source, RecipeSource) else read_recipe_source(source)
        self.path = self.source.path
        try:
            self._defaults = ruamel.yaml.YAML().load(self.source.text)
        except ruamel.yaml.YAMLError as error:
            raise InputError(f"{self.path}: is not valid YAML in UTF-8: {error}") from None
        self.toolkit, self.task = (str(self._defaults.get(key)) for key in ("toolkit", "task"))
        self.overrides = self._parse_overrides(options or {})
        self._entries: Entries | None = None

    @property
    def keys(self) -> set[str]:
        """The top-level keys."""
        return {*self._defaults, *(self.overrides.keys() & OPTIONAL_DEFAULTS.keys())}

    def _parse_overrides(self, options: Options) -> dict[str, Any]:
        defaults = self.read_defaults() if options else {}
        for key in options:
            if key not in defaults:
                matches = difflib.get_close_matches(key, list(map(str, defaults)), n=1)
                hint = f"; did you mean --{matches[0]}?" if matches else ""
                raise InputError(f"--{key} is not a key of {self.path}{hint}")
        return {key: parse_override(key, options[key], defaults[key]) for key in options}

    def read_defaults(self) -> dict[str, Any]:
        """Return each key that an option can set, with its value. This reads included files."""
        return OPTIONAL_DEFAULTS | self._read_included_defaults() | dict(self._defaults)

    def _read_included_defaults(self) -> dict[str, Any]:
        if INCLUDE_TAG not in self.source.text:
            return {}
        return read_included_defaults(self.source.text, self.path.resolve().parent)

    def apply_options(self, options: Options) -> "Recipe":
        """Return a copy with further overrides from the command line."""
        return self.apply_overrides(**self._parse_overrides(options))

    def apply_overrides(self, **overrides: Any) -> "Recipe":
        """Return a copy with further overrides."""
        recipe = copy.copy(self)
        recipe.overrides, recipe._entries = self.overrides | overrides, None
        return recipe

    def _resolve_entries(self) -> Entries:
        for key, (_, value) in get_entries(yaml.compose(self.source.text)).items():
            if value.tag == "!PLACEHOLDER" and key not in self.overrides:
                raise InputError(f"{self.path} needs --{key}")
        text, overrides = self.source.text, copy.deepcopy(self.overrides)
        if overrides and (included_keys := self._read_included_defaults().keys()):
            included = {
                key: overrides.pop(key) for key in overrides.keys() & included_keys - self.keys
            }
            text = override_includes(text, self.path.resolve().parent, included)
        stream = io.StringIO(text)
        stream.name = str(self.path)  # !include: is relative to it
        try:
            return get_entries(yaml.compose(resolve_references(stream, overrides)))
        except ValueError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _get_entries(self, *keys: str) -> Entries:
        if self._entries is None:
            self._entries = self._resolve_entries()
        if missing := [key for key in keys if key not in self._entries]:
            raise InputError(f"{self.path} lacks the keys {missing}")
        return {key: self._entries[key] for key in keys or self._entries}

    def format_yaml(self, *keys: str) -> str:
        """Return self-contained hyperpyyaml for ``keys``, or for the entire recipe."""
        entries = list(self._get_entries(*keys).values())
        root = yaml.MappingNode(yaml.resolver.BaseResolver.DEFAULT_MAPPING_TAG, entries)
        return str(yaml.serialize(root, allow_unicode=True))

    def format_each_key(self) -> dict[str, str]:
        """Return the hyperpyyaml of each key."""
        return {key: self.format_yaml(key) for key in self._get_entries()}

    def load_values(self, *keys: str) -> dict[str, Any]:
        """Construct the values of ``keys``, or of the entire recipe."""
        text = self.format_yaml(*keys)
        try:
            return dict(load_hyperpyyaml(io.StringIO(text)))
        except (ValueError, TypeError, ImportError) as error:
            raise InputError(f"{self.path}: {': '.join(map(str, error.args))}") from error

    def load_value(self, key: str) -> Any:
        return self.load_values(key)[key]

    def load_optional_value(self, key: str, default: Any = None) -> Any:
        """Return the value of a key that a user's recipe may lack."""
        return self.load_value(key) if key in self.keys else OPTIONAL_DEFAULTS.get(key, default)

    def get_node(self, key: str) -> yaml.Node:
        """Return the value of ``key`` with its references resolved, without constructing it."""
        return self._get_entries(key)[key][1]

    def get_strings(self, key: str) -> list[str]:
        """Return a list or comma-separated names as written: ``no`` and ``007`` stay text."""
        node = self.get_node(key)
        if isinstance(node, yaml.SequenceNode):
            return [item.value for item in node.value]
        names = [] if node.tag == NULL_TAG else node.value.split(",")
        return [name.strip() for name in names if name.strip()]

    def get_paths(self, key: str) -> list[Path]:
        """Return the paths of a key whose value is null, one path, or a list."""
        node = self.get_node(key)
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        return [Path(item.value).expanduser() for item in items if item.tag != NULL_TAG]

    def get_optional_path(self, key: str) -> Path | None:
        return next(iter(self.get_paths(key)), None)

    def get_path(self, key: str) -> Path:
        path = self.get_optional_path(key)
        if path is None:
            raise InputError(f"{self.path} needs --{key}")
        return path
