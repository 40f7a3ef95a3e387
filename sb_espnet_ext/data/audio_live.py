"""Standard input as it arrives: raw PCM, or encoded audio."""

import io
import re
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from sb_espnet_ext.data.audio import check_peak, convert_to_samples, read_blocks
from sb_espnet_ext.data.audio_blocks import Samples, conform_blocks, mix_to_mono, resample_blocks
from sb_espnet_ext.data.audio_containers import Part
from sb_espnet_ext.data.audio_sources import DecodingError
from sb_espnet_ext.errors import InputError

READ_BYTES = 2**18
SIGNATURE_BYTES = 12
SEQUENTIAL_SIGNATURE = re.compile(
    rb"RIF[FX]|RF64|riff|fLaC|OggS|ID3[\x02-\x04]|\x1aE\xdf\xa3|\.snd|NIST_1A|#!AMR|FLV\x01"
    rb"|0&\xb2u|Creative"
)
# These can have their index at the end.
INDEXED_SIGNATURE = re.compile(rb"....(?:ftyp|moov)|caff|FORM|wvpk|MAC |TTA1", re.S)
# MP3, AAC, AC-3 and MPEG streams start with a few bits that raw samples can have too.
SYNC_WORD = re.compile(rb"\xff[\xe2-\xe5\xf0-\xf5\xf8-\xfd]|\x0bw|G@|\x00\x00\x01\xba")
TRIAL_BYTES = 2**13
TRIAL_BLOCK_COUNT = 2


class _Pipe:
    """Reads what has arrived, after a ``prefix`` that is kept for identifying the format."""

    name = "standard input"

    def __init__(self, stream: Any) -> None:
        self._stream, self.prefix = stream, b""

    def extend_prefix(self, size: int) -> None:
        self.prefix += self._stream.read(size - len(self.prefix))

    def read(self, size: int) -> bytes:
        content, self.prefix = self.prefix[:size], self.prefix[size:]
        return content or bytes(self._stream.read1(size))


def _iter_raw_blocks(pipe: _Pipe) -> Iterator[Samples]:
    buffer = b""
    while chunk := pipe.read(READ_BYTES):
        buffer += chunk
        yield convert_to_samples(np.frombuffer(buffer, "<i2", len(buffer) // 2))
        buffer = buffer[len(buffer) // 2 * 2 :]


def _is_decodable(prefix: bytes) -> bool:
    from sb_espnet_ext.data.audio_ffmpeg import FfmpegDecoder

    try:
        with closing(FfmpegDecoder(io.BytesIO(prefix), Part(0, 0))) as decoder:
            return len(list(islice(decoder.iter_blocks(0), TRIAL_BLOCK_COUNT))) == TRIAL_BLOCK_COUNT
    except DecodingError:
        return False


def _iter_decoded_blocks(pipe: _Pipe, sample_rate: int) -> Iterator[Samples]:
    from sb_espnet_ext.data.audio_ffmpeg import FfmpegDecoder

    # A recorder writes a WAV header before it knows the length.
    part = Part(0, 0, has_stale_length=pipe.prefix[8:12] == b"WAVE")
    try:
        with closing(FfmpegDecoder(pipe, part)) as decoder:
            rate = decoder.sample_rate
            blocks = conform_blocks(decoder.iter_blocks(0), rate, decoder.channel_count)
            for samples in resample_blocks(map(mix_to_mono, blocks), rate, sample_rate):
                check_peak(float(np.abs(samples).max()))
                yield samples
    except DecodingError as error:
        raise InputError(f"{pipe.name}: {error}") from None


def iter_live_blocks(stream: Any, raw_rate: int, sample_rate: int) -> Iterator[Samples]:
    """Yield mono blocks of a buffered binary ``stream`` at ``sample_rate``, without waiting.

    Bytes in no known format are mono 16-bit little-endian PCM at ``raw_rate``.
    """
    pipe = _Pipe(stream)
    pipe.extend_prefix(SIGNATURE_BYTES)
    is_indexed = INDEXED_SIGNATURE.match(pipe.prefix)
    is_encoded = bool(is_indexed or SEQUENTIAL_SIGNATURE.match(pipe.prefix))
    if not is_encoded and SYNC_WORD.match(pipe.prefix):
        pipe.extend_prefix(TRIAL_BYTES)
        is_encoded = _is_decodable(pipe.prefix)
    if not is_encoded:
        return resample_blocks(_iter_raw_blocks(pipe), raw_rate, sample_rate)
    if is_indexed or stream.seekable():
        return read_blocks(pipe, sample_rate)  # type: ignore[arg-type]
    return _iter_decoded_blocks(pipe, sample_rate)
