"""Give a run more epochs than it began with.

The run keeps its recipe. Its learning rate continues on the schedule of the longer run, so it rises
little for a few more epochs, and nearly to its peak for many.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import yaml

from sb_espnet_ext.config.recipe import Recipe

EPOCH_KEYS = {"speechbrain": "number_of_epochs", "espnet": "max_epoch"}
EXTENSION_KEY = "the number of epochs"  # in the settings of a run that has been extended


def select_epoch_count(
    requested: Recipe, stored_settings: Mapping[str, Any]
) -> tuple[Recipe, int | None]:
    """Return ``requested`` with the epochs that the run began with, and any larger number."""
    key, extension = EPOCH_KEYS[requested.toolkit], stored_settings.get(EXTENSION_KEY)
    is_explicit = key in requested.overrides or not requested.source.name
    if not (is_explicit and key in requested.keys and stored_settings.get(key)):
        return requested, extension
    initial_count, count = yaml.safe_load(stored_settings[key])[key], requested.load_value(key)
    if count <= initial_count or count < (extension or 0):
        return requested, None  # a smaller number then differs from the stored settings
    return requested.apply_overrides(**{key: initial_count}), int(count)


@contextmanager
def keep_schedule_lengths(schedules: Sequence[Any]) -> Iterator[None]:
    """Let the block load the schedules' positions, but not the ``total_steps`` of a shorter run."""
    states = {item: item.state_dict() for item in schedules if hasattr(item, "total_steps")}
    yield
    for schedule, state in states.items():
        if schedule.total_steps != state["total_steps"]:
            position = {key: getattr(schedule, key) for key in ("last_epoch", "_step_count")}
            schedule.load_state_dict(state | position)
