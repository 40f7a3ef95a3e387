"""The interface of a network that runs in torch or in ONNX Runtime, and its batching."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import Samples

MAX_LENGTH_RATIO = 1.3  # of the longest to the shortest item of a padded batch
LENGTHS_PER_OCTAVE = 4


class Network(ABC):
    """A front end and the network behind it."""

    info: ModelInfo
    min_samples: int  # shorter audio is extended with zeros
    normalizes_level = False  # such a model gets its audio without leading and trailing silence
    ignores_padding = False
    is_on_accelerator = False
    batch_seconds = 32

    @abstractmethod
    def run_batch(self, waveforms: Samples, sample_counts: Sequence[int]) -> Samples:
        """Return the output for ``[batch, samples]``, whose rows have ``sample_counts`` samples."""

    def run_items(self, items: Sequence[Samples]) -> list[Samples]:
        """Return each item's output, which is the same in any batch."""
        counts = [max(len(item), self.min_samples) for item in items]
        outputs: dict[int, Samples] = {}
        padded_counts = list(map(self._pad_length, counts))
        for batch in self._iter_batches(padded_counts):
            waveforms = np.zeros((len(batch), padded_counts[batch[-1]]), np.float32)
            for row, index in enumerate(batch):
                waveforms[row, : len(items[index])] = items[index]
            rows = self.run_batch(waveforms, [counts[index] for index in batch])
            outputs.update(zip(batch, rows, strict=True))
        return [outputs[index] for index in range(len(items))]

    def _pad_length(self, sample_count: int) -> int:
        """cuDNN plans its kernels anew for each shape, so a GPU gets few distinct lengths."""
        if not (self.is_on_accelerator and self.ignores_padding):
            return sample_count
        step = max(1, 2 ** (sample_count.bit_length() - 1) // LENGTHS_PER_OCTAVE)
        return sample_count + -sample_count % step

    def _iter_batches(self, counts: Sequence[int]) -> Iterator[list[int]]:
        """Group the indices of items of similar length, in ascending order of length."""
        max_ratio = MAX_LENGTH_RATIO if self.ignores_padding else 1
        max_samples = self.batch_seconds * self.info.sample_rate
        batch: list[int] = []
        for index in sorted(range(len(counts)), key=counts.__getitem__):
            is_full = (len(batch) + 1) * counts[index] > max_samples
            if batch and (is_full or counts[index] > max_ratio * counts[batch[0]]):
                yield batch
                batch = []
            batch.append(index)
        if batch:
            yield batch


class StreamingNetwork(Network):
    """A network that can also compute a stream in steps of ``step_samples``."""

    step_samples: int

    def run_batch(self, waveforms: Samples, sample_counts: Sequence[int]) -> Samples:
        return self.run_steps(waveforms, self.create_state(len(waveforms)))[0]

    @abstractmethod
    def create_state(self, batch_size: int = 1) -> Samples:
        """Return the state at the start of a stream."""

    @abstractmethod
    def run_steps(self, waveforms: Samples, state: Samples) -> tuple[Samples, Samples]:
        """Return the log-probabilities for a multiple of ``step_samples``, and the next state."""
