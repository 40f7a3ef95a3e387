"""What checkpoint averaging needs beside the toolkits' own functions."""

import logging
from collections.abc import Mapping

from torch import Tensor

logger = logging.getLogger(__name__)


def restore_integers(
    average: Mapping[str, Tensor], best: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Take the counters from ``best``: ESPnet sums them, and SpeechBrain converts them to float."""
    return {
        key: average[key] if value.is_floating_point() else value for key, value in best.items()
    }


def select_average(epoch_count: int, metric: str, average: float, best: float, mode: str) -> bool:
    """Return whether the average validates at least as well as the best epoch, and log both."""
    is_selected = average <= best if mode == "min" else average >= best
    logger.info(
        "Validation %s: %.4g for the average of %d epochs, %.4g for the best epoch. Using the %s.",
        metric,
        average,
        epoch_count,
        best,
        "average" if is_selected else "best epoch",
    )
    return is_selected
