"""Results as a table or as JSON lines, with progress and errors on standard error."""

import json
import sys
from collections.abc import Sequence
from typing import Any

COLUMN_WIDTHS = {"label": 12, "time": 8, "score": 6, "speakers": 8}


def print_note(text: str) -> None:
    print(f"sb-espnet: {text}", file=sys.stderr)


def print_error(error: Exception) -> None:
    print_note(f"error: {error}")


class ResultPrinter:
    """Prints each row immediately, and counts the finished and the failed files."""

    def __init__(self, files: Sequence[str], as_json: bool) -> None:
        from tqdm import tqdm

        self.as_json, self.row_count, self.failure_count = as_json, 0, 0
        self.widths = COLUMN_WIDTHS | {"file": max(map(len, files), default=0)}
        self.progress = tqdm(total=len(files), unit="file", delay=1, disable=files == ["-"])

    def print_row(self, **cells: Any) -> None:
        if sys.stdout.isatty():
            self.progress.clear()
        if not self.as_json and self.row_count == 0:
            print(self._format_row({name: name for name in cells}))
        print(json.dumps(cells) if self.as_json else self._format_row(cells), flush=True)
        self.row_count += 1

    def finish_file(self, error: Exception | None = None) -> None:
        if error is not None:
            self.failure_count += 1
            self.progress.clear()
            print_error(error)
        self.progress.update()

    def close(self) -> int:
        """Close the progress bar, and return the exit status."""
        self.progress.close()
        return int(self.failure_count > 0)

    def _format_row(self, cells: dict[str, Any]) -> str:
        texts = (_format_cell(cells[name]).ljust(self.widths.get(name, 0)) for name in cells)
        return "  ".join(texts).rstrip()


def _format_cell(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_format_cell, value))
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = f"{value:.3f}" if isinstance(value, float) else str(value)
    return text if text.isprintable() else repr(text)
