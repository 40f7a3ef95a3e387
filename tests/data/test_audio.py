import os

import numpy as np
import pytest
import soxr
import torch
from helpers import CHIRP, CLIP, NOISE, write_audio

from sb_espnet_ext.data.audio import convert_to_samples, read_audio, read_blocks
from sb_espnet_ext.data.audio_validation import validate_audio
from sb_espnet_ext.errors import InputError


def create_tone(sample_rate):
    return 0.3 * np.sin(2 * np.pi * 440 * np.arange(sample_rate // 2) / sample_rate)


@pytest.mark.parametrize("channel_gains", [[1], [0.5, 1.5]], ids=["mono", "stereo"])
@pytest.mark.parametrize(
    ("name", "subtype", "rate"),
    [
        ("a.wav", "PCM_U8", 8000),
        ("a.WAV", "PCM_16", 16000),
        ("a.wav", "PCM_24", 44100),
        ("a.wav", "PCM_32", 48000),
        ("ü $1.wav", "FLOAT", 22050),
        ("a.flac", "PCM_16", 44100),
        ("a.ogg", "VORBIS", 48000),
        ("a.mp3", "MPEG_LAYER_III", 44100),
    ],
)
def test_every_format_gives_the_same_samples(tmp_path, name, subtype, rate, channel_gains):
    channels = np.outer(create_tone(rate), channel_gains)
    path = write_audio(tmp_path / name, channels, rate, subtype=subtype)
    samples = read_audio(path, 16000)
    assert (samples.dtype, samples.shape) == (np.float32, (8000,))
    np.testing.assert_allclose(samples[400:-400], create_tone(16000)[400:-400], atol=0.02)
    assert len(read_audio(path, 16000, start=0.1, seconds=0.2)) == 3200


def test_invalid_audio_is_refused_by_name_and_cause(tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    write_audio(tmp_path / "empty.wav", np.zeros(0))
    write_audio(tmp_path / "nan.wav", np.array([0, np.nan]), subtype="FLOAT")
    causes = {"text": "cannot be read", "empty": "no audio", "nan": "NaN", "absent": "no such file"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=rf"{name}\.wav.*{cause}"):
            read_audio(tmp_path / f"{name}.wav", 16000)


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "ogg", "mp3"])
def test_a_truncated_file_is_refused(tmp_path, suffix):
    path = write_audio(tmp_path / f"a.{suffix}", NOISE, 16000)
    assert validate_audio([path]).formats == "1 files at 16000 Hz mono"
    os.truncate(path, path.stat().st_size * 2 // 3)
    for read_file in (lambda: validate_audio([path]), lambda: read_audio(path, 8000)):
        with pytest.raises(InputError, match=rf"a\.{suffix}: .*(is truncated|lost sync)"):
            read_file()


def test_a_wav_file_that_was_written_to_a_pipe_is_complete(tmp_path):
    content = bytearray(write_audio(tmp_path / "a.wav", NOISE).read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    (tmp_path / "a.wav").write_bytes(content)
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 8000), NOISE, atol=1e-4)


@pytest.fixture(scope="module")
def speech_44100():
    return np.tile(soxr.resample(read_audio(CLIP, 16000), 16000, 44100), 40)


def test_resampled_blocks_equal_the_entire_file(speech_44100, tmp_path):
    stereo = np.outer(speech_44100, [1.5, 0.5])
    path = write_audio(tmp_path / "a.wav", stereo, 44100, subtype="FLOAT")
    blocks = list(read_blocks(path, 16000))
    np.testing.assert_allclose(np.concatenate(blocks), read_audio(path, 16000), atol=1e-5)


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "flac"])
def test_blocks_and_segments_of_a_compressed_file_equal_the_entire_file(
    speech_44100, tmp_path, suffix
):
    path = write_audio(tmp_path / f"a.{suffix}", speech_44100, 44100)
    expected = read_audio(path, 44100)
    np.testing.assert_allclose(np.concatenate(list(read_blocks(path))), expected, atol=1e-4)
    for start in range(1, 12):
        segment = read_audio(path, 44100, start, 1)
        np.testing.assert_allclose(segment, expected[start * 44100 :][:44100], atol=1e-4)


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, 1), (-1, 2)])
@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.float32, np.float64])
def test_every_layout_of_an_array_is_the_same_audio(shape, dtype):
    scale = -np.iinfo(dtype).min if np.issubdtype(dtype, np.integer) else 1
    array = (CHIRP.astype(float) * scale).astype(dtype)
    array = np.stack([array, array], shape.index(2)) if 2 in shape else array.reshape(shape)
    np.testing.assert_allclose(convert_to_samples(array), CHIRP, atol=4e-5)
    np.testing.assert_allclose(convert_to_samples(torch.from_numpy(array)), CHIRP, atol=4e-5)
