"""Choose the recipe with which a run resumes.

A later release can change the keys, defaults and classes of a shipped recipe. A run that it finds
must still finish as it began, so it resumes with the recipe in its output directory.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import yaml

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_source import RecipeSource, get_entries
from sb_espnet_ext.runtime.allowlist import check_recipe, list_tags

RECIPE_FILE = "hyperparams.yaml"
COMMAND_KEY = "the command"  # in the settings: the recipe's name, and the keys that were overridden
# Each with the value that replaces it in the settings.
RESUME_IGNORED_KEYS: dict[str, object] = {
    # Locations and loading do not change what is trained.
    "output_folder": "output",
    "data_folder": "data",
    "more_data_folders": [],
    "speech_folders": [],
    "noise_folder": None,
    "download": False,
    "num_workers": 0,
    "memory_gigabytes": 0,
    "ckpt_interval_minutes": 0,
    "init_from": None,  # the settings record the model itself
    "trust_remote_code": False,
    # Nor does the test, so a finished run can be scored again.
    **dict.fromkeys(("test_folder", "trials_file", "test_trials", "cohort_size", "cohort_top")),
    **dict.fromkeys(("cohort_files", "false_alarms_per_hour")),
}
# Runs of 0.2.0 lack COMMAND_KEY. The first lines of these keys distinguish the sizes of a recipe.
SIZE_KEYS = ("embedding_model", "preset", "hidden_size", "filters")
# Beside networks, what the shipped recipes of all releases construct. No entry is ever removed.
TRAINING_TAGS = (
    "!apply:speechbrain.utils.seed_everything",
    "!name:speechbrain.nnet.losses.ctc_loss",
    "!name:speechbrain.nnet.losses.nll_loss",
    "!name:torch.optim.AdamW",
    "!name:torch.optim.lr_scheduler.OneCycleLR",
    "!new:sb_espnet_ext.speechbrain.augmentation.AugmentationChain",
    "!new:sb_espnet_ext.speechbrain.augmentation.SpectrogramMask",
    "!new:sb_espnet_ext.speechbrain.environment.AdditiveNoise",
    "!new:sb_espnet_ext.speechbrain.environment.Reverberation",
    "!new:sb_espnet_ext.speechbrain.noise.NoiseBank",
    "!new:sb_espnet_ext.speechbrain.noise.ResponseBank",
    "!new:speechbrain.augment.augmenter.Augmenter",
    "!new:speechbrain.augment.freq_domain.SpectrogramDrop",
    "!new:speechbrain.augment.time_domain.AddNoise",
    "!new:speechbrain.augment.time_domain.SpeedPerturb",
    "!new:speechbrain.utils.checkpoints.Checkpointer",
    "!new:speechbrain.utils.epoch_loop.EpochCounter",
    "!new:speechbrain.utils.train_logger.FileTrainLogger",
)

logger = logging.getLogger(__name__)


def get_recipe_settings(recipe: Recipe) -> dict[str, Any]:
    """Return the YAML of each key, with constants for ``RESUME_IGNORED_KEYS``."""
    constants = {key: value for key, value in RESUME_IGNORED_KEYS.items() if key in recipe.keys}
    return dict(recipe.apply_overrides(**constants).format_each_key())


def describe_command(recipe: Recipe) -> dict[str, Any]:
    return {"recipe": recipe.source.name, "keys": sorted(recipe.overrides)}


def select_recipe(
    requested: Recipe, directory: Path, stored_settings: Mapping[str, Any]
) -> tuple[Recipe, dict[str, Any]]:
    """Return the recipe to train with, and its settings.

    That is the stored recipe if ``requested`` is the same shipped recipe with the same overrides,
    and differs only because the package has changed. Any other difference is the user's, and is
    left for the comparison of settings to refuse.
    """
    settings, path = get_recipe_settings(requested), directory / RECIPE_FILE
    if not (stored_settings and requested.source.name and path.is_file()):
        return requested, settings
    root = cast(yaml.Node, yaml.compose(path.read_text(encoding="utf-8")))
    stored = {key: stored_settings.get(key) for key in get_entries(root)}
    changed = {key for key in settings | stored if settings.get(key) != stored.get(key)}
    changed -= RESUME_IGNORED_KEYS.keys()
    if not changed or not _is_same_command(requested, settings, stored_settings, changed):
        return requested, settings

    logger.warning(
        "Resuming with %s. The current %s differs from it in: %s. To train with the current "
        "recipe, choose another --output_folder.",
        path,
        requested.source.name,
        ", ".join(sorted(changed)),
    )
    _relocate_paths(root, get_entries(root)["output_folder"][1].value, str(directory))
    recipe = Recipe(RecipeSource(path, yaml.serialize(root, allow_unicode=True)))
    check_recipe(recipe, (), {*TRAINING_TAGS, *list_tags(requested.format_yaml())})
    ignored_keys = RESUME_IGNORED_KEYS.keys() & requested.keys & recipe.keys
    return recipe.apply_overrides(**requested.load_values(*ignored_keys)), stored


def _is_same_command(
    requested: Recipe, settings: Mapping[str, Any], stored: Mapping[str, Any], changed: set[str]
) -> bool:
    explicit_keys = {"toolkit", "task", *requested.overrides}
    if stored.get(COMMAND_KEY):
        explicit_keys.update(stored[COMMAND_KEY]["keys"])
        is_same_recipe = stored[COMMAND_KEY]["recipe"] == requested.source.name
    else:
        is_same_recipe = all(
            settings[key].partition("\n")[0] == stored[key].partition("\n")[0]
            for key in settings.keys() & stored.keys() & set(SIZE_KEYS)
        )
    return is_same_recipe and not changed & explicit_keys


def _relocate_paths(node: yaml.Node, old_directory: str, new_directory: str) -> None:
    """The stored recipe has resolved ``<output_folder>``, and the directory may have moved."""
    visited, pending = set(), [node]
    while pending:
        node = pending.pop()
        if id(node) in visited:
            continue
        visited.add(id(node))
        if isinstance(node, yaml.MappingNode):
            pending += (value for _, value in node.value)
        elif isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif node.value.startswith((f"{old_directory}/", old_directory + os.sep)):
            node.value = new_directory + node.value.removeprefix(old_directory)
