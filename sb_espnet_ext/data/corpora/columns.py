"""The meaning of a manifest's columns or JSON keys, under the names that tools give them."""

import difflib
import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from sb_espnet_ext.data.corpora.entries import Field, Time
from sb_espnet_ext.errors import InputError

# If several names of a field occur, the first is used.
COLUMN_NAMES = {
    "path": "path wav audio_filepath audio_path audio_file filepath file_path wav_path "
    "wav_filename file filename file_name fname audio",
    "label": "label command class class_name class_string keyword category word",
    "speaker": "speaker speaker_id speaker_name spk_id spk client_id",
    "text": "text wrd words transcript transcription sentence",
    "subset": "split subset set partition",
    "start": "start begin onset offset",
    "end": "end stop",
    "duration": "duration",
}
ANNOTATIONS: tuple[Field, ...] = ("label", "speaker", "text")
TIME_COLUMN = re.compile(
    r"(start|begin|onset|offset|end|stop|duration)(?:_?time)?"
    r"(?:_(?:in_)?(?:s|secs?|seconds?|(?P<ms>ms)|(?P<samples>samples?)))?"
)
# Ignoring a misspelling of one of these would give a wrong result instead of an error.
SPELL_CHECKED_NAMES = {
    "split": "subset",
    "subset": "subset",
    "speaker": "speaker",
    "offset": "start",
}
MIN_MISSPELLING_RATIO = 0.8

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    indices: dict[str, int]  # by field
    units_per_second: dict[str, int | None]  # by field; None for samples
    names: list[str]

    def get_name(self, field: str) -> str | None:
        return self.names[self.indices[field]] if field in self.indices else None

    def parse_time(self, field: str, cell: str) -> Time | None:
        if not cell:
            return None
        units_per_second = self.units_per_second[field]
        try:
            value = float(cell)
        except ValueError:
            value = math.nan
        # "16.000" samples has a thousands separator, and "1.5" is in seconds.
        is_whole_number = cell.removesuffix(".0").isdigit()
        if not 0 <= value < math.inf or (units_per_second is None and not is_whole_number):
            unit = {1: "seconds, such as 1.5", 1000: "milliseconds", None: "samples"}
            raise InputError(
                f"expected {self.get_name(field)} in {unit[units_per_second]}, found {cell!r}"
            )
        return Time(value, units_per_second)


def normalize_column_name(cell: str) -> str:
    """``Start time (ms)`` becomes ``start_time_ms``."""
    return re.sub(r"[\W_]+", "_", cell.lower()).strip("_")


def _find_indices(names: Sequence[str]) -> dict[str, int]:
    stems = [match[1] if (match := TIME_COLUMN.fullmatch(name)) else name for name in names]
    if "onset" in stems:  # as in annotations of sound events
        stems = ["end" if stem == "offset" else stem for stem in stems]
    indices = {}
    for field, aliases in COLUMN_NAMES.items():
        if present := [alias for alias in aliases.split() if alias in stems]:
            indices[field] = stems.index(present[0])
    return indices


def is_header(cells: Sequence[str]) -> bool:
    """Return whether ``cells`` name a path and an annotation."""
    fields = _find_indices([normalize_column_name(cell) for cell in cells]).keys()
    return "path" in fields and not fields.isdisjoint(ANNOTATIONS)


def parse_columns(cells: Sequence[str], required_field: Field | None, location: str) -> Columns:
    names = [normalize_column_name(cell) for cell in cells]
    indices = _find_indices(names)
    if not is_header(cells):
        raise InputError(
            f"{location}: expected a header with path and one of label, speaker and text, "
            f"found {list(cells)!s:.200}"
        )
    if duplicates := [names[index] for index in indices.values() if names.count(names[index]) > 1]:
        raise InputError(f"{location}: the column {duplicates[0]} occurs twice")
    _apply_tool_conventions(indices, names, required_field)
    _check_unused_columns(indices, names, location)
    start_name = names[indices["start"]] if "start" in indices else "offset"
    if "end" in indices and "start" not in indices:
        raise InputError(f"{location}: the column {names[indices['end']]} needs a column start")
    if not (start_name.startswith("offset") or indices.keys() & {"end", "duration"}):
        raise InputError(f"{location}: the column {start_name} needs a column end or duration")

    is_speechbrain = names[indices["path"]] == "wav"
    units: dict[str, int | None] = {}
    for field in indices.keys() & {"start", "end", "duration"}:
        match = TIME_COLUMN.fullmatch(names[indices[field]])
        assert match
        in_samples = is_speechbrain and "stop" in names and match[0] in ("start", "stop")
        units[field] = None if in_samples or match["samples"] else 1000 if match["ms"] else 1
    return Columns(indices, units, names)


def _apply_tool_conventions(
    indices: dict[str, int], names: list[str], required_field: Field | None
) -> None:
    path_name = names[indices["path"]]
    if path_name == "wav":  # SpeechBrain, whose duration only sorts the batches
        indices |= {field: names.index(field) for field in ("id", "channel") if field in names}
        if "start" not in indices:
            indices.pop("duration", None)
    elif path_name == "audio_filepath" and required_field == "speaker" and "label" in indices:
        indices.setdefault("speaker", indices["label"])  # NeMo
    elif path_name == "path" and required_field and set(names) & set(ANNOTATIONS):
        # A stored run's digest covers every annotation that was read, needed or not.
        for field in {"label", "text"} - {required_field, *names}:
            indices.pop(field, None)


def _check_unused_columns(indices: dict[str, int], names: list[str], location: str) -> None:
    used_indices = set(indices.values())
    unused = [name for index, name in enumerate(names) if name and index not in used_indices]
    absent = [name for name, field in SPELL_CHECKED_NAMES.items() if field not in indices]
    for name in unused:
        if matches := difflib.get_close_matches(name, absent, 1, MIN_MISSPELLING_RATIO):
            raise InputError(f"{location}: rename the column {name!r}; did you mean {matches[0]}?")
    if unused:
        logger.info("%s: these columns are ignored: %s", location, ", ".join(unused))
