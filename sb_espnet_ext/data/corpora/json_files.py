"""The objects of a JSON or JSON Lines manifest."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.errors import InputError


def read_json_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the position, such as ``line 3``, and the content of each object in a JSON file.

    The file has one object a line, or one list of objects, or one object that maps ids to objects.
    Numbers are returned as written, so that ``1.10`` is a label as well as a time.
    """
    lines = read_lines(path)
    first_line_number, first_line = next(lines, (0, ""))
    if first_line.startswith("{") and first_line.endswith("}"):
        texts = chain([(first_line_number, first_line)], lines)
    elif first_line:  # one document; blank lines are restored for the parser's line numbers
        numbered_lines = dict(read_lines(path))
        text = "\n".join(numbered_lines.get(n, "") for n in range(1, max(numbered_lines) + 1))
        texts = chain([(1, text)])
    else:
        return
    for line_number, text in texts:
        value = _parse_json(text, path, line_number)
        if isinstance(value, list):
            items = [(f"item {index}", item) for index, item in enumerate(value, 1)]
        elif isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
            items = [(f"entry {key!r}", item | {"id": key}) for key, item in value.items()]
        else:
            items = [(f"line {line_number}", value)]
        for position, item in items:
            if not isinstance(item, dict):
                raise InputError(f"{path}, {position}: expected a JSON object, found {item!r:.50}")
            yield position, item


def _parse_json(text: str, path: Path, first_line_number: int) -> Any:
    try:
        return _JSON_DECODER.decode(text)
    except json.JSONDecodeError as error:
        line_number = first_line_number + error.lineno - 1
        raise InputError(f"{path}, line {line_number}: invalid JSON: {error.msg}") from None
    except (RecursionError, InputError) as error:
        raise InputError(f"{path}, from line {first_line_number}: invalid JSON: {error}") from None


def _create_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """``json`` would keep only the last of two entries with one id."""
    result = {}
    for key, value in pairs:
        if key in result:
            raise InputError(f"the key {key!r} occurs twice")
        if isinstance(value, str) and ("\0" in value or _has_surrogate(value)):
            raise InputError(f"{key!r} contains a null character or an unpaired surrogate")
        result[key] = value
    return result


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text)


_JSON_DECODER = json.JSONDecoder(
    object_pairs_hook=_create_object, parse_float=str, parse_int=str, parse_constant=lambda _: None
)
