"""The code that only a GPU selects, run on the CPU against the default path."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLIP, STORED

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.torch_network import CPU, TorchNetwork
from sb_espnet_ext.runtime.torch_stream import TorchStreamingNetwork
from sb_espnet_ext.tasks.kws.streams.inference import ScoreStream
from sb_espnet_ext.tasks.loading import read_model_info, read_modules


def read_stored_modules(name):
    spec, info = read_model_info(STORED / name)
    return info, read_modules(spec, STORED / name, info)


def test_the_torch_stream_equals_the_graphs_stream_with_a_bounded_state():
    audio = np.random.default_rng(0).normal(0, 0.1, 150_000).astype(np.float32)
    expected = ScoreStream(load(STORED / "spotting").network).feed_samples(audio)
    stream = ScoreStream(TorchStreamingNetwork(*read_stored_modules("spotting"), CPU))
    actual = np.concatenate([stream.feed_samples(chunk) for chunk in np.array_split(audio, 17)])
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert stream.state.size < 80_000


def test_rounded_lengths_and_background_decoding_change_no_result(monkeypatch):
    model, speech = load(STORED / "speaker_speechbrain"), np.tile(read_audio(CLIP, 16000), 3)
    recordings = [speech[:length] for length in range(9000, 16000, 500)]
    expected = model.embed(recordings, 16000)

    model.network = TorchNetwork(*read_stored_modules("speaker_speechbrain"))
    model.network.is_on_accelerator, model.network.batch_seconds = True, 1
    lengths, threads = set(), set()
    model.network.front_end.register_forward_hook(lambda _, x, y: lengths.add(x[0].shape[1]))

    def iter_recordings():
        for recording in [*recordings, Path("absent.wav")]:
            threads.add(threading.current_thread())
            yield recording

    *actual, error = model.each(iter_recordings(), 16000)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert isinstance(error, InputError)
    assert lengths == {10240, 12288, 14336, 16384}
    assert threading.main_thread() not in threads


def test_int8_is_refused_on_an_accelerator():
    with pytest.raises(InputError, match="precision='int8' is unsupported"):
        TorchNetwork(*read_stored_modules("kws_speechbrain"), torch.device("cuda"), "int8")
