"""Each format is read to its end, or refused with the cause."""

import io
import os
import threading
from contextlib import suppress

import av
import numpy as np
import pytest
import soundfile
from audio_files import (
    ENCODINGS,
    RATE,
    assert_same_audio,
    create_sweep,
    encode_audio,
    encode_with_libsndfile,
)

from sb_espnet_ext.data import audio_ffmpeg, audio_sources
from sb_espnet_ext.data.audio import is_plain_file, read_audio, read_blocks, read_header
from sb_espnet_ext.data.audio_live import iter_live_blocks
from sb_espnet_ext.data.audio_search import list_directory
from sb_espnet_ext.data.audio_sources import ArchiveEntry
from sb_espnet_ext.data.audio_validation import read_durations, validate_audio
from sb_espnet_ext.errors import InputError

SWEEP = create_sweep(2)
NOISY_SWEEP = create_sweep(6) + np.random.default_rng(0).normal(0, 0.03, 6 * RATE)
WAV = encode_with_libsndfile(SWEEP)


def write_bytes(path, content):
    path.write_bytes(content)
    return path


def write_in_thread(file, content):
    def write_content():
        with suppress(BrokenPipeError), open(file, "wb") as pipe:
            pipe.write(content)

    threading.Thread(target=write_content, daemon=True).start()


def read_live(content, raw_rate=RATE):
    read_end, write_end = os.pipe()
    write_in_thread(write_end, content)
    with open(read_end, "rb") as pipe:
        return np.concatenate(list(iter_live_blocks(pipe, raw_rate, RATE)))


def check_file(path, expected):
    samples = read_audio(path, RATE)
    assert_same_audio(samples, expected)
    np.testing.assert_allclose(np.concatenate(list(read_blocks(path, RATE))), samples, atol=1e-5)
    header = read_header(path)
    assert header.frame_count == len(read_audio(path, header.sample_rate))
    assert read_durations([path]) == {path: header.frame_count / header.sample_rate}
    return samples


@pytest.mark.parametrize("name", ENCODINGS)
def test_a_format_is_read_from_a_directory_from_memory_and_live(tmp_path, name):
    path = encode_audio(tmp_path / name, SWEEP)
    samples = check_file(path, SWEEP)
    assert list_directory(tmp_path).audio_paths == [path]
    assert validate_audio([path]).formats.startswith("1 files")
    np.testing.assert_array_equal(read_audio(path.read_bytes(), RATE), samples)
    assert_same_audio(read_live(path.read_bytes()), SWEEP)


@pytest.mark.parametrize(
    ("audio_format", "subtype"),
    [("WAV", "GSM610"), ("WAV", "ULAW"), ("WAV", "IMA_ADPCM"), ("NIST", "PCM_16"), ("AU", "ULAW")],
)
def test_a_telephone_format_is_read(tmp_path, audio_format, subtype):
    content = encode_with_libsndfile(create_sweep(2, 8000), 8000, audio_format, subtype)
    check_file(write_bytes(tmp_path / "a.wav", content), SWEEP)


@pytest.mark.parametrize("length", [len(SWEEP), 3 * 4096 + 100])
def test_alac_in_caf_keeps_its_last_packet(length):
    content = encode_with_libsndfile(SWEEP[:length], RATE, "CAF", "ALAC_16")
    np.testing.assert_allclose(read_audio(content, RATE), SWEEP[:length], atol=1e-4)


def test_a_variable_rate_mp3_without_its_xing_frame_is_complete(tmp_path):
    samples = np.concatenate([NOISY_SWEEP[:RATE], SWEEP])
    content = encode_with_libsndfile(samples, audio_format="MP3")
    with av.open(io.BytesIO(content), "r") as container:
        first_offset = next(container.demux()).pos
    assert first_offset > 0
    check_file(write_bytes(tmp_path / "a.mp3", content[first_offset:]), samples)


