"""Manifests with one row for each utterance: CSV, TSV, and the JSON of NeMo and SpeechBrain."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from sb_espnet_ext.data.corpora.columns import (
    ANNOTATIONS,
    Columns,
    is_header,
    normalize_column_name,
    parse_columns,
)
from sb_espnet_ext.data.corpora.csv_files import find_header, read_rows
from sb_espnet_ext.data.corpora.entries import (
    Entry,
    Field,
    find_base_directory,
    list_base_candidates,
    parse_channel,
    resolve_path,
)
from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.errors import InputError

AUDIO_SUBDIRECTORIES = ("clips", "audio", "wavs", "wav")  # clips is Common Voice's
PLACEHOLDER = re.compile(r"(?:\$\w+|\$?\{\w+\})[/\\]+")  # SpeechBrain's data_root


class _Row(NamedTuple):
    position: str
    cells: dict[str, str]  # by field
    columns: Columns


def read_csv_entries(
    path: Path, required_field: Field | None, data_root: Path | None
) -> list[Entry]:
    directories = _list_audio_directories(path, data_root)
    rows = list(_read_csv_rows(path, required_field, directories))
    return _create_entries(path, rows, directories)


def read_json_entries(
    path: Path,
    objects: Iterable[tuple[str, dict[str, Any]]],
    required_field: Field | None,
    data_root: Path | None,
) -> list[Entry]:
    rows = list(_read_json_rows(path, objects, required_field))
    return _create_entries(path, rows, _list_audio_directories(path, data_root))


def is_json_row(item: dict[str, Any]) -> bool:
    return is_header(list(_flatten_object(item)))


def _list_audio_directories(path: Path, data_root: Path | None) -> list[Path]:
    parent, *others = list_base_candidates(path, data_root)
    return [parent, *(parent / name for name in AUDIO_SUBDIRECTORIES), *others]


def _read_csv_rows(
    path: Path, required_field: Field | None, directories: list[Path]
) -> Iterator[_Row]:
    header = find_header(path)
    if header is None:
        raise InputError(f"{path}: expected a header with path and one of label, speaker and text")
    columns = parse_columns(header.cells, required_field, f"{path}, line {header.line_number}")
    column_count = len(header.cells)
    for line_number, cells in read_rows(path, header):
        is_complete = len(cells) >= column_count and not any(cells[column_count:])
        if cells[0].startswith("#") and not (
            is_complete and _is_data_row(cells, columns, directories)
        ):
            continue
        if not is_complete:
            raise InputError(
                f"{path}, line {line_number}: expected {column_count} cells, found {len(cells)}; "
                f"a cell that contains {header.delimiter!r} needs double quotes"
            )
        row = {field: cells[index] for field, index in columns.indices.items()}
        if header.delimiter == ";":  # used in locales with a decimal comma
            row |= {field: row[field].replace(",", ".") for field in columns.units_per_second}
        yield _Row(f"line {line_number}", row, columns)


def _is_data_row(cells: list[str], columns: Columns, directories: list[Path]) -> bool:
    """Distinguish a file name or an annotation that starts with ``#`` from a comment."""
    files = (resolve_path(base, cells[columns.indices["path"]]) for base in directories)
    is_text_column = any(columns.indices.get(field) == 0 for field in ("path", *ANNOTATIONS))
    return is_text_column and not cells[0].startswith("# ") and any(map(os.path.isfile, files))


def _flatten_object(item: dict[str, Any]) -> dict[str, Any]:
    """SpeechBrain nests a segment, as ``"wav": {"file": ..., "start": ..., "stop": ...}``."""
    segment = item.get("wav")
    if not isinstance(segment, dict):
        return item
    times = {key: segment[key] for key in ("start", "stop") if key in segment}
    return item | {"wav": segment.get("file", segment)} | ({"start": "0"} | times if times else {})


def _read_json_rows(
    path: Path, objects: Iterable[tuple[str, dict[str, Any]]], required_field: Field | None
) -> Iterator[_Row]:
    columns_by_keys: dict[tuple[str, ...], Columns] = {}
    for position, nested_item in objects:
        item, location = _flatten_object(nested_item), f"{path}, {position}"
        keys, values = tuple(item), list(item.values())
        if keys not in columns_by_keys:
            columns_by_keys[keys] = parse_columns(keys, required_field, location)
        columns, row = columns_by_keys[keys], {}
        for field, index in columns.indices.items():
            value = values[index]
            if isinstance(value, list) and normalize_column_name(keys[index]) == "words":
                continue  # alignments
            if not isinstance(value, str | None):
                raise InputError(
                    f"{location}: expected a string or a number for {keys[index]!r}, "
                    f"found {value!r:.50}"
                )
            row[field] = (value or "").strip()
        yield _Row(position, row, columns)


def _create_entries(path: Path, rows: list[_Row], directories: list[Path]) -> list[Entry]:
    names = [_remove_placeholder(row.cells["path"], path) for row in rows]
    base = find_base_directory(directories, names)
    entries = []
    subsets: dict[str, str] = {}  # the first spelling of each
    spellings: dict[tuple[str, str], tuple[str, str]] = {}
    for row, name in zip(rows, names, strict=True):
        try:
            if subset := row.cells.get("subset"):
                row.cells["subset"] = subsets.setdefault(subset.lower(), subset)
            entries.append(_create_entry(path, row, name, base))
            _check_spelling(row, spellings)
        except InputError as error:
            raise InputError(f"{path}, {row.position}: {error}") from None
    return entries


def _remove_placeholder(cell: str, path: Path) -> str:
    match = PLACEHOLDER.match(cell)
    if match is None or os.path.exists(path.parent / match[0]):
        return cell
    return cell[match.end() :]


def _create_entry(path: Path, row: _Row, name: str, base: Path) -> Entry:
    cells, columns = row.cells, row.columns
    for field in ("path", "label", "speaker", "subset"):
        # SpeechBrain leaves spk_id empty for a clip of noise.
        if cells.get(field) == "" and columns.get_name(field) != "spk_id":
            raise InputError(f"the {columns.get_name(field)} is empty")
    start, end, duration = (
        columns.parse_time(field, cells.get(field, "")) for field in ("start", "end", "duration")
    )
    if "end" in cells and (start is None) != (end is None) and not (start and duration):
        raise InputError(
            f"expected a start and an end, or neither, found {cells['start']!r} and "
            f"{cells['end']!r}"
        )
    recording_id = normalize_name(name)
    return Entry(
        row.position,
        path,
        recording_id,
        resolve_path(base, name),
        recording_id,
        hash_key=recording_id.rpartition("/")[2].partition("_nohash_")[0],
        id=cells.get("id"),
        channel=parse_channel(cells["channel"]) if cells.get("channel") else None,
        start=start,
        end=end,
        duration=duration if duration and duration.value else None,  # 0 is NeMo's entire file
        label=cells.get("label"),
        speaker=cells.get("speaker") or None,
        text=cells.get("text"),
        subset=cells.get("subset"),
    )


def _check_spelling(row: _Row, spellings: dict[tuple[str, str], tuple[str, str]]) -> None:
    """Refuse a label or a speaker that differs from an earlier one only in case."""
    for field in ("label", "speaker"):
        value = row.cells.get(field, "")
        position, spelling = spellings.setdefault((field, value.lower()), (row.position, value))
        if spelling != value and normalize_name(spelling) != normalize_name(value):
            raise InputError(f"the {field} {value!r} is spelled {spelling!r} on {position}")
