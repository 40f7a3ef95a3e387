"""The text of recipes: finding it, applying a size's overrides, and listing its keys.

This works on the text, so that the result keeps its comments and its layout.
"""

import re
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sb_espnet_ext.errors import InputError

BASE_KEY = "base_recipe"
ESPNET_KEY = "espnet"

type Entries = dict[str, tuple[yaml.Node, yaml.Node]]  # the key node and the value node


class RecipeSource(NamedTuple):
    path: Path
    text: str  # self-contained hyperpyyaml
    name: str | None = None  # of the shipped recipe that has this text


@cache
def list_shipped_recipes() -> dict[str, Path]:
    """Return the path of each shipped recipe, by its name."""
    root = Path(str(resources.files("sb_espnet_ext.hparams")))
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(root.glob("*/*.yaml"))}


def read_recipe_source(name_or_path: str | Path) -> RecipeSource:
    """Read a shipped recipe or a YAML file, merged with its ``base_recipe`` if it names one."""
    shipped = list_shipped_recipes()
    path = shipped.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise InputError(
            f"{name_or_path} is neither a YAML file nor a shipped recipe ({', '.join(shipped)})"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
        root = yaml.compose(text)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: is not valid YAML in UTF-8: {error}") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected lines of 'key: value'")
    # A clone's hparams/ has the same files as the installed package.
    name = f"{path.absolute().parent.name}/{path.stem}"
    is_shipped = name in shipped and shipped[name].read_text(encoding="utf-8") == text
    entries = _validate_entries(path, root)
    if BASE_KEY in entries:
        text = _merge_with_base(path, text, entries)
    return RecipeSource(path, text, name if is_shipped else None)


def get_entries(mapping: yaml.Node | None) -> Entries:
    if not isinstance(mapping, yaml.MappingNode):
        return {}
    return {key.value: (key, value) for key, value in mapping.value}


def _format_location(path: Path, item: Any) -> str:
    """Return the file and the line of a YAML node or event."""
    return f"{path}, line {item.start_mark.line + 1}"


def _validate_entries(path: Path, mapping: yaml.MappingNode) -> Entries:
    """Return the entries of a user's mapping. PyYAML accepts duplicate and non-scalar keys."""
    entries: Entries = {}
    for key, value in mapping.value:
        location = _format_location(path, key)
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{location}: expected a name as the key")
        if key.value in entries:
            line_number = entries[key.value][0].start_mark.line + 1
            raise InputError(f"{location}: the key {key.value} is also on line {line_number}")
        entries[key.value] = key, value
    return entries


def _find_end(node: yaml.Node) -> int:
    """A block's own end mark lies after the comments that follow it."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _find_end(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _get_span(entry: tuple[yaml.Node, yaml.Node]) -> slice:
    return slice(entry[0].start_mark.index, _find_end(entry[1]))


def _is_number(node: yaml.Node) -> bool:
    """PyYAML tags ``1e-3`` as text, while hyperpyyaml loads it as a number."""
    is_plain = isinstance(node, yaml.ScalarNode) and node.style is None
    return is_plain and re.fullmatch(r"[-+]?\.?\d[\d._]*([eE][-+]?\d+)?", node.value) is not None


def _merge_with_base(path: Path, text: str, entries: Entries) -> str:
    """Replace the base's header comment, and the keys that ``entries`` or its espnet block set."""
    for event in yaml.parse(text):
        if isinstance(event, yaml.AliasEvent):  # in the base's order it may precede its anchor
            raise InputError(
                f"{_format_location(path, event)}: a file with {BASE_KEY} cannot use the alias "
                f"*{event.anchor}; write !ref <key> instead"
            )
    preamble = text.splitlines()[: next(iter(entries.values()))[0].start_mark.line]
    header = "".join(f"{line}\n" for line in map(str.strip, preamble) if line[:1] in ("", "#"))
    base = entries.pop(BASE_KEY)[1]
    is_name = isinstance(base, yaml.ScalarNode)
    base_name = base.value if is_name else text[base.start_mark.index : _find_end(base)]
    if base_name not in list_shipped_recipes():
        raise InputError(f"{path}: {BASE_KEY} must name a shipped recipe, found {base_name!r}")
    merged = read_recipe_source(base_name).text
    base_entries = get_entries(yaml.compose(merged))
    replacements = [(slice(0, next(iter(base_entries.values()))[0].start_mark.index), header)]

    def collect_replacements(overrides: Entries, targets: Entries) -> None:
        for key, entry in overrides.items():
            if key not in targets:
                raise InputError(
                    f"{path}: {key} is not a key of {base_name}; to add keys, edit the file "
                    f"that 'sb-espnet copy {base_name} FILE' writes"
                )
            value, location = entry[1], _format_location(path, entry[0])
            is_text = value.tag == yaml.resolver.BaseResolver.DEFAULT_SCALAR_TAG
            if _is_number(targets[key][1]) and is_text and not _is_number(value):
                raise InputError(
                    f"{location}: {key} takes a number without quotes, found {value.value!r}"
                )
            if key == ESPNET_KEY:
                if not isinstance(value, yaml.MappingNode):
                    raise InputError(f"{location}: expected lines of 'key: value' in {key}")
                block_overrides = _validate_entries(path, value)
                collect_replacements(block_overrides, get_entries(targets[key][1]))
            else:
                start, span = entry[0].start_mark, _get_span(targets[key])
                indent = "\n" + " " * targets[key][0].start_mark.column
                source = text[_get_span(entry)].replace("\n" + " " * start.column, indent)
                replacements.append((span, source))

    collect_replacements(entries, base_entries)
    for span, replacement in sorted(replacements, key=lambda pair: -pair[0].start):
        merged = merged[: span.start] + replacement + merged[span.stop :]
    return merged


def format_recipe_help(text: str) -> str:
    """List a recipe's keys as options, with their defaults, comments and section headings."""
    lines = text.splitlines()
    entries = get_entries(yaml.compose(text))
    entries_by_line = {entry[0].start_mark.line: entry for entry in entries.values()}
    width = max(map(len, entries), default=0) + 2
    rows = [lines[0].removeprefix("# ")] if lines[0].startswith("#") else []
    for index, line in enumerate(lines):
        if line.startswith("# ---- "):
            rows += ["", line.strip("#-. ") + ":"]
        elif index in entries_by_line and not line.startswith(("__", "toolkit:", "task:")):
            key, _, default = line.partition(":")
            default = default.strip().replace("!PLACEHOLDER", "(required)")
            rows.append(f"  {'--' + key:{width}}  {default}".rstrip())
            value = entries_by_line[index][1]
            if value.tag == yaml.resolver.BaseResolver.DEFAULT_MAPPING_TAG:
                last_index = text.count("\n", 0, _find_end(value))
                rows += [f"    {nested}" for nested in lines[index + 1 : last_index + 1]]
    return "\n".join(rows)
