"""Find incomplete checkpoints, select those to keep, and average them."""

import logging
import zipfile
from collections.abc import Collection, Sequence
from pathlib import Path

from speechbrain.utils.checkpoints import (
    CKPT_PREFIX,
    METAFNAME,
    PARAMFILE_EXT,
    Checkpoint,
    Checkpointer,
    average_checkpoints,
)
from torch import nn

from sb_espnet_ext.training.averaging import restore_integers

logger = logging.getLogger(__name__)


def _is_complete(path: Path) -> bool:
    """``torch.save`` writes the archive's central directory last; text takes a single write."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        magic = file.read(2)
    return zipfile.is_zipfile(path) if b"PK".startswith(magic) else True


def delete_other_checkpoints(
    checkpointer: Checkpointer, kept: Collection[Checkpoint | None]
) -> None:
    kept_paths = {checkpoint.path for checkpoint in kept if checkpoint}
    checkpointer.delete_checkpoints(
        num_to_keep=0, ckpt_predicate=lambda checkpoint: checkpoint.path not in kept_paths
    )


def load_average(checkpointer: Checkpointer, checkpoints: Sequence[Checkpoint]) -> None:
    """Replace the floating-point tensors of each recoverable module with their average."""
    for name, module in checkpointer.recoverables.items():
        if isinstance(module, nn.Module) and module.state_dict():
            average = average_checkpoints(checkpoints, name)
            module.load_state_dict(restore_integers(average, module.state_dict()))


def has_complete_checkpoint(directory: Path) -> bool:
    """The schedule is the last file of a checkpoint that a Brain writes."""
    return any(map(_is_complete, directory.glob(f"{CKPT_PREFIX}*/lr_schedule{PARAMFILE_EXT}")))


def has_run_without(checkpointer: Checkpointer, name: str) -> bool:
    """Return whether a checkpoint lacks the recoverable ``name``, and has the later optimizer."""
    optimizers = checkpointer.checkpoints_dir.glob(f"{CKPT_PREFIX}*/optimizer{PARAMFILE_EXT}")
    return any(not path.with_stem(name).exists() for path in optimizers)


def rename_incomplete_checkpoints(checkpointer: Checkpointer) -> None:
    """Rename each checkpoint with a missing or truncated file, on which SpeechBrain would fail."""
    required_files = [METAFNAME] + [
        name + PARAMFILE_EXT
        for name in checkpointer.recoverables
        if not (checkpointer.optional_recoverables.get(name) or "dataloader" in name)
    ]
    for directory in checkpointer.checkpoints_dir.glob(f"{CKPT_PREFIX}*/"):
        if not all(_is_complete(directory / file) for file in required_files):
            logger.warning("%s is incomplete, and is renamed with the prefix partial+", directory)
            directory.rename(directory.with_name(f"partial+{directory.name}"))
