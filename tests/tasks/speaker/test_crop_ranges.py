import pickle
from pathlib import Path

import pytest
from speechbrain.dataio.dataset import DynamicItemDataset

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.data.utterance_table import UtteranceTable
from sb_espnet_ext.speechbrain.datasets import LazyDataset
from sb_espnet_ext.tasks.speaker.crop_ranges import CropRanges

UTTERANCES = [
    Utterance("a", Path("ü/a.wav"), 0.5, "train", speaker="x", channel=1),
    Utterance("b", Path("b.ark"), 3.2, "train", start=1, speaker="y", byte_offset=2),
]


def test_a_table_returns_its_utterances():
    table = pickle.loads(pickle.dumps(UtteranceTable(UTTERANCES)))
    assert list(table) == UTTERANCES
    assert table[-1] == UTTERANCES[1]


def test_indexing_and_iteration_give_the_same_ranges():
    ranges = CropRanges(UTTERANCES, 1.0)
    assert [ranges[index] for index in range(len(ranges))] == list(ranges)
    assert [segment.id for segment in ranges] == ["a:0", "b:0", "b:1", "b:2"]
    assert ranges[3].start + ranges[3].seconds == pytest.approx(4.2)


def test_a_lazy_dataset_equals_the_toolkits():
    seconds = {"a": 2, "b": 1}
    items = [{"id": key, "seconds": value} for key, value in seconds.items()]
    lazy = LazyDataset(lambda index: dict(items[index]), len(items))
    stock = DynamicItemDataset({key: {"seconds": value} for key, value in seconds.items()})
    for dataset in (lazy, stock):
        dataset.add_dynamic_item(str, "seconds", "text")
        dataset.set_output_keys(["id", "text"])
    assert list(lazy) == list(stock)
    assert list(lazy.filtered_sorted(sort_key="seconds")) == list(stock)[::-1]
