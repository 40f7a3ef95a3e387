"""``model.json``, which describes a model directory or an export."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from sb_espnet_ext.errors import InputError, NewerFormatError

INFO_FILE = "model.json"
MODEL_SUBDIRECTORY = "model"  # of a run's output directory
FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelInfo:
    """What a program needs to use a model without importing a toolkit."""

    task: str
    toolkit: str
    sample_rate: int
    labels: list[str] = field(default_factory=list)
    threshold: float | None = None

    def __post_init__(self) -> None:
        if not (
            all(isinstance(text, str) for text in (self.task, self.toolkit, *self.labels))
            and isinstance(self.sample_rate, int)
            and isinstance(self.threshold, int | float | None)
        ):
            raise ValueError(
                "expected text for task, toolkit and labels, and numbers for sample_rate and "
                f"threshold; found {self}"
            )

    @classmethod
    def read(cls, directory: str | Path) -> "ModelInfo":
        try:
            return cls.from_json(Path(directory, INFO_FILE).read_bytes(), directory)
        except OSError as error:
            raise InputError(f"{directory} is not a model directory: {error}") from None

    @classmethod
    def from_json(cls, text: str | bytes, source: str | Path) -> "ModelInfo":
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version == FORMAT_VERSION:
                return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{source}: its {INFO_FILE} is invalid: {error!r}") from None
        raise NewerFormatError(source, version, FORMAT_VERSION)

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION} | asdict(self), indent=1) + "\n"
