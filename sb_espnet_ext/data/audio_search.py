"""Finding the audio files below a directory."""

import logging
import os
from collections import Counter, deque
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.errors import InputError

AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".w64", ".rf64", ".bwf", ".aif", ".aiff", ".aifc", ".caf", ".au", ".snd"),
    *(".sph", ".nist", ".voc", ".flac", ".wv", ".ape", ".tta", ".ogg", ".oga", ".opus", ".spx"),
    *(".mp3", ".mp2", ".mpga", ".m4a", ".m4b", ".aac", ".ac3", ".eac3", ".wma", ".amr", ".awb"),
    *(".webm", ".weba", ".mka", ".mkv", ".mp4", ".m4v", ".mov", ".3gp", ".3ga", ".ogv", ".avi"),
    *(".flv", ".wmv", ".mpg", ".mpeg"),
)
MAX_REPORTED_SUFFIXES = 8

logger = logging.getLogger(__name__)


def is_hidden(name: str) -> bool:
    """Return whether a file or directory belongs to the operating system or to an editor."""
    return name.startswith(".") or name in ("__MACOSX", "lost+found")


class DirectoryListing(NamedTuple):
    directory: Path
    audio_paths: list[Path]
    skipped_counts: Counter[str]  # by suffix

    def format_skipped(self) -> str:
        counts = self.skipped_counts.most_common(MAX_REPORTED_SUFFIXES)
        suffixes = ", ".join(f"{count} {suffix or 'without a suffix'}" for suffix, count in counts)
        total = self.skipped_counts.total()
        files = "1 file that is" if total == 1 else f"{total} files that are"
        return f"{self.directory}: skipped {files} not audio ({suffixes})"


def _list_entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted((e for e in entries if not is_hidden(e.name)), key=lambda e: e.name)
    except OSError as error:
        raise InputError(f"{directory}: cannot be listed: {error.strerror}") from None


def _identify_directory(directory: str | Path) -> tuple[int, int]:
    status = os.stat(directory)
    return status.st_dev, status.st_ino


def list_directory(directory: Path) -> DirectoryListing:
    """List the files below ``directory``, sorted. Each subdirectory is entered once."""
    names: list[str] = []
    skipped_counts: Counter[str] = Counter()
    pending = deque([str(directory)] if directory.is_dir() else [])
    # A link to an ancestor would add the directories beside this one.
    visited = set(map(_identify_directory, directory.resolve().parents if pending else []))
    while pending:
        parent = pending.pop()
        if (identity := _identify_directory(parent)) in visited:
            continue
        visited.add(identity)
        for entry in _list_entries(parent):
            is_link = entry.is_symlink()
            if is_link and os.path.isdir(entry):
                pending.appendleft(entry.path)  # last, so that a directory has its own name
            elif entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            elif entry.name.lower().endswith(AUDIO_SUFFIXES) and (is_link or entry.is_file()):
                names.append(entry.path)
            else:
                skipped_counts[os.path.splitext(entry.name)[1].lower()] += 1
    names.sort(key=lambda name: name.replace(os.sep, "\0"))  # the order of Path, but faster
    return DirectoryListing(directory, list(map(Path, names)), skipped_counts)


def find_audio_files(directory: Path) -> list[Path]:
    """Return every audio file below ``directory``, sorted, and log a count of the other files."""
    listing = list_directory(directory)
    if listing.skipped_counts:
        logger.info("%s", listing.format_skipped())
    return listing.audio_paths
