"""Atomic writes, and other file operations that several packages need."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sb_espnet_ext.errors import InputError


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a directory, which then replaces ``path``.

    If the block raises, ``path`` is unchanged. A non-empty directory at ``path`` is updated file
    by file, so that files which the user added to it remain.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        yield temporary_path
        if path.is_dir() and any(path.iterdir()):
            for file in list(temporary_path.iterdir()):
                file.replace(path / file.name)
        else:
            temporary_path.replace(path)


def write_text_atomically(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_bytes_atomically(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_lines(path: Path, lines: Iterable[str]) -> str:
    """Write ``lines`` atomically, and return ``path`` as text."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", encoding="utf-8") as f:
        f.writelines(f"{line}\n" for line in lines)
    return str(path)


def check_absent(*paths: Path) -> None:
    """Raise ``InputError`` if writing one of ``paths`` would overwrite something."""
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists: choose another output path, or delete it")


def hash_file(path: Path) -> bytes:
    """Return the SHA-256 digest of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
