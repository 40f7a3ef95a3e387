"""Audio files as FFmpeg's encoders write them."""

import io

import av
import numpy as np
import soundfile

RATE = 16000
# The container, the codec, and the container's options.
ENCODINGS = {
    "a.m4a": ("ipod", "aac", {}),
    "faststart.m4a": ("ipod", "aac", {"movflags": "faststart"}),
    "fragmented.mp4": ("mp4", "aac", {"movflags": "empty_moov", "frag_duration": "500000"}),
    "alac.m4a": ("ipod", "alac", {"movflags": "faststart"}),
    "a.aac": ("adts", "aac", {}),
    "a.webm": ("webm", "libopus", {}),
    "live.webm": ("webm", "libopus", {"live": "1"}),
    "a.mka": ("matroska", "flac", {}),
    "a.opus": ("ogg", "libopus", {}),
    "flac.oga": ("ogg", "flac", {"page_duration": "200000"}),
    "a.mp3": ("mp3", "libmp3lame", {}),
    "no_xing.mp3": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "no_tags.mp3": ("mp3", "libmp3lame", {"write_xing": "0", "id3v2_version": "0"}),
    "mp3.wav": ("wav", "libmp3lame", {}),
    "a.wav": ("wav", "pcm_s16le", {}),
    "rf64.wav": ("wav", "pcm_s16le", {"rf64": "always"}),
    "a.flac": ("flac", "flac", {}),
    "a.aiff": ("aiff", "pcm_s16be", {}),
    "a.caf": ("caf", "pcm_s16le", {}),
    "a.au": ("au", "pcm_s16be", {}),
    "a.w64": ("w64", "pcm_s16le", {}),
    "a.wma": ("asf", "wmav2", {}),
}


def create_sweep(seconds, rate=RATE):
    """No segment of it resembles another, so a comparison shows any offset."""
    times = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * times * (200 + 900 * times / seconds))).astype(np.float32)


def encode_audio(path, samples, rate=RATE, encoding=None):
    container_format, codec, options = ENCODINGS[encoding or path.name]
    with av.open(path, "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        stream.codec_context.bit_rate = 48000
        frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def encode_with_libsndfile(samples, rate=RATE, audio_format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=audio_format)
    return file.getvalue()


def assert_same_audio(samples, expected, max_delay=0.15):
    """A lossy codec adds noise, and without a header it delays and pads the audio."""
    extra_count = len(samples) - len(expected)
    assert -RATE // 20 <= extra_count <= max_delay * RATE
    inner = expected[RATE // 10 : -RATE // 10]
    products = np.correlate(samples[: len(inner) + RATE // 4], inner)
    assert products.max() / (inner @ inner) > 0.85
    assert abs(samples.std() / expected.std() - 1) < 0.15
