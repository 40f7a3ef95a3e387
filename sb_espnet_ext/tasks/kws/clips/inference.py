"""Classify clips that each contain one word."""

from collections.abc import Iterable
from typing import Any, NamedTuple, overload

import numpy as np

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.runtime.audio_input import Audio
from sb_espnet_ext.runtime.batched_model import BatchedModel


class Classification(NamedTuple):
    label: str
    score: float
    scores: dict[str, float]  # of every label, from 0 to 1


class Classifier(BatchedModel[Classification]):
    """A keyword model. Audio of over a minute gets the mean of its chunks' probabilities."""

    MAX_CHUNK_SECONDS = 60

    @overload
    def classify(self, audio: Audio, sample_rate: int | None = None) -> Classification: ...  # type: ignore[overload-overlap]
    @overload
    def classify(
        self, audio: Iterable[Audio], sample_rate: int | None = None
    ) -> list[Classification]: ...
    def classify(self, audio: Any, sample_rate: int | None = None) -> Any:
        """Classify one recording or several.

        Arguments
        ---------
        audio : path, array, or iterable of them
            The recordings.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        Classification, or a list for several recordings
            The best ``label``, its ``score``, and the ``scores`` of all labels.
        """
        return self.compute_results(audio, sample_rate)

    def _pool_scores(self, outputs: list[Samples], lengths: list[int]) -> Samples:
        return np.asarray(np.dot(lengths, np.exp(outputs)) / sum(lengths))

    def _select_label(self, scores: Samples) -> int:
        return int(scores.argmax())

    def _merge_outputs(self, outputs: list[Samples], lengths: list[int]) -> Classification:
        scores = self._pool_scores(outputs, lengths)
        index = self._select_label(scores)
        scores_by_label = dict(zip(self.labels, scores.tolist(), strict=True))
        return Classification(self.labels[index], float(scores[index]), scores_by_label)
