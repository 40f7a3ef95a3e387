"""What the Brains of both keyword tasks share."""

from collections.abc import Callable
from typing import Any

import speechbrain as sb
from speechbrain.utils.Accuracy import AccuracyStats

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.speechbrain.augmenting_brain import AugmentingBrain


class LabelBrain(AugmentingBrain[Any]):
    """A Brain whose data has ``labels``, and whose validation fills ``self.accuracy``."""

    @classmethod
    def get_data_overrides(
        cls, data: Any, recipe: Recipe, count_steps: Callable[[int], int]
    ) -> dict[str, Any]:
        return {"classes": len(data.labels)}

    def get_labels(self) -> list[str]:
        return list(self.data.labels)

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        super().on_stage_start(stage, epoch)
        self.accuracy = AccuracyStats()  # takes a batch as one sequence: [1, items, classes]

    def compute_metrics(self, stage: sb.Stage, loss: float) -> dict[str, float]:
        if not self.accuracy.total:
            return {"loss": loss}
        return {"loss": loss, "accuracy": 100 * self.accuracy.summarize()}
