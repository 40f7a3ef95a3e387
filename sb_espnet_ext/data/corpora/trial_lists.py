"""Lists of verification trials, with two names and a label on each line."""

import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.corpora.columns import normalize_column_name
from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.errors import InputError

TARGET_LABELS = frozenset({"1", "target", "tgt", "true"})
LABELS = TARGET_LABELS | {"0", "nontarget", "non-target", "imp", "false"}
DELIMITERS = ("\t", ",", ";", " ")
MAX_HEADER_LINE = 10
LABEL_COLUMN = re.compile(r"(is_?)?(label|key|class|target|same)(_?(type|speaker))?|(\w+_)?truth")
NAME_COLUMN = re.compile(
    r"(enrol+(ment)?|test|model|segment|first|second|ref(erence)?|file|path|utt(erance)?|audio|wav"
    r"|speaker|spk|clip|recording|probe|query|id)"
    r"(_?(id|file|path|wav|utt|[12ab]))*"
)


class TrialLine(NamedTuple):
    number: int
    names: tuple[str, str]
    is_target: bool

    def resembles_header(self) -> bool:
        """``utt1 utt2 target`` is a header unless a corpus has those names."""
        return all(NAME_COLUMN.fullmatch(normalize_column_name(name)) for name in self.names)


class _Header(NamedTuple):
    line_number: int = 0
    indices: tuple[int, ...] = ()  # of both names and the label


def read_trial_lines(path: Path) -> Iterator[TrialLine]:
    """Read ``LABEL first second``, as in VoxCeleb, or ``first second LABEL``, as in Kaldi."""
    header, rows = _find_header(path), []
    for line_number, line in read_lines(path):
        if line_number <= header.line_number or line.startswith("# ") or not line.strip(",;"):
            continue
        if fields := _parse_trial(line, header.indices):
            rows.append((line_number, fields))
        elif not line.startswith(("#", "sep=")):
            raise InputError(
                f"{path}, line {line_number}: expected '1|0 first second' or "
                f"'first second target|nontarget', found {line!r:.200}"
            )
    # With ids such as 0 and 1, one line does not show which field is the label.
    prefers_last = (
        bool(header.indices)
        or not all(_is_label(fields[0]) for _, fields in rows)
        or all(_is_label(fields[2]) and not fields[2].isdigit() for _, fields in rows)
    )
    for line_number, fields in rows:
        label = fields.pop(2 if prefers_last and _is_label(fields[2]) else 0)
        first, second = (sys.intern(normalize_name(name)) for name in fields)
        yield TrialLine(line_number, (first, second), label.lower() in TARGET_LABELS)


def _is_label(field: str) -> bool:
    return field.lower() in LABELS


def _split_line(line: str) -> Iterator[list[str]]:
    """Yield the fields under each delimiter that occurs."""
    for delimiter in DELIMITERS:
        if delimiter == " ":
            yield line.split()
        elif delimiter in line:
            try:
                cells = next(csv.reader([line.rstrip(delimiter)], delimiter=delimiter))
            except csv.Error:
                continue
            yield [cell.strip() for cell in cells]


def _find_header(path: Path) -> _Header:
    """Return the line that names the columns, if one precedes the first trial."""
    for line_number, line in read_lines(path):
        if line_number > MAX_HEADER_LINE or _parse_trial(line, ()):
            break
        for cells in _split_line(line) if not line.startswith("#") else ():
            if indices := _parse_header([normalize_column_name(cell) for cell in cells]):
                return _Header(line_number, indices)
    return _Header()


def _parse_header(names: list[str]) -> tuple[int, ...]:
    label_indices = [index for index, name in enumerate(names) if LABEL_COLUMN.fullmatch(name)]
    name_indices = [index for index, name in enumerate(names) if NAME_COLUMN.fullmatch(name)]
    if len(label_indices) != 1:
        return ()
    if len(names) == 3:
        name_indices = [index for index in range(3) if index not in label_indices]
    return (*name_indices, *label_indices) if len(name_indices) == 2 else ()


def _parse_trial(line: str, indices: tuple[int, ...]) -> list[str] | None:
    """Return three fields, of which the first or the last is a label."""
    for fields in _split_line(line):
        if indices:
            if len(fields) > max(indices) and _is_label(fields[indices[2]]):
                return [fields[index] for index in indices]
        elif len(fields) == 3 and (_is_label(fields[0]) or _is_label(fields[2])):
            return fields
        elif len(fields) == 2 and fields[0].count("*") == 1 and fields[1] in ("0", "1"):  # ESPnet
            return [*fields[0].split("*"), "target" if fields[1] == "1" else "nontarget"]
    return None
