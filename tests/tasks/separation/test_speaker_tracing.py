"""Speaker indices in a long recording, with a tone separator that shuffles its outputs."""

import numpy as np
import pytest

from sb_espnet_ext.tasks.separation.speaker_tracing import SeparatedChunk, SpeakerTracer

FRAME_SIZE = 80
TONES = np.sin(2 * np.pi * np.outer([5, 11, 17], np.arange(FRAME_SIZE)) / FRAME_SIZE, dtype="f")


@pytest.mark.parametrize("seed", range(5))
def test_a_speaker_keeps_its_index_after_a_long_silence(seed):
    rng = np.random.default_rng(seed)

    def separate_tones(samples, min_speakers):
        levels = TONES @ samples.reshape(-1, FRAME_SIZE).T / (FRAME_SIZE / 2)
        rows = rng.permutation(np.flatnonzero(levels.max(1) > 0.1))
        assert len(rows) >= min_speakers
        sources = levels[rows, :, None] * TONES[rows, None]
        return SeparatedChunk(sources.reshape(len(rows), -1), levels[rows] > 0.1)

    tracer = SpeakerTracer(separate_tones, FRAME_SIZE)
    for speakers in ([], [0], [1], [1], [], [1, 2], [2], [0, 2], [0, 1, 2]):
        expected = np.zeros((3, 300, FRAME_SIZE), np.float32)
        for row in speakers:
            expected[row, 60 * row : 60 * row + 150] = TONES[row]
        sources, activity = tracer.separate_chunk(expected.sum(0).flatten())
        assert len(sources) > max(speakers, default=-1)
        np.testing.assert_allclose(sources, expected.reshape(3, -1)[: len(sources)], atol=1e-5)
        np.testing.assert_array_equal(activity, expected.any(2)[: len(sources)])
