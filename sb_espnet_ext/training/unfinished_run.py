"""Present the best checkpoint of a run that has no model yet as a model directory."""

import shutil
from pathlib import Path

import yaml

from sb_espnet_ext.config.model_info import INFO_FILE, MODEL_SUBDIRECTORY, ModelInfo
from sb_espnet_ext.config.recipe_source import get_entries, read_recipe_source
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.training.run_directory import CHECKPOINT_SUBDIRECTORY, SETTINGS_FILE
from sb_espnet_ext.training.stored_recipe import RECIPE_FILE


def is_unfinished_run(directory: Path) -> bool:
    has_run_files = all((directory / name).is_file() for name in (SETTINGS_FILE, RECIPE_FILE))
    return has_run_files and not (directory / MODEL_SUBDIRECTORY).exists()


def stage_best_checkpoint(run_directory: Path, empty_directory: Path) -> Path:
    """Return a directory that ``load_modules`` opens. In SpeechBrain it has no labels."""
    entries = get_entries(yaml.compose(read_recipe_source(run_directory / RECIPE_FILE).text))
    task, toolkit, sample_rate = (
        entries[key][1].value for key in ("task", "toolkit", "sample_rate")
    )
    checkpoints = run_directory / CHECKPOINT_SUBDIRECTORY
    if toolkit == "espnet":
        return checkpoints  # an experiment directory, as ESPnet writes it
    # The schedule is a checkpoint's last file. The best epoch has the lowest rank.
    metadata = {
        path.parent: yaml.safe_load(path.with_name("CKPT.yaml").read_bytes())
        for path in checkpoints.glob("CKPT*/lr_schedule.ckpt")
    }
    if not metadata:
        raise InputError(f"{run_directory} contains neither a model nor a checkpoint")
    best = min(
        metadata, key=lambda path: (metadata[path].get("rank", 0), -metadata[path]["unixtime"])
    )
    for path in (run_directory / RECIPE_FILE, *best.glob("*.ckpt")):
        shutil.copy(path, empty_directory / path.name.replace("feature_norm", "mean_var_norm"))
    info = ModelInfo(task, toolkit, int(sample_rate))
    (empty_directory / INFO_FILE).write_text(info.to_json(), encoding="utf-8")
    return empty_directory