@pytest.mark.parametrize("size", [0, 1000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_wav_file_whose_size_was_never_updated_is_complete(tmp_path, size):
    content = bytearray(WAV)
    content[4:8] = content[40:44] = size.to_bytes(4, "little")
    samples = check_file(write_bytes(tmp_path / "a.wav", content), SWEEP)
    np.testing.assert_array_equal(samples, read_audio(WAV, RATE))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.opus", "a.mp3", "no_xing.mp3"])
@pytest.mark.parametrize("tag", [b"TAG" + bytes(125), b"LIST\x00\x20\0\0" + bytes(2**13)])
def test_a_trailing_tag_is_not_audio(tmp_path, name, tag):
    path = encode_audio(tmp_path / name, SWEEP)
    expected = read_audio(path, RATE)
    tag = tag if name == "a.wav" else tag.replace(b"LIST", b"APETAGEX")
    samples = read_audio(path.read_bytes() + tag, RATE)
    np.testing.assert_array_equal(samples[: len(expected)], expected)
    assert len(samples) < len(expected) + 576  # the padding of an MP3's last frame


def test_a_flac_file_of_unknown_length_is_complete(tmp_path):
    content = bytearray(encode_with_libsndfile(SWEEP, audio_format="FLAC"))
    content[22:26] = bytes(4)
    assert len(check_file(write_bytes(tmp_path / "a.flac", content), SWEEP)) == len(SWEEP)


@pytest.mark.parametrize("second_rate", [RATE, 24000])
@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.opus", "a.mp3", "no_tags.mp3", "a.aac"])
def test_concatenated_files_are_read_in_sequence(tmp_path, name, second_rate):
    first = encode_audio(tmp_path / name, SWEEP).read_bytes()
    second = encode_audio(tmp_path / name, create_sweep(1, second_rate), second_rate).read_bytes()
    path = write_bytes(tmp_path / name, first + second)
    samples, first_samples = read_audio(path, RATE), read_audio(first, RATE)
    np.testing.assert_array_equal(samples[: len(first_samples)], first_samples)
    assert_same_audio(samples[len(first_samples) :], create_sweep(1))
    np.testing.assert_array_equal(read_audio(path, RATE, 2.5, 0.25), samples[40000:44000])
    if name == "a.flac":
        with pytest.raises(InputError, match="several concatenated files"):
            validate_audio([path])
    else:
        assert read_header(path).frame_count == len(samples)


@pytest.mark.parametrize("fraction", [0.01, 0.5, 0.9])
@pytest.mark.parametrize(
    "name",
    sorted(ENCODINGS.keys() - {"a.aac", "live.webm", "no_xing.mp3", "no_tags.mp3", "a.wma"}),
)
def test_a_truncated_file_with_a_length_is_refused(tmp_path, name, fraction):
    path = encode_audio(tmp_path / name, NOISY_SWEEP[: 3 * RATE])
    os.truncate(path, int(path.stat().st_size * fraction))
    for read_file in (lambda: validate_audio([path]), lambda: read_audio(path, RATE)):
        with pytest.raises(InputError, match=rf"{name}: .*(truncated|no audio)"):
            read_file()


@pytest.mark.parametrize("fill", ["zeros", "noise"])
@pytest.mark.parametrize("name", ["a.flac", "a.opus", "flac.oga", "a.mp3", "no_xing.mp3", "a.m4a"])
def test_a_file_with_an_overwritten_range_is_refused(tmp_path, name, fill):
    content = bytearray(encode_audio(tmp_path / name, NOISY_SWEEP).read_bytes())
    start, size = len(content) // 2, 3000
    content[start : start + size] = (
        bytes(size) if fill == "zeros" else np.random.default_rng(0).bytes(size)
    )
    with pytest.raises(InputError, match=rf"{name}: .*(truncated|corrupt)"):
        read_audio(write_bytes(tmp_path / name, content), RATE)


def test_a_pause_of_the_recorder_becomes_silence(tmp_path):
    with av.open(tmp_path / "a.mka", "w") as container:
        stream = container.add_stream("pcm_f32le", RATE, layout="mono")
        for start in (0, 3 * RATE):
            frame = av.AudioFrame.from_ndarray(SWEEP[None], "flt", "mono")
            frame.sample_rate, frame.pts = RATE, start
            container.mux(stream.encode(frame))
    expected = np.concatenate([SWEEP, np.zeros(RATE), SWEEP])
    np.testing.assert_array_equal(read_audio(tmp_path / "a.mka", RATE), expected)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_video_that_is_longer_than_its_audio_is_complete(tmp_path, name):
    with av.open(tmp_path / name, "w") as container:
        video = container.add_stream("mpeg4", 1, width=16, height=16)
        audio = container.add_stream("aac", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(SWEEP[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux([*audio.encode(frame), *audio.encode(None)])
        for _ in range(6):
            container.mux(video.encode(av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))))
        container.mux(video.encode(None))
    check_file(tmp_path / name, SWEEP)


@pytest.mark.parametrize(
    "name", ["a.m4a", "a.aac", "live.webm", "a.mka", "flac.oga", "a.mp3", "no_xing.mp3", "a.aiff"]
)
def test_a_segment_after_a_seek_equals_that_of_the_entire_file(tmp_path, name, monkeypatch):
    monkeypatch.setattr(audio_ffmpeg, "MIN_SEEK_SECONDS", 0)
    monkeypatch.setattr(audio_sources, "MIN_MEMOIZED_BYTES", 0)
    path = encode_audio(tmp_path / name, create_sweep(10))
    rate = read_header(path).sample_rate
    expected = read_audio(path, rate)
    for start in np.random.default_rng(0).integers(0, 9 * rate, 8):
        segment = read_audio(path, rate, start / rate, 0.5)
        np.testing.assert_allclose(segment, expected[start:][: rate // 2], atol=1e-4)


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
@pytest.mark.parametrize("gains", [[1, -1], [1.5, -0.5], [0, 1.5, -1.5]])
def test_channels_of_opposite_polarity_do_not_cancel(gains, subtype):
    content = encode_with_libsndfile(np.outer(SWEEP, gains), subtype=subtype)
    np.testing.assert_allclose(read_audio(content, RATE), SWEEP, atol=1e-4)
    np.testing.assert_allclose(read_audio(content, RATE, 1, 0.5), SWEEP[16000:24000], atol=1e-4)


def test_a_channel_is_selected():
    content = encode_with_libsndfile(np.stack([SWEEP, SWEEP[::-1]], 1))
    np.testing.assert_allclose(read_audio(content, RATE, channel=1), SWEEP[::-1], atol=1e-4)
    with pytest.raises(InputError, match="expected channel from 0 to 1, found 2"):
        read_audio(content, RATE, channel=2)


@pytest.mark.parametrize("audio_format", ["WAV", "CAF"])
def test_floats_at_the_scale_of_int16_are_scaled_in_quiet_blocks_too(tmp_path, audio_format):
    expected = np.concatenate([create_sweep(8) / 20000, SWEEP / 1000, SWEEP])
    content = encode_with_libsndfile(expected * 2**15, RATE, audio_format, "FLOAT")
    path = write_bytes(tmp_path / "a.wav", content)
    np.testing.assert_array_equal(read_audio(path, RATE), expected)
    np.testing.assert_array_equal(np.concatenate(list(read_blocks(path))), expected)
    np.testing.assert_array_equal(read_audio(path, RATE, 8, 1), expected[8 * RATE : 9 * RATE])
    assert not is_plain_file(path)
    with pytest.raises(InputError, match="expected samples of about -1 to 1"):
        read_audio(encode_with_libsndfile(SWEEP * 2**31, subtype="FLOAT"), RATE)


def test_a_file_object_is_read_from_its_start_and_keeps_its_position():
    file = io.BytesIO()
    soundfile.write(file, SWEEP, RATE, format="WAV")
    position = file.tell()
    np.testing.assert_allclose(read_audio(file, RATE), SWEEP, atol=1e-4)
    assert file.tell() == position > 0
    with pytest.raises(InputError, match=r"<StringIO>: expected .* open in mode 'rb'"):
        read_audio(io.StringIO("a.wav"), RATE)


@pytest.mark.parametrize("name", ["a.wav", "a.m4a"])
def test_a_named_pipe_is_read(tmp_path, name):
    path = encode_audio(tmp_path / name, SWEEP)
    os.mkfifo(tmp_path / "pipe")
    write_in_thread(tmp_path / "pipe", path.read_bytes())
    np.testing.assert_array_equal(read_audio(tmp_path / "pipe", RATE), read_audio(path, RATE))


def test_the_entries_of_an_archive_are_read(tmp_path):
    flac = encode_with_libsndfile(SWEEP[::-1], audio_format="FLAC")
    entries = [b"a ", WAV, b"b ", b"AUDIO\3" + len(flac).to_bytes(3, "little"), flac, b"c ", WAV]
    path = write_bytes(tmp_path / "wav.ark", b"".join(entries))
    first, second = ArchiveEntry(path, 2), ArchiveEntry(path, len(WAV) + 4)
    np.testing.assert_allclose(read_audio(first, RATE), SWEEP, atol=1e-4)
    np.testing.assert_allclose(read_audio(second, RATE, 1), SWEEP[::-1][RATE:], atol=1e-4)
    assert read_durations([first, second]) == {first: 2, second: 2}
    with pytest.raises(InputError, match=r"wav\.ark:3: no audio starts"):
        read_audio(ArchiveEntry(path, 3), RATE)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile a.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\na.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, text, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_audio(tmp_path / "a.aac", SWEEP)
    for name in ("list.mp3", "list.m3u8"):
        with pytest.raises(InputError, match="cannot be read as audio"):
            read_audio(write_bytes(tmp_path / name, text.encode()), RATE)
    with pytest.raises(InputError, match="no such file"):
        read_audio("concat:a.aac|a.aac", RATE)


@pytest.mark.parametrize("first_bytes", [b"", b"\xff\xff", b"\xff\xfb\x90\x64", b"\xff\xf1", b"G@"])
def test_raw_samples_that_start_like_a_packet_stay_raw(first_bytes):
    content = first_bytes + WAV[44:]
    np.testing.assert_array_equal(read_live(content), np.frombuffer(content, "<i2") / 2**15)


@pytest.mark.parametrize("header_size", [0, 44], ids=["raw", "wav"])
def test_live_input_is_yielded_before_it_ends(header_size):
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as pipe, open(write_end, "wb", buffering=0) as recorder:
        # FFmpeg inspects the first 64 KB of a WAV file.
        content = WAV[44 - header_size :] + WAV[44:] if header_size else WAV[44:364]
        threading.Thread(target=recorder.write, args=[content[:80_000]], daemon=True).start()
        # Without this a reader that waits for the end would block forever.
        watchdog = threading.Timer(20, recorder.close)
        watchdog.start()
        block = next(iter_live_blocks(pipe, RATE, RATE))
        watchdog.cancel()
        assert not recorder.closed
    np.testing.assert_allclose(block, SWEEP[: len(block)], atol=1e-4)
