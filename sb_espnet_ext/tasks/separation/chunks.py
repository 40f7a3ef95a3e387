"""ESPnet's ``iterator_type: chunk`` for mixtures whose speaker counts differ."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
from espnet2.iterators.abs_iter_factory import AbsIterFactory
from espnet2.iterators.chunk_iter_factory import ChunkIterFactory

from sb_espnet_ext.errors import InputError

REFERENCE_PREFIX = "speech_ref"
ACTIVITY_KEY = "text"  # [samples, speakers]
MAX_PASSES = 10_000  # over the mixtures in one epoch; it separates the epochs' seeds

type Item = dict[str, np.ndarray]


class ReferencePadding:
    """Wraps a preprocessor, and extends each absent speaker's placeholder to the mixture's length.

    ESPnet cuts chunks only from sequences of equal length.
    """

    def __init__(self, preprocess: Any) -> None:
        self.preprocess = preprocess

    def __call__(self, key: str, item: Item) -> Item:
        item = self.preprocess(key, item) if self.preprocess else item
        for name, samples in item.items():
            if name.startswith(REFERENCE_PREFIX) and len(samples) == 1:
                item[name] = np.zeros_like(item["speech"])
        return item


class SpeakerCountBatches(AbsIterFactory):
    """Batches ESPnet's chunks by the number of speakers who are active in each.

    ESPnet stacks chunks whatever their speaker counts, and keeps a speaker who is silent in a
    chunk, for whom SI-SNR is undefined and the count is wrong.

    Arguments
    ---------
    chunks : ChunkIterFactory
        Makes one pass over the mixtures. Its batch size becomes that of this class.
    steps_per_epoch : int, optional
        The number of batches in an epoch. The default is one pass.
    """

    def __init__(self, chunks: ChunkIterFactory, steps_per_epoch: int | None) -> None:
        self.chunks, self.steps_per_epoch = chunks, steps_per_epoch
        self.batch_size, chunks.batch_size = chunks.batch_size, 1

    def build_iter(self, epoch: int, shuffle: bool | None = None) -> Iterator[Any]:
        if self.steps_per_epoch is None:
            return self._iter_pass(epoch, shuffle)
        passes = (self._iter_pass(seed, shuffle) for seed in count(epoch * MAX_PASSES))
        return islice((batch for batches in passes for batch in batches), self.steps_per_epoch)

    def _iter_pass(self, seed: int, shuffle: bool | None) -> Iterator[Any]:
        groups: dict[int, list[tuple[str, Item]]] = defaultdict(list)
        for (key,), batch in self.chunks.build_iter(seed, shuffle):
            item = {name: batch[name][0].numpy() for name in batch if not name.endswith("_lengths")}
            if speaker_count := _remove_silent_speakers(item):
                group = groups[speaker_count]
                group.append((key, item))
                if len(group) == self.batch_size:
                    yield self.chunks.collate_fn(group)
                    group.clear()
        if not groups:
            raise InputError(
                f"no mixture has speech and is longer than chunk_length={self.chunks.chunk_lengths}"
                " samples: lower it, or set chunk_discard_short_samples to false"
            )
        yield from (self.chunks.collate_fn(group) for group in groups.values() if group)


def _remove_silent_speakers(item: Item) -> int:
    """Keep the active speakers' columns and as many references, and return their number.

    The losses are permutation invariant, so the references need not follow the columns' order.
    """
    activity = item[ACTIVITY_KEY] = item[ACTIVITY_KEY][:, item[ACTIVITY_KEY].any(0)]
    references = [item.pop(name) for name in list(item) if name.startswith(REFERENCE_PREFIX)]
    references.sort(key=lambda samples: -float(np.square(samples).sum()))
    for number, samples in enumerate(references[: activity.shape[1]], 1):
        item[f"{REFERENCE_PREFIX}{number}"] = samples
    return int(activity.shape[1])
