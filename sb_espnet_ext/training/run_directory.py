"""The output directory of a training run, which belongs to one set of settings and data."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from sb_espnet_ext.config.model_info import MODEL_SUBDIRECTORY
from sb_espnet_ext.config.options import Options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio_validation import hash_file_metadata, validate_audio
from sb_espnet_ext.data.utterance import Utterance, hash_utterances
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import write_text_atomically
from sb_espnet_ext.training.cache import read_json_record
from sb_espnet_ext.training.more_epochs import EXTENSION_KEY, select_epoch_count
from sb_espnet_ext.training.outputs import REPORT_FILES, OutputRecord
from sb_espnet_ext.training.stored_recipe import (
    COMMAND_KEY,
    RECIPE_FILE,
    RESUME_IGNORED_KEYS,
    describe_command,
    select_recipe,
)

SETTINGS_FILE = "settings.json"
LOCK_FILE = ".run.lock"
LOG_FILE = "log.txt"
CHECKPOINT_SUBDIRECTORY = "save"
CACHE_SUBDIRECTORY = "prepared"
OUTPUT_NAMES = (
    MODEL_SUBDIRECTORY,
    CHECKPOINT_SUBDIRECTORY,
    CACHE_SUBDIRECTORY,
    SETTINGS_FILE,
    RECIPE_FILE,
    "train.yaml",
    *REPORT_FILES,
)
CHECKPOINT_PATTERNS = ("CKPT*", "*.pth")
CORPUS_KEYS = ("data_folder", "more_data_folders", "speech_folders", "test_folder")
# Keys of the settings file.
DATA_KEY = "the data"
AUDIO_KEY = "the audio's content"
INITIAL_MODEL_KEY = "the initial model"

logger = logging.getLogger(__name__)


class RunDirectory:
    """An output directory, and the ``recipe`` that trains in it.

    Arguments
    ---------
    requested : Recipe
        The recipe of the command. A stored run may resume with its own instead.
    toolkit_options : mapping
        The toolkit's command-line options that change what is trained.
    """

    def __init__(self, requested: Recipe, toolkit_options: Options) -> None:
        self.path = requested.get_path("output_folder").absolute()
        self.model_directory = self.path / MODEL_SUBDIRECTORY
        self.checkpoint_directory = self.path / CHECKPOINT_SUBDIRECTORY
        self.cache_directory = self.path / CACHE_SUBDIRECTORY
        self.outputs = OutputRecord(self.path)
        stored = self._read_settings()
        self.is_resumed = bool(stored)
        self.initial_model_record: Any = stored.get(INITIAL_MODEL_KEY)
        requested, self.extended_epoch_count = select_epoch_count(requested, stored)
        self.recipe, self._settings = select_recipe(requested, self.path, stored)
        if self.extended_epoch_count:
            self._settings[EXTENSION_KEY] = self.extended_epoch_count
        self._settings |= {f"--{key}": " ".join(values) for key, values in toolkit_options.items()}
        self._command = describe_command(requested)
        self._metadata_digest = ""
        self._lock: BaseFileLock | None = None

    @contextmanager
    def lock_output_directory(self) -> Iterator[None]:
        """Make this process the directory's only owner, from ``initialize`` to the block's end."""
        self._lock = FileLock(self.path / LOCK_FILE)
        try:
            yield
        finally:
            self._lock.release(force=True)

    def _acquire_lock(self) -> None:
        if self._lock is None:  # another rank holds it
            return
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another run is using {self.path}: wait for it, or choose another --output_folder"
            ) from None

    def initialize(self, utterances: Sequence[Utterance]) -> str:
        """Validate the audio and store the settings. Refuse a directory that holds other work.

        Returns a digest of the utterances and of their audio.
        """
        self._check_location()
        paths = [utterance.source for utterance in utterances]
        # The lock creates the directory, and invalid audio must not leave a new one.
        summary = None if self.path.exists() else validate_audio(paths)
        self._acquire_lock()
        self._check_model_is_kept()
        stored = self._read_settings()
        if self.initial_model_record:  # as JSON, since the cache key contains its text
            self._settings[INITIAL_MODEL_KEY] = json.loads(json.dumps(self.initial_model_record))
        self._settings[DATA_KEY] = hash_utterances(utterances)
        ignored_keys = {AUDIO_KEY, COMMAND_KEY, *RESUME_IGNORED_KEYS}
        if self.extended_epoch_count:
            ignored_keys.add(EXTENSION_KEY)
        self._check_unchanged(stored, (self._settings | stored).keys() - ignored_keys)

        self._metadata_digest = hash_file_metadata(paths)
        record = self.cache_directory / "audio.json"
        cached = read_json_record(record).get(self._metadata_digest)
        summary = summary or cached or validate_audio(paths)
        self._settings[AUDIO_KEY], formats = summary
        logger.info("Audio: %s", formats)
        self._check_unchanged(stored, stored.keys() & {AUDIO_KEY})

        self.outputs.check_unchanged()
        command = stored.get(COMMAND_KEY) if stored else self._command  # the one that began the run
        settings_text = json.dumps(self._settings | {COMMAND_KEY: command}, indent=1)
        write_text_atomically(self.path / SETTINGS_FILE, settings_text)
        write_text_atomically(record, json.dumps({self._metadata_digest: summary}))
        return f"{self._settings[DATA_KEY]} {self._settings[AUDIO_KEY]}"

    def get_cache_key(self) -> str:
        """Return a key for derived files that contain absolute paths."""
        settings = {key: value for key, value in self._settings.items() if key != EXTENSION_KEY}
        return f"{self.path} {self._metadata_digest} {settings}"

    def store_recipe(self, recipe: Recipe) -> None:
        write_text_atomically(self.path / RECIPE_FILE, recipe.format_yaml())

    def _read_settings(self) -> dict[str, Any]:
        """Return the stored settings, or nothing if the directory has no weights to protect."""
        has_weights = self._has_checkpoint() or self.model_directory.exists()
        return read_json_record(self.path / SETTINGS_FILE) if has_weights else {}

    def _has_checkpoint(self) -> bool:
        paths = map(self.checkpoint_directory.glob, CHECKPOINT_PATTERNS)
        return any(next(matches, None) for matches in paths)

    def _check_location(self) -> None:
        for key in self.recipe.keys & set(CORPUS_KEYS):
            corpora = (path.resolve() for path in self.recipe.get_paths(key))
            if any(map(self.path.resolve().is_relative_to, corpora)):
                raise InputError(
                    f"{self.path} is inside {key}, where a later run would read its audio as "
                    "data: choose another --output_folder"
                )
        existing = [name for name in OUTPUT_NAMES if (self.path / name).exists()]
        if existing and DATA_KEY not in read_json_record(self.path / SETTINGS_FILE):
            raise InputError(
                f"{self.path} contains {', '.join(existing)}, which this run would overwrite: "
                "choose another --output_folder"
            )

    def _check_model_is_kept(self) -> None:
        if self.model_directory.exists() and not self._has_checkpoint():
            raise InputError(
                f"{self.path} contains a model but no checkpoint, so this run would overwrite "
                f"it: choose another --output_folder, or delete {self.model_directory}"
            )

    def _check_unchanged(self, stored: dict[str, Any], keys: Iterable[str]) -> None:
        changed = sorted(key for key in keys if self._settings.get(key) != stored.get(key))
        if stored and changed:
            raise InputError(
                f"{self.path} contains a run that differs in {', '.join(changed)}: "
                "choose another --output_folder, or delete this one. A run in another directory "
                f"can start from its weights, with --init_from {self.path}"
            )
