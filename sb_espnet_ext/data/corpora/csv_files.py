"""The header and the rows of a CSV or TSV manifest, as programs and spreadsheets write them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.audio import AUDIO_SUFFIXES
from sb_espnet_ext.data.corpora.columns import is_header
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.errors import InputError

DELIMITERS = ",;\t|"  # a spreadsheet's delimiter depends on its locale
MAX_HEADER_LINE = 100  # a title, comments or Excel's "sep=;" may precede the header
MAX_LINES_PER_ROW = 100
AUDIO_FILE_NAME = re.compile(rf"({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)


class CsvHeader(NamedTuple):
    line_number: int
    delimiter: str
    cells: list[str]
    has_quoting: bool


def find_header(path: Path) -> CsvHeader | None:
    """Return the first line that is a header, or else the first line, or ``None`` if empty."""
    candidates = []
    for line_number, line in islice(read_lines(path, strip=False), MAX_HEADER_LINE):
        delimiter = max(DELIMITERS, key=line.count)
        try:
            cells = _parse_record([line], delimiter, strict=False)[0]
        except csv.Error:
            continue
        while cells and not cells[-1]:
            cells.pop()
        is_common_voice = delimiter == "\t" and "client_id" in cells and '"' not in line
        candidates.append(CsvHeader(line_number, delimiter, cells, not is_common_voice))
        if is_header(cells):
            return candidates[-1]
    return next((header for header in candidates if len(header.cells) > 1), None)


def read_rows(path: Path, header: CsvHeader) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row below ``header`` that is not empty."""
    numbered_lines = [item for item in read_lines(path, False) if item[0] > header.line_number]
    lines = [line for _, line in numbered_lines]
    index = 0
    while index < len(lines):
        line_number, line = numbered_lines[index]
        cells, line_count = [cell.strip() for cell in line.split(header.delimiter)], 1
        if header.has_quoting and '"' in line:
            try:
                cells, line_count = _parse_record(
                    lines[index : index + MAX_LINES_PER_ROW], header.delimiter
                )
            except csv.Error as error:
                # TSV is often written without quoting, and a comment is free text.
                if header.delimiter != "\t" and not line.startswith("#"):
                    raise InputError(
                        f"{path}, line {line_number}: a quoted cell must end with a quote before "
                        f"{header.delimiter!r} or the line's end: {error}"
                    ) from None
        index += line_count
        if any(cells) and cells[: len(header.cells)] != header.cells:  # repeated in joined files
            yield line_number, cells


def _parse_record(
    lines: Sequence[str], delimiter: str, strict: bool = True
) -> tuple[list[str], int]:
    """Return the cells of the first record, and the number of lines that it spans."""
    reader = csv.reader(lines, delimiter=delimiter, strict=strict, skipinitialspace=True)
    cells = [cell.strip() for cell in next(reader)]
    # Two unmatched quotes would otherwise hide the rows between them in one cell.
    has_line_breaks = reader.line_num > 1
    if has_line_breaks and len(AUDIO_FILE_NAME.findall("".join(lines[: reader.line_num]))) > 1:
        raise csv.Error("the cell contains another row")
    return cells, reader.line_num
