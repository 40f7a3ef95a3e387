"""Reading audio for training, reproducibly and from memory."""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.audio_blocks import INT16_SCALE
from sb_espnet_ext.data.utterance import Utterance


def read_waveform(utterance: Utterance, sample_rate: int) -> Tensor:
    return torch.from_numpy(utterance.read_samples(sample_rate))


class AudioCache:
    """Keeps decoded utterances in memory, up to ``gigabytes``, and reads the others on demand.

    16-bit audio is kept as int16, which loses nothing. Forked workers share the memory.
    """

    def __init__(self, utterances: Iterable[Utterance], sample_rate: int, gigabytes: float) -> None:
        self.sample_rate = sample_rate
        self.arrays: dict[str, np.ndarray] = {}
        free_bytes = gigabytes * 1e9
        for utterance in utterances:
            if free_bytes <= 0:
                break
            samples = utterance.read_samples(sample_rate)
            integers = (samples * INT16_SCALE).clip(-(2**15), 2**15 - 1).astype(np.int16)
            is_lossless = np.array_equal(integers / INT16_SCALE, samples)
            self.arrays[utterance.id] = integers if is_lossless else samples
            free_bytes -= self.arrays[utterance.id].nbytes

    def read_samples(self, utterance: Utterance) -> Samples:
        """Return the utterance's samples. The caller must not modify them."""
        array = self.arrays.get(utterance.id)
        if array is None:
            return utterance.read_samples(self.sample_rate)
        return array / INT16_SCALE if array.dtype == np.int16 else array


class LazyDataset(DynamicItemDataset):
    """Calls ``create_item(index)`` for an item's static keys, instead of storing them."""

    def __init__(self, create_item: Callable[[int], dict[str, Any]], item_count: int) -> None:
        super().__init__({0: dict.fromkeys(create_item(0).keys() - {"id"})})
        self.data, self.data_ids = _LazyItems(create_item), range(item_count)


class _LazyItems:
    def __init__(self, create_item: Callable[[int], dict[str, Any]]) -> None:
        self._create_item = create_item

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._create_item(index)


class SeededDataset(Dataset[Any]):
    """Seeds the random generators for each batch of ``dataset``, from ``seed`` and its first index.

    A persistent worker is otherwise seeded once, so a resumed run would draw other numbers than
    an uninterrupted one. ``seed`` is a tensor in shared memory, which the Brain sets each epoch.
    """

    def __init__(self, dataset: Any, seed: Tensor) -> None:
        self.dataset, self.seed = dataset, seed

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        seed, state = hash((int(self.seed), indices[0])) % 2**32, random.getstate()
        random.seed(seed)
        if get_worker_info():  # the main process is seeded at the start of each epoch
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
        items = [self.dataset[index] for index in indices]
        random.setstate(state)  # so that the number of workers changes no other draw
        return items
