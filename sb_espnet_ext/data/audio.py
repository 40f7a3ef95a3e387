"""The audio reader: a file in any common format in, mono samples at a chosen rate out."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from types import TracebackType
from typing import Self

import numpy as np
import soxr
from numpy.typing import ArrayLike

from sb_espnet_ext.data.audio_blocks import (
    INT16_SCALE,
    Header,
    Resampler,
    Samples,
    concatenate_blocks,
    conform_blocks,
    mix_to_mono,
    regroup_blocks,
    resample_blocks,
)
from sb_espnet_ext.data.audio_decoders import SndfileDecoder, open_decoder
from sb_espnet_ext.data.audio_search import AUDIO_SUFFIXES, find_audio_files, is_hidden
from sb_espnet_ext.data.audio_sources import (
    ByteRange,
    DecodingError,
    Source,
    format_source,
    memoize_by_file,
    open_source,
)
from sb_espnet_ext.errors import InputError

__all__ = [
    "AUDIO_SUFFIXES",
    "BLOCK_SECONDS",
    "AudioReader",
    "Header",
    "Resampler",
    "Samples",
    "convert_to_samples",
    "find_audio_files",
    "is_hidden",
    "is_plain_file",
    "read_audio",
    "read_blocks",
    "read_header",
]

BLOCK_SECONDS = 8
MAX_READ_FRAMES = 2**24  # in one block, whatever length a header gives
MAX_FLOAT_SAMPLE = 100  # larger floats are at the scale of 16-bit integers
MAX_INT16_SCALE_SAMPLE = 4 * 2**15  # a sum of signals can exceed full scale


def _compute_peak(samples: Samples) -> float:
    """Return the largest magnitude, which is NaN if a sample is."""
    return float(max(samples.max(initial=0), -samples.min(initial=0)))


@memoize_by_file
def _find_file_peak(file: ByteRange) -> float:
    with closing(open_decoder(file, math.inf)) as decoder:
        blocks = decoder.iter_blocks(BLOCK_SECONDS * decoder.sample_rate)
        return max((_compute_peak(block.samples) for block in blocks), default=0)


def check_peak(peak: float, max_peak: float = MAX_FLOAT_SAMPLE) -> None:
    if not math.isfinite(peak):
        raise DecodingError("contains samples that are NaN or infinite")
    if peak > max_peak:
        raise DecodingError(f"expected samples of about -1 to 1, found {peak:g}")


class AudioReader:
    """A context manager for one read of the audio before ``end_seconds``.

    Errors in its block become an ``InputError`` that names ``source``.
    """

    def __init__(self, source: Source, end_seconds: float = math.inf) -> None:
        self._source, self._stack = source, ExitStack()
        try:
            self.file = open_source(source, self._stack)
            self.decoder = open_decoder(self.file, end_seconds)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if hasattr(self, "decoder"):
            self.decoder.close()
        self._stack.close()
        if not isinstance(error, DecodingError | OSError):
            return
        name, cause = format_source(self._source), str(error)
        if isinstance(error, OSError) and os.path.isdir(name):
            has_audio = find_audio_files(Path(name))
            cause = "is a directory, not a file" if has_audio else "contains no audio files"
        elif isinstance(error, OSError):
            cause = f"cannot be read as audio: {error.strerror or error}"
        raise InputError(f"{name}: {cause}") from None

    def read_header(self) -> Header:
        frame_count = self.decoder.count_frames()
        if frame_count is None:
            frame_count = sum(map(len, self.iter_blocks()))
        if frame_count == 0:
            raise DecodingError("contains no audio")
        return Header(self.decoder.sample_rate, self.decoder.channel_count, frame_count)

    def iter_blocks(
        self,
        start: float = 0.0,
        seconds: float | None = None,
        channel: int | None = None,
        max_frames: int = 0,
    ) -> Iterator[Samples]:
        """Yield mono blocks at the file's rate: of ``BLOCK_SECONDS``, or several times that."""
        decoder = self.decoder
        rate, channel_count = decoder.sample_rate, decoder.channel_count
        if channel is not None and channel not in range(channel_count):
            raise DecodingError(f"expected channel from 0 to {channel_count - 1}, found {channel}")
        start_frame = round(start * rate)
        frame_count = math.inf if seconds is None else round(seconds * rate)
        skipped_count = start_frame - decoder.seek(start_frame) if start_frame else 0
        window = BLOCK_SECONDS * rate
        size = max(window, max_frames // window * window)
        blocks = decoder.iter_blocks(int(min(size, max(1, skipped_count + frame_count))))
        frames = conform_blocks(blocks, rate, channel_count)
        has_audio, is_int16_scale = False, None
        for block in regroup_blocks(frames, size, skipped_count, frame_count):
            has_audio = True
            if not decoder.is_integer_pcm:
                peak = _compute_peak(block)
                # A quiet block does not show the scale. The search is slower than reading a short
                # segment, so for that it needs a sample that reaches 1, the smallest integer.
                is_ambiguous = peak >= 1 or len(block) == size
                if decoder.is_float_pcm and is_int16_scale is None and is_ambiguous:
                    is_int16_scale = _find_file_peak(self.file) > MAX_FLOAT_SAMPLE
                check_peak(peak, MAX_INT16_SCALE_SAMPLE if is_int16_scale else MAX_FLOAT_SAMPLE)
            if channel is not None or channel_count == 1:
                samples = np.ascontiguousarray(block[:, channel or 0])
            else:  # by window, so that the polarity does not depend on max_frames
                windows = (block[index : index + window] for index in range(0, len(block), window))
                samples = concatenate_blocks(list(map(mix_to_mono, windows)))
            yield samples / INT16_SCALE if is_int16_scale else samples
        if not has_audio:
            raise DecodingError(
                f"contains no audio from {start:g} s" if start else "contains no audio"
            )


def read_header(source: Source) -> Header:
    """Return the format and the length. Only intact WAV, FLAC and Ogg files are not decoded."""
    with AudioReader(source, end_seconds=0) as reader:
        return reader.read_header()


def is_plain_file(source: Source) -> bool:
    """Return whether a toolkit, which calls ``soundfile.read``, gets the samples that we read."""
    with AudioReader(source, end_seconds=0) as reader:
        decoder, file = reader.decoder, reader.file
        if not isinstance(decoder, SndfileDecoder) or file.path is None:
            return False
        return not decoder.is_float_pcm or _find_file_peak(file) <= MAX_FLOAT_SAMPLE


def read_audio(
    path: Source,
    sample_rate: int,
    start: float = 0.0,
    seconds: float | None = None,
    *,
    channel: int | None = None,
) -> Samples:
    """Read an audio file, mixed to mono and resampled.

    Arguments
    ---------
    path : str, Path, bytes or a binary file object
        A file or a pipe in any format of docs/audio.md. A file object is read from its start.
    sample_rate : int
        The rate of the result, in Hz.
    start : float
        The offset in seconds.
    seconds : float, optional
        The duration to read. By default the file is read to its end.
    channel : int, optional
        The channel to read, from 0. By default all channels are mixed.

    Returns
    -------
    numpy.ndarray
        ``[samples]``, float32.
    """
    if not (0 <= start < math.inf and (seconds is None or 0 < seconds < math.inf)):
        raise InputError(
            f"{format_source(path)}: expected finite start >= 0 and seconds > 0, "
            f"found {start=}, {seconds=}"
        )
    with AudioReader(path, math.inf if seconds is None else start + seconds) as reader:
        samples = concatenate_blocks(
            list(reader.iter_blocks(start, seconds, channel, MAX_READ_FRAMES))
        )
        if reader.decoder.sample_rate != sample_rate:
            samples = soxr.resample(samples, reader.decoder.sample_rate, sample_rate)
        if len(samples) == 0:
            raise DecodingError(f"contains no audio from {start:g} s")
    return samples


def read_blocks(source: Source, sample_rate: int | None = None) -> Iterator[Samples]:
    """Yield a file in mono blocks of ``BLOCK_SECONDS``, at ``sample_rate`` or at its own rate."""
    with AudioReader(source) as reader:
        file_rate = reader.decoder.sample_rate
        yield from resample_blocks(reader.iter_blocks(), file_rate, sample_rate or file_rate)


def convert_to_samples(audio: ArrayLike) -> Samples:
    """Convert floats or PCM integers, of one or two channels, to mono in [-1, 1]."""
    array = np.asarray(audio)
    if array.ndim == 2 and len(array) == 1 and array.shape[1] > 2:
        array = array[0]
    # [2, samples] can be stereo or a batch of two.
    if not (array.ndim == 1 or (array.ndim == 2 and array.shape[1] in (1, 2))):
        raise InputError(
            "expected audio of shape [samples], [1, samples] or [samples, 1 or 2 channels], found "
            f"{list(array.shape)}; pass several recordings as a list of arrays, and transpose "
            "channels-first stereo"
        )
    if array.dtype in (np.int16, np.int32):
        return mix_to_mono(array.astype(np.float32) / np.float32(-np.iinfo(array.dtype).min))
    if array.dtype.kind != "f":
        raise InputError(f"expected audio of floats, int16 or int32, found {array.dtype}")
    peak = _compute_peak(array)
    if not peak <= MAX_FLOAT_SAMPLE:  # also true for NaN
        raise InputError(f"expected finite audio of about -1 to 1, found a sample of {peak:g}")
    return mix_to_mono(array.astype(np.float32, copy=False))
