"""Check that each module of a recipe is called, optimized and saved, and run its pretrainer."""

import logging
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from speechbrain.utils.checkpoints import (
    DEFAULT_TRANSFER_HOOKS,
    get_default_hook,
    torch_parameter_transfer,
    torch_patched_state_dict_load,
)
from speechbrain.utils.parameter_transfer import Pretrainer
from torch import nn

from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY
from sb_espnet_ext.training.weight_files import load_weights_only

# The modules that every Brain calls, beside those of its task.
COMMON_KEYS = (NORMALIZER_KEY, "wav_augment", "feature_augment", "compute_cost")

logger = logging.getLogger(__name__)


def check_modules(spec: TaskSpec, hparams: Mapping[str, Any], user_names: Collection[str]) -> None:
    """Raise ``InputError`` for a module that would be ignored, stay untrained, or not resume.

    ``user_names`` are the names that the user's own Brain mentions.
    """
    modules = hparams["modules"]
    required_keys = spec.list_module_keys()
    for key in required_keys:
        if key not in hparams or modules.get(key) is not hparams[key]:
            raise InputError(
                f"expected a top-level key {key}, and '{key}: !ref <{key}>' in modules"
            )
    if modules.get(NORMALIZER_KEY, hparams.get(NORMALIZER_KEY)) is not hparams.get(NORMALIZER_KEY):
        raise InputError(f"expected a top-level key {NORMALIZER_KEY}, to which modules refers")

    if spec.is_streaming and hparams.get(NORMALIZER_KEY) is not None:
        raise InputError(
            f"{NORMALIZER_KEY} is unsupported for task={spec.name!r}, which runs on streams"
        )

    called = _select_modules(hparams, (*required_keys, *COMMON_KEYS))
    called_parts = {part for module in called.values() for part in module.modules()}
    for key, module in modules.items():
        if module not in called_parts and key not in user_names:
            raise InputError(
                f"modules.{key} would be ignored: the Brain of task={spec.name!r} calls only "
                f"{', '.join(called)}. Make it a part of one of those, or delete it"
            )

    optimized = _find_trainable_ids(modules.values())
    saved = _find_trainable_ids(hparams["checkpointer"].recoverables.values())
    for key, module in (called | modules).items():
        trainable = _find_trainable_ids([module])
        if key != NORMALIZER_KEY and not trainable <= optimized:
            raise InputError(f"{key} would keep its initial weights: add it to modules")
        if key != NORMALIZER_KEY and not trainable <= saved:
            raise InputError(
                f"the weights of {key} would be lost when the run resumes or selects its best "
                "epoch: add it to the checkpointer's recoverables"
            )


def _select_modules(hparams: Mapping[str, Any], keys: Iterable[str]) -> dict[str, nn.Module]:
    return {key: hparams[key] for key in keys if isinstance(hparams.get(key), nn.Module)}


def _find_trainable_ids(values: Iterable[object]) -> set[int]:
    modules = nn.ModuleList(value for value in values if isinstance(value, nn.Module))
    return {id(parameter) for parameter in modules.parameters() if parameter.requires_grad}


def run_pretrainer(pretrainer: Pretrainer) -> None:
    """Fetch and load the files of a recipe's ``pretrainer``."""
    for name, loadable in pretrainer.loadables.items():
        if get_default_hook(loadable, DEFAULT_TRANSFER_HOOKS) is torch_parameter_transfer:
            pretrainer.custom_hooks.setdefault(name, _transfer_weights)
    try:
        pretrainer.collect_files()
    except (OSError, ValueError) as error:
        raise InputError(f"pretrainer: {error}") from None
    with load_weights_only("pretrainer"):
        pretrainer.load_collected()


def _transfer_weights(module: nn.Module, path: str | Path) -> None:
    """Load a file that may cover a part of ``module``. SpeechBrain's hook accepts an empty part."""
    with load_weights_only(path):
        weights = torch_patched_state_dict_load(path)
        missing, unexpected = module.load_state_dict(weights, strict=False)
    if len(unexpected) == len(weights):
        raise InputError(f"{path}: none of its keys, such as {unexpected[:3]}, is in {missing[:3]}")
    logger.info("Loaded %d tensors from %s.", len(weights) - len(unexpected), path)
    if missing or unexpected:
        logger.warning("%s lacks %s, and has the unused %s.", path, missing, unexpected)
