"""ESPnet overwrites its checkpoint in place. A backup lets a run that is killed then resume."""

import logging
import shutil
import zipfile
from pathlib import Path
from typing import Any

import torch
from espnet2.train.reporter import Reporter

from sb_espnet_ext.filesystem import write_atomically
from sb_espnet_ext.training.weight_files import load_weights_only

CHECKPOINT_FILE = "checkpoint.pth"
BACKUP_FILE = "checkpoint.whole.pth"

logger = logging.getLogger(__name__)


def back_up_checkpoint(directory: Path) -> None:
    if (directory / CHECKPOINT_FILE).exists():
        _copy_file(directory / CHECKPOINT_FILE, directory / BACKUP_FILE)


def restore_checkpoint(directory: Path) -> None:
    """Repair a truncated checkpoint, or the truncated weights of the checkpoint's epoch."""
    checkpoint = directory / CHECKPOINT_FILE
    # torch.save writes the archive's central directory last.
    if checkpoint.exists() and not zipfile.is_zipfile(checkpoint):
        logger.warning("%s is truncated; its epoch is trained again", checkpoint)
        if (directory / BACKUP_FILE).exists():
            _copy_file(directory / BACKUP_FILE, checkpoint)
        else:
            checkpoint.unlink()
    if checkpoint.exists():
        state = read_checkpoint(checkpoint)
        weights = directory / f"{state['reporter']['epoch']}epoch.pth"
        if not zipfile.is_zipfile(weights):
            with write_atomically(weights) as temporary_path:
                torch.save(state["model"], temporary_path)
        for path in directory.glob("[0-9]*epoch.pth"):  # ESPnet would offer to unpickle them
            read_checkpoint(path)


def read_checkpoint(path: Path) -> Any:
    with load_weights_only(path):
        return torch.load(path, "cpu", weights_only=True, mmap=True)


def read_history(directory: Path) -> Reporter:
    history = Reporter()
    history.load_state_dict(read_checkpoint(directory / CHECKPOINT_FILE)["reporter"])
    return history


def _copy_file(source: Path, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        shutil.copyfile(source, temporary_path)
