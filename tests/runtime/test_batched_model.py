"""Batching and chunking, on the stored model directories of both toolkits."""

import shutil
import tracemalloc

import numpy as np
import pytest
import soxr
from helpers import CHIRP, CLIP, STORED, write_audio

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.audio_input import split_at_pauses

TOOLKITS = ("speechbrain", "espnet")
MODEL_NAMES = [f"{task}_{toolkit}" for task in ("kws", "asr", "speaker") for toolkit in TOOLKITS]


@pytest.fixture(scope="module", params=MODEL_NAMES)
def model(request, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("да $1")
    shutil.copytree(STORED / request.param, output_directory / "model")
    model = load(output_directory)
    model.min_speech_seconds = 0  # a speaker model would refuse the shortest items
    return model


@pytest.fixture(scope="module")
def long_recordings(tmp_path_factory):
    """Files of 6 and of 18 minutes."""
    directory = tmp_path_factory.mktemp("long")
    speech = np.resize(read_audio(CLIP, 16000), 18 * 60 * 16000)
    return [write_audio(directory / f"{n}.wav", speech[: n * 60 * 16000], 16000) for n in (6, 18)]


def convert_to_numbers(result):
    if isinstance(result, str):
        return list(map(ord, result))
    return result if isinstance(result, np.ndarray) else list(result.scores.values())


def test_the_output_is_that_of_the_toolkits_own_inference(model):
    name, [output] = f"{model.info.task}_{model.info.toolkit}", model.network.run_items([CHIRP])
    if name == "kws_espnet":
        output = np.exp(output)
    expected = np.load(STORED / f"{name}.npy")
    np.testing.assert_allclose(output.flatten(), expected.flatten(), atol=1e-3)


def test_a_recordings_result_is_the_same_in_any_batch_and_on_repetition(model):
    rate = model.sample_rate
    speech = np.tile(read_audio(CLIP, rate), 30)
    items = [speech[:count] for count in (rate, 10 * rate, 1, rate + 500, 9 * rate, rate, 333)]
    for item, result in zip(items, model.compute_results(items, rate), strict=True):
        expected = convert_to_numbers(model.compute_results(item, rate))
        repeated = convert_to_numbers(model.compute_results(item, rate))
        np.testing.assert_allclose(convert_to_numbers(result), expected, atol=1e-4)
        np.testing.assert_array_equal(repeated, expected)
    assert model.compute_results([], rate) == []


def test_memory_does_not_grow_with_the_recording(model, long_recordings, monkeypatch):
    peak_bytes, batch_sizes, run_batch = [], [], model.network.run_batch

    def record_and_run(waveforms, sample_counts):
        batch_sizes.append(waveforms.size)
        return run_batch(waveforms, sample_counts)

    monkeypatch.setattr(model.network, "run_batch", record_and_run)
    for path in long_recordings:
        tracemalloc.start()
        model.compute_results(path, None)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[1] < 1.3 * peak_bytes[0]
    assert max(batch_sizes) <= 60 * model.sample_rate
    assert sum(batch_sizes) >= 24 * 60 * model.sample_rate


def test_long_audio_is_split_in_its_pauses_without_loss():
    audio = np.random.default_rng(0).normal(0, 0.1, 100_000).astype(np.float32)
    audio.reshape(-1, 2000)[:, :300] = 0
    chunks = list(split_at_pauses(np.array_split(audio, 37), 1000, 10))
    assert all(1000 <= len(chunk) <= 10_000 for chunk in chunks)
    assert not any(chunk[-20:].any() for chunk in chunks[:-1])
    np.testing.assert_array_equal(np.concatenate(chunks), audio)


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros((5, 800)), 8000, r"shape \[samples\].*found \[5, 800\]"),
        (np.zeros((2, 800)), 8000, "transpose channels-first stereo"),
        (np.zeros(800), None, "needs its sample_rate"),
        (np.zeros(800), 16, "sample rate from 1000"),
        (np.zeros(0), 8000, "contains no audio"),
        (np.zeros(800, np.int64), 8000, "found int64"),
        (np.full(800, 9000.0), 8000, "about -1 to 1, found a sample of 9000"),
        (np.full(800, np.nan), 8000, "finite"),
        ([0.0, 0.1], 8000, r"found \[\]"),
        ("absent.wav", None, r"absent\.wav.*no such file"),
    ],
)
def test_invalid_audio_is_refused_by_cause(audio, rate, message):
    with pytest.raises(InputError, match=message):
        load(STORED / "graph_kws_speechbrain").classify(audio, rate)


def test_a_file_and_its_array_agree_at_another_sample_rate(tmp_path):
    audio = soxr.resample(np.tile(read_audio(CLIP, 16000), 40), 16000, 44100)
    path = write_audio(tmp_path / "a.wav", np.outer(audio, [1.5, 0.5]), 44100, subtype="FLOAT")
    model = load(STORED / "speaker_speechbrain")
    np.testing.assert_allclose(model.embed(path), model.embed(audio, 44100), atol=1e-3)
