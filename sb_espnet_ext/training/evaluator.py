"""What the training pipeline needs from a task's metrics."""

import logging
import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.training.evaluation import RESULTS_FILE as RESULTS_FILE
from sb_espnet_ext.training.evaluation import Evaluation

MIN_CHECKED_STEPS = 500  # a shorter run is a smoke test, whose model may be degenerate
MAX_CHECKED_ITEMS = 200

logger = logging.getLogger(__name__)


class Evaluator[Data, Model](ABC):
    """Passes a run's data and settings to the task's scoring functions, which take no recipe."""

    def __init__(self, recipe: Recipe, data: Data) -> None:
        self.recipe, self.data = recipe, data

    @abstractmethod
    def evaluate_model(self, model: Model) -> Evaluation:
        """Score the test data."""

    @abstractmethod
    def find_defect(self, model: Model) -> str | None:
        """Describe the model's output on the validation data, if that ignores the input."""

    def check_model(self, model: Model, step_count: int) -> None:
        """Raise ``InputError`` if ``step_count`` optimizer steps gave a degenerate model."""
        if defect := self.find_defect(model):
            if step_count >= MIN_CHECKED_STEPS:
                reject_model(defect)
            logger.warning("After only %d training steps, the model %s", step_count, defect)

    def select_threshold(self, model: Model) -> float:
        """Return a decision threshold from the validation data, for a task that has one."""
        raise NotImplementedError

    def run_test(self, model: Model) -> str:
        """Score the test data, write the results and the plots, and return a summary."""
        evaluation = self.evaluate_model(model)
        evaluation.write_files(self.recipe.get_path("output_folder"))
        return evaluation.summary

    @staticmethod
    def describe_changes(
        info: ModelInfo, files: Sequence[Path], before: list[Any], after: list[Any]
    ) -> str:
        """Describe how quantization changed the results for ``files``, for a task that exports."""
        raise NotImplementedError


def reject_model(defect: str, alternative: str = "check lr and the data's annotations") -> NoReturn:
    raise InputError(
        f"the trained model {defect}, so it was not stored. The checkpoints are kept: train for "
        f"more epochs, or {alternative}"
    )


def sample_checked_items[Item](items: Sequence[Item]) -> list[Item]:
    return random.Random(0).sample(items, min(len(items), MAX_CHECKED_ITEMS))
