"""The reader of users' lists and tables."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from sb_espnet_ext.errors import InputError


def read_lines(path: Path, strip: bool = True) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each line that is not blank. ``.gz`` is unpacked."""
    open_file = gzip.open if path.suffix == ".gz" else open
    try:
        with open_file(path, "rt", encoding="utf-8-sig") as file:
            for line_number, line in enumerate(file, 1):
                if "\0" in line:
                    raise UnicodeError
                if text := line.strip():
                    yield line_number, text if strip else line
    except UnicodeError:
        raise InputError(
            f"{path}: is not UTF-8 text; if it has another encoding, such as UTF-16 or cp1252, "
            "save it as UTF-8"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read: {cause}") from None


def read_table(path: Path, allow_empty_values: bool = False) -> dict[str, tuple[int, str]]:
    """Read a Kaldi table: return the line number and the value of each key."""
    table: dict[str, tuple[int, str]] = {}
    for line_number, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        location = f"{path}, line {line_number}"
        if not value and not allow_empty_values:
            raise InputError(f"{location}: expected a key, white space and a value, found {line!r}")
        if key in table:
            raise InputError(f"{location}: {key!r} is also on line {table[key][0]}")
        table[key] = line_number, "".join(value)
    return table
