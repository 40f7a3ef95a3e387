"""What both toolkits' speaker recipes do to the classes and the margin of the loss."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError

SPEED_LIMITS = (50, 200)  # percent


def load_speeds(recipe: Recipe) -> list[int]:
    """Return a recipe's ``speaker_speeds``. Speaker s at index i has class s + i * speakers."""
    speeds = recipe.load_optional_value("speaker_speeds", [100])
    low, high = SPEED_LIMITS
    is_list = isinstance(speeds, list) and all(isinstance(speed, int) for speed in speeds)
    is_valid = is_list and len(set(speeds)) == len(speeds) > 0
    if not (is_valid and low <= min(speeds) <= max(speeds) <= high):
        raise InputError(
            f"speaker_speeds: expected a list of distinct integers from {low} to {high}, "
            f"found {speeds!r}"
        )
    return list(speeds)


def load_warmup(recipe: Recipe) -> list[float]:
    """Return a recipe's ``margin_warmup``."""
    warmup = recipe.load_optional_value("margin_warmup", [0, 0])
    is_pair = isinstance(warmup, list) and len(warmup) == 2
    is_valid = is_pair and all(isinstance(value, int | float) for value in warmup)
    if not (is_valid and 0 <= warmup[0] <= warmup[1] <= 1):
        raise InputError(
            f"margin_warmup: expected [start, end] with 0 <= start <= end <= 1, found {warmup!r}"
        )
    return list(warmup)


def warm_up_margin(model: nn.Module, warmup: Sequence[float], progress: float) -> None:
    """Scale the margin of each additive angular margin loss in ``model``.

    It rises linearly from 0 while ``progress``, the finished fraction of training, crosses the
    range ``warmup``. Both toolkits' losses use only the four constants that are set here.
    """
    start, end = warmup
    fraction = 1.0 if progress >= end else max(0.0, progress - start) / (end - start or 1)
    loss: Any
    for loss in model.modules():
        if hasattr(loss, "cos_m"):
            margin = fraction * (loss.m if hasattr(loss, "m") else loss.margin)
            loss.cos_m, loss.sin_m = math.cos(margin), math.sin(margin)
            loss.th, loss.mm = math.cos(math.pi - margin), math.sin(math.pi - margin) * margin
