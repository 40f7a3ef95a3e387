"""The arguments of ``evaluate`` that select data, and their validation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import check_absent
from sb_espnet_ext.training.outputs import REPORT_FILES

OPTION_RANGES = {
    "false_alarms_per_hour": (0, math.inf),
    "unknown_percentage": (0, math.inf),
    "silence_percentage": (0, 10_000),
    "test_strings": (1, 10**6),
    "test_trials": (2, 10**8),
    "test_mixtures": (1, 10**6),
    "mixture_seconds": (0.1, 60),
}


@dataclass(frozen=True)
class EvaluationRequest:
    """A corpus and the user's selection from it. ``options`` are values of recipe keys."""

    data: Path
    test_sets: Sequence[str]
    all_data: bool
    options: Mapping[str, Any]

    @classmethod
    def from_arguments(
        cls, data: str | Path, test_sets: Sequence[str], all_data: bool, options: Mapping[str, Any]
    ) -> Self:
        if test_sets and all_data:
            raise InputError("pass either test_sets or all_data")
        names = ",".join(_convert_to_list(test_sets)).split(",")
        values = {
            key: _convert_option(key, value) for key, value in options.items() if value is not None
        }
        return cls(_resolve_path(data), [name for name in names if name], all_data, values)

    def is_explicit(self) -> bool:
        return bool(self.test_sets or self.all_data or self.options.get("trials_file"))

    def list_auxiliary_directories(self) -> list[Path]:
        names = [self.options.get("noise_folder"), *self.options.get("speech_folders", ())]
        return [Path(name) for name in names if name]

    def check_output_directory(self, directory: Path, model_path: Path) -> None:
        """Refuse a directory in which the results would modify the inputs or replace a file."""
        for source in (model_path, self.data, *self.list_auxiliary_directories()):
            if directory.resolve().is_relative_to(source.resolve()):
                raise InputError(f"{directory} is inside {source}: choose another --output_folder")
        if directory.exists() and not directory.is_dir():
            raise InputError(f"{directory} is a file; expected a directory for --output_folder")
        check_absent(*(directory / name for name in REPORT_FILES))


def _convert_to_list(values: Any) -> list[Any]:
    return [values] if isinstance(values, str | Path) else list(values)


def _resolve_path(name: str | Path) -> Path:
    path = Path(name).expanduser().absolute()
    if not path.exists():
        raise InputError(f"{name}: no such directory or file")
    return path


def _convert_option(key: str, value: Any) -> Any:
    if key.endswith("_folders"):
        return [str(_resolve_path(name)) for name in _convert_to_list(value)]
    if key.endswith(("_folder", "_file")):
        return str(_resolve_path(value))
    if key in OPTION_RANGES:
        low, high = OPTION_RANGES[key]
        if not (isinstance(value, int | float) and math.isfinite(value) and low <= value <= high):
            raise InputError(f"expected a finite {key} from {low} to {high}, found {value!r}")
    return value
