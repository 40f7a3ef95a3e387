"""The results of validating audio files, kept between runs in the user's cache directory."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.audio_sources import ArchiveEntry

DIRECTORY_VARIABLE = "SB_ESPNET_CACHE"
DATABASE_FILE = "audio-1.sqlite"  # the number changes when a decoded length or a check does
LOCK_TIMEOUT_SECONDS = 30
# Timestamps are coarse, so a file that is newer than this can change without changing them.
MIN_FILE_AGE_SECONDS = 2
SCHEMA = """CREATE TABLE IF NOT EXISTS files (
    name BLOB PRIMARY KEY, version TEXT, sample_rate INT, channel_count INT, frame_count INT,
    digest BLOB
) WITHOUT ROWID"""

logger = logging.getLogger(__name__)


class FileRecord(NamedTuple):
    sample_rate: int
    channel_count: int
    frame_count: int
    digest: bytes  # SHA-256 of the encoded bytes


class CacheKey(NamedTuple):
    name: bytes
    version: str


def get_cache_directory() -> Path:
    parent = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get(DIRECTORY_VARIABLE) or Path(parent, "sb_espnet_ext"))


def create_cache_key(source: Path | ArchiveEntry) -> CacheKey | None:
    """Return the key of the file's current content, or None if it must not be cached."""
    path, offset = source if isinstance(source, ArchiveEntry) else (source, None)
    name = os.fspath(path)
    try:
        status = os.stat(name)
    except (OSError, ValueError):
        return None
    if 0 <= time.time() - status.st_ctime < MIN_FILE_AGE_SECONDS:
        return None
    absolute_name = name if os.path.isabs(name) else os.path.join(os.getcwd(), name)
    return CacheKey(
        os.fsencode(absolute_name if offset is None else f"{absolute_name}\0{offset}"),
        f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}",
    )


@cache
def _get_memory_database(directory: Path) -> sqlite3.Connection:
    """Return a substitute for an unusable ``directory``, so that a process decodes a file once."""
    logger.warning(
        "cannot use %s, so each run validates all audio: set %s to another directory",
        directory,
        DIRECTORY_VARIABLE,
    )
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.execute(SCHEMA)
    return connection


class RecordCache:
    """The database of ``FileRecord``. Several processes can use it at once."""

    def __init__(self) -> None:
        self._directory = get_cache_directory()
        self._disk: sqlite3.Connection | None = None
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            self._disk = sqlite3.connect(
                self._directory / DATABASE_FILE, timeout=LOCK_TIMEOUT_SECONDS
            )
            self._disk.execute(SCHEMA)
            self._connection = self._disk
        except (OSError, sqlite3.Error):
            self._connection = _get_memory_database(self._directory)

    def find_records(self, keys: list[CacheKey | None]) -> list[FileRecord | None]:
        names = [key.name for key in keys if key]
        query = f"SELECT * FROM files WHERE name IN ({','.join('?' * len(names))})"
        try:
            rows = self._connection.execute(query, names).fetchall()
        except sqlite3.Error:
            self._connection, rows = _get_memory_database(self._directory), []
        records = {row[:2]: FileRecord._make(row[2:]) for row in rows}
        return list(map(records.get, keys))

    def store_records(self, records: Iterable[tuple[CacheKey, FileRecord]]) -> None:
        rows = [(*key, *record) for key, record in records]
        try:
            with self._connection:
                self._connection.executemany("REPLACE INTO files VALUES (?, ?, ?, ?, ?, ?)", rows)
        except sqlite3.Error:
            self._connection = _get_memory_database(self._directory)

    def close(self) -> None:
        if self._disk is not None:
            self._disk.close()
