"""Silence, gain and audio without speech, through ``load``."""

import shutil

import numpy as np
import pytest
from helpers import CLIP, STORED, run_cli, substitute_once, write_audio
from scipy.signal import lfilter

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.data.speech_activity import find_sound, measure_speech_seconds, strip_zeros
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import NoSpeechError

RATE = 16000
SPEECH = np.concatenate([read_audio(path, RATE) for path in sorted(CORPUS.glob("*/f1_*_0.ogg"))])
HISS = np.random.default_rng(0).normal(0, 0.01, 3 * RATE)
TIME = np.arange(len(HISS)) / RATE
NON_SPEECH = {
    "zeros": np.zeros(RATE),
    "one sample": np.ones(1),
    "offset": np.full(RATE, 0.1),
    "hiss": HISS,
    "hiss between zeros": np.pad(HISS, RATE),
    "dither": np.round(HISS * 50) / 2**15,
    "rumble": lfilter([1], [1, -0.99], HISS),
    "hum": HISS / 10 + sum(np.sin(2 * np.pi * hertz * TIME) for hertz in (50, 100, 150)) / 10,
    "tone": np.sin(2 * np.pi * 440 * TIME) / 2,
}


def enable_level_normalization(name, directory):
    """Return a copy of a stored model with the front end of the shipped recipes."""
    shutil.copytree(STORED / name, directory / name)
    [path] = (directory / name).glob("*.yaml")
    option = "subtract_mean: true\n  normalize_level: true"
    path.write_text(substitute_once("subtract_mean: true", option, path.read_text()))
    return directory / name


def create_variants(samples):
    padded = [np.pad(samples, sizes) for sizes in [(0, 6400), (32_001, 777), (45 * RATE, 80_000)]]
    return [samples / 100, samples * 3, *padded]


@pytest.mark.parametrize("toolkit", ["speechbrain", "espnet"])
def test_gain_and_added_zeros_change_no_transcript(toolkit, tmp_path):
    model = load(enable_level_normalization(f"asr_{toolkit}", tmp_path))
    expected = model.transcribe(SPEECH, RATE)
    assert expected
    assert set(model.transcribe(create_variants(SPEECH), RATE)) == {expected}


@pytest.mark.parametrize("name", ["speechbrain", "espnet", "export"])
def test_gain_and_added_silence_change_no_embedding(name, tmp_path):
    path = enable_level_normalization(f"speaker_{name.replace('export', 'speechbrain')}", tmp_path)
    if name == "export":
        export(path, tmp_path / "model.onnx")
        path = tmp_path / "model.onnx"
    model = load(path)
    expected = model.embed(SPEECH, RATE)
    with_room_noise = np.concatenate([HISS / 300, SPEECH, HISS / 300])
    for embedding in model.embed([*create_variants(SPEECH), with_room_noise], RATE):
        np.testing.assert_allclose(embedding, expected, atol=1e-3 * abs(expected).max())


@pytest.mark.parametrize("name", NON_SPEECH)
def test_audio_without_speech_has_no_text_embedding_or_speakers(name):
    audio = NON_SPEECH[name]
    assert load(STORED / "graph_asr_espnet").transcribe(audio, RATE) == ""
    assert load(STORED / "separation").separate(audio, RATE).turns == []
    with pytest.raises(NoSpeechError, match="recording 0: contains no speech"):
        load(STORED / "speaker_speechbrain").verify(SPEECH, audio, RATE)


def test_clatter_with_one_voiced_sound_has_no_text_and_long_speech_has():
    rng, model = np.random.default_rng(0), load(STORED / "asr_speechbrain")
    clatter = rng.normal(0, 0.05, 20 * RATE) * np.repeat(rng.choice([0.02, 1], 100), RATE // 5)
    word = read_audio(CLIP, RATE)
    audio = np.concatenate([clatter, word]).astype(np.float32)
    assert measure_speech_seconds(audio, RATE) > 5
    assert model.transcribe(audio, RATE) == ""
    assert model.transcribe(np.resize(SPEECH, 30 * RATE), RATE) != ""


@pytest.mark.parametrize("padding", [0, RATE])
def test_a_tenth_of_a_second_of_speech_is_refused_by_name(padding, tmp_path, capsys):
    word = read_audio(CLIP, RATE)
    syllable = word[np.abs(word).argmax() - 800 :][:1600]
    path = write_audio(tmp_path / "short.wav", np.pad(syllable, padding), RATE)
    assert run_cli("verify", STORED / "speaker_speechbrain", CLIP, path, CLIP, "--json") == 1
    output, error = capsys.readouterr()
    assert "short.wav" in error
    assert "too short" in error
    assert len(output.splitlines()) == 1


def test_a_silent_chunk_of_a_long_recording_does_not_enter_its_embedding():
    model = load(STORED / "speaker_speechbrain")
    speech = np.resize(SPEECH, 18 * RATE)
    short, long = (model.embed(np.pad(speech, (0, n * RATE)), RATE) for n in (20, 200))
    np.testing.assert_allclose(long, short, atol=1e-5)


def test_every_word_of_the_demo_corpus_is_speech():
    for path in sorted(CORPUS.glob("*/*_0.ogg")):
        word = read_audio(path, RATE)
        assert measure_speech_seconds(word[find_sound(word, RATE)], RATE) > 0.11, path


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_speech_in_noise_is_found_and_not_cropped(rate):
    word = read_audio(CLIP, rate)
    audio = np.random.default_rng(0).normal(0, word.std() / 100, 8 * rate).astype(np.float32)
    audio[3 * rate :][: len(word)] += word
    sound = find_sound(audio, rate)
    first, last = np.flatnonzero(abs(word) > abs(word).max() / 30)[[0, -1]] + 3 * rate
    assert first - rate / 2 < sound.start < first < last < sound.stop < last + rate / 2
    assert 0.2 < measure_speech_seconds(audio[sound], rate) < 1


@pytest.mark.parametrize("block_count", [1, 3, 17, 40])
def test_stripping_zeros_keeps_those_inside(block_count):
    samples = np.zeros(40, np.float32)
    samples[[7, 8, 30]] = 1
    stripped = np.concatenate(list(strip_zeros(np.array_split(samples, block_count))))
    np.testing.assert_array_equal(stripped, samples[7:31])


def test_gain_changes_no_separation():
    model, speech = load(STORED / "separation"), SPEECH[: 2 * RATE]
    loud, quiet = model.separate([speech, speech / 1000], RATE)
    assert loud.turns == quiet.turns != []
    np.testing.assert_allclose(quiet.sources * 1000, loud.sources, atol=1e-3)
