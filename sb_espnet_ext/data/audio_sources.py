"""Encoded audio as a seekable range of bytes, from a path, a pipe, an archive or a file object."""

import io
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, wraps
from pathlib import Path
from typing import IO, Any, NamedTuple

from sb_espnet_ext.errors import InputError

MAX_SPOOLED_BYTES = 2**26  # more of a pipe is copied to disk
MIN_MEMOIZED_BYTES = 2**18  # a smaller file is scanned quickly
MAX_MEMOIZED_FILES = 2048


class ArchiveEntry(NamedTuple):
    """The audio that ``wav.scp`` names as ``path:byte_offset``."""

    path: Path
    byte_offset: int

    def __str__(self) -> str:
        return f"{self.path}:{self.byte_offset}"


type Source = str | os.PathLike[str] | ArchiveEntry | bytes | IO[bytes]


class DecodingError(InputError):
    """Audio is invalid. The message has only the cause, and the reader adds the source's name."""


def is_source(audio: object) -> bool:
    """Return whether ``audio`` is encoded audio, as opposed to samples or a collection."""
    return isinstance(audio, str | bytes | os.PathLike | ArchiveEntry) or hasattr(audio, "read")


def format_source(source: Source) -> str:
    """Return the name of ``source`` for a message."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, ArchiveEntry):
        return str(source)
    name = getattr(source, "name", None)
    return name if isinstance(name, str) else f"<{type(source).__name__}>"


@dataclass(slots=True, eq=False)
class ByteRange:
    """A read-only file object for ``size`` bytes of ``stream``, with a position of its own."""

    stream: IO[bytes]
    start: int
    size: int
    path: str | None = None  # if the range is an entire regular file
    version: Hashable = None  # of a regular file; it changes when the file does
    position: int = 0

    def read_at(self, offset: int, size: int) -> bytes:
        if not 0 <= offset < self.size:
            return b""
        self.stream.seek(self.start + offset)
        return self.stream.read(min(size, self.size - offset))

    def slice(self, start: int, end: int) -> "ByteRange":
        size = min(end, self.size) - start
        path = self.path if size == self.size else None
        return ByteRange(self.stream, self.start + start, size, path, self.version)

    def read(self, size: int = -1) -> bytes:
        content = self.read_at(self.position, self.size if size < 0 else size)
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def tell(self) -> int:
        return self.position

    @property
    def is_memoized(self) -> bool:
        return self.version is not None and self.size >= MIN_MEMOIZED_BYTES


def memoize_by_file[Result](scan: Callable[..., Result]) -> Callable[..., Result]:
    """Cache ``scan(file, ...)``, so that each segment of a long file does not repeat it."""

    # The key omits the stream, which is closed after each read.
    @lru_cache(MAX_MEMOIZED_FILES)
    def get_results(*_: Hashable) -> list[Result]:
        return []

    @wraps(scan)
    def scan_once(file: ByteRange, *arguments: Hashable) -> Result:
        is_memoized = file.is_memoized
        results = get_results(file.version, file.start, file.size, arguments) if is_memoized else []
        if not results:
            results.append(scan(file, *arguments))
        return results[0]

    return scan_once


def open_source(source: Source, stack: ExitStack) -> ByteRange:
    """Return the bytes of ``source``, which can be read until ``stack`` is closed."""
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fspath(source), stack)
    if isinstance(source, ArchiveEntry):
        return _select_entry(_open_path(str(source.path), stack), source.byte_offset)
    return _open_file_object(io.BytesIO(source) if isinstance(source, bytes) else source, stack)


def _open_path(path: str, stack: ExitStack) -> ByteRange:
    try:
        stream = io.FileIO(path)
    except (FileNotFoundError, ValueError):  # ValueError is for a null character
        raise DecodingError("cannot be read as audio: no such file") from None
    stack.callback(stream.close)
    status = os.fstat(stream.fileno())
    if stat.S_ISREG(status.st_mode):
        version = path, status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        return ByteRange(stream, 0, status.st_size, path, version)
    if stat.S_ISCHR(status.st_mode) or stat.S_ISBLK(status.st_mode):
        raise DecodingError("is a device; expected a file or a pipe")
    return _copy_stream(stream, stack)


def _open_file_object(stream: Any, stack: ExitStack) -> ByteRange:
    try:
        is_binary = isinstance(stream.read(0), bytes)
    except (AttributeError, ValueError):
        is_binary = False
    if not is_binary:
        raise DecodingError("expected a path, bytes, or a file object that is open in mode 'rb'")
    if not (hasattr(stream, "seekable") and stream.seekable()):
        return _copy_stream(stream, stack)
    stack.callback(stream.seek, stream.tell())
    stream.seek(0, os.SEEK_END)
    return ByteRange(stream, 0, stream.tell())


def _copy_stream(stream: IO[bytes], stack: ExitStack) -> ByteRange:
    """Copy a pipe, since MP4 and the checks for truncation need random access."""
    copy = stack.enter_context(tempfile.SpooledTemporaryFile(MAX_SPOOLED_BYTES))  # noqa: SIM115
    shutil.copyfileobj(stream, copy)
    return ByteRange(copy, 0, copy.tell())


def _select_entry(archive: ByteRange, offset: int) -> ByteRange:
    """Kaldi stores a WAV file, and kaldiio stores any format after ``AUDIO`` and a length."""
    prefix = archive.read_at(offset, 14)
    if prefix.startswith(b"RIFF"):
        return archive.slice(offset, offset + 8 + int.from_bytes(prefix[4:8], "little"))
    if prefix.startswith(b"AUDIO") and len(prefix) == 14:
        start = 6 + prefix[5]
        size = int.from_bytes(prefix[6:start], "little")
        return archive.slice(offset + start, offset + start + size)
    raise DecodingError("no audio starts at this byte offset")
