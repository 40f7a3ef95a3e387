"""What a run has written into its output directory, so that it replaces nothing else."""

import errno
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sb_espnet_ext.config.model_info import INFO_FILE, MODEL_SUBDIRECTORY, ModelInfo
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import hash_file, write_text_atomically
from sb_espnet_ext.runtime.stored_graph import GRAPH_FILE, read_stored_graph
from sb_espnet_ext.training.cache import read_json_record
from sb_espnet_ext.training.evaluator import RESULTS_FILE

RECORD_FILE = ".outputs.json"
CURVES_FILE = "training_curves.png"
REPORT_FILES = (
    RESULTS_FILE,
    CURVES_FILE,
    "reference.rttm",
    "hypothesis.rttm",
    "transcripts.txt",
    "scores.txt",
    "confusion_matrix.png",
    "misses.png",
    "det.png",
)
NO_SPACE_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# torch.save raises RuntimeError, without the system's error code.
WRITE_FAILURE = re.compile("unexpected pos|PytorchStreamWriter failed|iostream error")
MIN_FREE_BYTES = 2**20

logger = logging.getLogger(__name__)


class OutputRecord:
    """The digests of the model's files and of the reports, and ``model.json`` as it was written."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.model_directory = directory, directory / MODEL_SUBDIRECTORY
        self._names = {*REPORT_FILES, f"{MODEL_SUBDIRECTORY}/{GRAPH_FILE}"}

    def check_unchanged(self) -> None:
        """Raise ``InputError`` if a file that the run writes has content from elsewhere."""
        record = self._read_record()
        self._names.update(record.get("digests") or ())
        digests = self._hash_files()
        if record.get("digests") is None:  # the run is new, or was killed while it wrote them
            self._update_record(digests=digests)
        elif changed := sorted(
            name for name in digests if digests[name] != record["digests"].get(name)
        ):
            raise InputError(
                f"{self.directory} contains {', '.join(changed)}, which this run would overwrite "
                "and did not write in this form: rename or delete that"
            )

    @contextmanager
    def track_writes(self) -> Iterator[None]:
        """Record the files that the block writes as the run's own."""
        self.check_unchanged()
        self._update_record(digests=None)
        try:
            yield
        finally:
            self._update_record(digests=self._hash_files())

    def add_model_files(self, directory: Path, info: ModelInfo) -> None:
        """Record the files of ``directory``, which becomes the model, and the unedited ``info``."""
        names = (path.name for path in directory.iterdir() if path.name != INFO_FILE)
        self._names.update(f"{MODEL_SUBDIRECTORY}/{name}" for name in names)
        self._update_record(info=info.to_json())

    def apply_user_edits(self, info: ModelInfo) -> ModelInfo:
        """Return ``info`` with the threshold and the labels that the user set in ``model.json``."""
        if not (self.model_directory / INFO_FILE).exists():
            return info
        current, written = ModelInfo.read(self.model_directory), info
        if text := self._read_record().get("info"):
            written = ModelInfo.from_json(text, self.directory / RECORD_FILE)
        elif graph := read_stored_graph(self.model_directory):  # version 0.2.0 kept no record
            written = graph.info
        for name in ("threshold", "labels"):
            value = getattr(current, name)
            if value not in (getattr(written, name), getattr(info, name)):
                logger.warning(
                    "Keeping the edited %s of %s, %s. The test uses the run's own, %s.",
                    name,
                    self.model_directory / INFO_FILE,
                    value,
                    getattr(info, name),
                )
                info = replace(info, **{name: value})
        return info

    def _hash_files(self) -> dict[str, str]:
        paths = {name: self.directory / name for name in sorted(self._names)}
        return {name: hash_file(path).hex() for name, path in paths.items() if path.is_file()}

    def _read_record(self) -> dict[str, Any]:
        return read_json_record(self.directory / RECORD_FILE)

    def _update_record(self, **fields: object) -> None:
        text = json.dumps(self._read_record() | fields, indent=1)
        write_text_atomically(self.directory / RECORD_FILE, text)


@contextmanager
def report_full_disk(directory: Path) -> Iterator[None]:
    """Replace the error of a write that found no space, whichever library raised it."""
    try:
        yield
    except (OSError, RuntimeError, AssertionError) as error:
        if not (  # soundfile asserts that all samples were written
            getattr(error, "errno", None) in NO_SPACE_CODES
            or WRITE_FAILURE.search(str(error))
            or (directory.exists() and shutil.disk_usage(directory).free < MIN_FREE_BYTES)
        ):
            raise
        raise OSError(
            f"cannot write to {directory}: the disk is full, or a quota or a file size limit is "
            "reached. Free some space; the same command then resumes"
        ) from error
