"""The segments from which an epoch takes its crops. VoxCeleb2 has up to eight million."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.data.utterance_table import UtteranceTable


def count_crops(utterance: Utterance, crop_seconds: float) -> int:
    """Return the number of crops in an epoch, which grows with the utterance's duration."""
    return max(1, math.floor(utterance.seconds / crop_seconds))


class CropRanges:
    """A sequence of segments, each the range of one random crop, that are created on access."""

    def __init__(self, utterances: Sequence[Utterance], crop_seconds: float) -> None:
        self._utterances, self._crop_seconds = UtteranceTable(utterances), crop_seconds
        counts = [count_crops(utterance, crop_seconds) for utterance in utterances]
        self._first_indices = np.cumsum([0, *counts])

    def __len__(self) -> int:
        return int(self._first_indices[-1])

    def __getitem__(self, index: int) -> Utterance:
        row = int(self._first_indices.searchsorted(index, "right")) - 1
        return self._create_segment(self._utterances[row], index - int(self._first_indices[row]))

    def __iter__(self) -> Iterator[Utterance]:
        for row in range(len(self._utterances)):
            utterance = self._utterances[row]
            for number in range(count_crops(utterance, self._crop_seconds)):
                yield self._create_segment(utterance, number)

    def _create_segment(self, utterance: Utterance, number: int) -> Utterance:
        count = count_crops(utterance, self._crop_seconds)
        # The segments overlap, so that a crop's offset can vary.
        seconds = min(utterance.seconds, utterance.seconds / count + self._crop_seconds / 2)
        hop = (utterance.seconds - seconds) / max(1, count - 1)
        start = utterance.start + number * hop
        return replace(utterance, id=f"{utterance.id}:{number}", start=start, seconds=seconds)
