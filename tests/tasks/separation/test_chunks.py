import numpy as np
import pytest
from espnet2.iterators.chunk_iter_factory import ChunkIterFactory
from espnet2.train.collate_fn import CommonCollateFn

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.separation.chunks import ReferencePadding, SpeakerCountBatches


def create_item(key, length, *turns):
    """Each speaker's signal is constant in one turn. An absent speaker has a placeholder."""
    activity = np.zeros((length, len(turns)), np.float32)
    for speaker, (start, end) in enumerate(turns):
        activity[start:end, speaker] = 1
    sources = list(activity.T * np.arange(1, len(turns) + 1, dtype=np.float32)[:, None])
    item = {"speech": sum(sources), "text": activity}
    for index in range(3):
        item[f"speech_ref{index + 1}"] = sources[index] if index < len(turns) else np.zeros(1)
    return key, ReferencePadding(None)(key, item)


def create_batches(items, steps_per_epoch=None, discards_short=False):
    dataset = {key: (key, item) for key, item in items}
    chunks = ChunkIterFactory(
        dataset,
        batch_size=2,
        batches=[[key] for key in dataset],
        chunk_length=10,
        chunk_shift_ratio=1.0,
        shuffle=True,
        collate_fn=CommonCollateFn(),
        discard_short_samples=discards_short,
    )
    return SpeakerCountBatches(chunks, steps_per_epoch)


ITEMS = [
    create_item("staggered", 50, (0, 20), (10, 30), (0, 40)),  # 2, 3, 2, 1 and 0 speakers
    create_item("single", 20, (0, 20)),
    create_item("short", 7, (0, 7), (2, 5)),
]


def test_a_batch_has_the_speakers_who_are_active_in_each_of_its_chunks():
    speaker_counts = []
    for keys, batch in create_batches(ITEMS).build_iter(1):
        count = batch["text"].shape[2]
        references = [batch[f"speech_ref{number + 1}"] for number in range(count)]
        assert batch["text"].any(1).all()
        assert all(reference.any(1).all() for reference in references)
        assert sum(references).equal(batch["speech"])
        assert batch["speech_lengths"].tolist() == [7 if key == "short" else 10 for key in keys]
        speaker_counts += [count] * len(keys)
    assert sorted(speaker_counts) == [1, 1, 1, 2, 2, 2, 3]


@pytest.mark.parametrize("steps", [2, 13])
def test_an_epoch_has_the_steps_that_the_schedule_expects(steps):
    batches = create_batches(ITEMS, steps)
    first, repeated = ([keys for keys, _ in batches.build_iter(1)] for _ in range(2))
    assert len(first) == steps
    assert first == repeated


def test_a_corpus_without_a_chunk_is_refused():
    with pytest.raises(InputError, match=r"longer than chunk_length=\[10\]"):
        list(create_batches(ITEMS[2:], 5, discards_short=True).build_iter(1))
