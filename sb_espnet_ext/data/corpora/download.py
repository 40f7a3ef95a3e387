"""Download Speech Commands (Warden, arXiv 1804.03209, CC BY 4.0)."""

import tarfile
from pathlib import Path

from torch.hub import download_url_to_file

from sb_espnet_ext.data.audio import is_hidden
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import write_atomically

SPEECH_COMMANDS_URL = "http://download.tensorflow.org/data/speech_commands_v0.02.tar.gz"
SPEECH_COMMANDS_SHA256 = "af14739ee7dc311471de98f5f9d2c9191b18aedfe957f4a6ff791c709868ff58"
# Complete, and exists until its entries have been moved, so an interrupted move is resumed.
EXTRACTED_SUBDIRECTORY = ".extracted"
FSCK_NAME = "lost+found"  # in the root of an empty ext4 file system


def download_corpus(
    directory: Path, url: str = SPEECH_COMMANDS_URL, sha256: str = SPEECH_COMMANDS_SHA256
) -> None:
    """Extract the archive at ``url`` into ``directory``, unless that already has content.

    Only the directory's entries are created: it may be a symbolic link or a mount point.
    """
    directory = directory.resolve()
    extracted = directory / EXTRACTED_SUBDIRECTORY
    if not extracted.exists():
        if any(not is_hidden(path.name) for path in directory.glob("*") if path.name != FSCK_NAME):
            return
        with write_atomically(extracted) as temporary_directory:
            archive_path = f"{temporary_directory}.archive"
            try:
                download_url_to_file(url, archive_path, hash_prefix=sha256)
            except (OSError, RuntimeError) as error:
                raise InputError(f"cannot download {url}: {error}") from error
            with tarfile.open(archive_path) as archive:
                archive.extractall(temporary_directory, filter="data")
    for path in list(extracted.iterdir()):
        path.replace(directory / path.name)
    extracted.rmdir()
