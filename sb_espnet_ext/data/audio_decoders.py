"""The choice of a decoder for a file."""

import os
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Protocol

import numpy as np
import soundfile

from sb_espnet_ext.data.audio_blocks import (
    INT16_SCALE,
    SAMPLE_RATES,
    Block,
    Header,
    Samples,
    format_rate_error,
)
from sb_espnet_ext.data.audio_containers import MAX_MISSING_SECONDS, Part, find_parts
from sb_espnet_ext.data.audio_sources import ByteRange, DecodingError

# libsndfile estimates the length of MP3 in WAV, and cannot seek in the others.
FFMPEG_SUBTYPES = ("MPEG", "GSM", "G72", "NMS")
OPUS_PREROLL_SECONDS = 2  # libsndfile's own leaves errors of 0.001 after a seek


class Decoder(Protocol):
    sample_rate: int
    channel_count: int
    is_float_pcm: bool
    is_integer_pcm: bool

    def count_frames(self) -> int | None:
        """Return the exact length, or None if the sample rate changes. This may decode."""

    def seek(self, frame_index: int) -> int:
        """Move from the start to at most ``frame_index``, and return the index that is reached."""

    def iter_blocks(self, max_frames: int) -> Iterator[Block]:
        """Yield the remaining audio. A decoder without packets reads ``max_frames`` at a time."""

    def close(self) -> None: ...


class _SequentialSoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep ``read`` from seeking after each block, which restarts a FLAC or Ogg decoder."""
        return False


class SndfileDecoder:
    """Decodes a WAV, FLAC or Ogg stream whose header is known to describe all of it.

    FFmpeg takes several times as long to open such a file. It also decodes Opus only at 48 kHz,
    so the samples and durations that stored runs were trained on would change.
    """

    def __init__(self, file: ByteRange, part: Part) -> None:
        """If ``part`` has a header, libsndfile opens the file only when samples are read."""
        self._source, self._position = file, 0
        self._opened: _SequentialSoundFile | None = None
        self.subtype, header, self._int16_offset = "PCM", part.header, part.int16_offset
        if header is None:
            opened = self._open_file()
            header = Header(opened.samplerate, opened.channels, opened.frames)
        self.sample_rate, self.channel_count, self._frame_count = header
        self.is_float_pcm = self.subtype in ("FLOAT", "DOUBLE")
        self.is_integer_pcm = self.subtype.startswith("PCM")

    def _open_file(self) -> _SequentialSoundFile:
        if self._opened is None:
            path = self._source.path
            if path is None or path.lower().endswith(".raw"):  # which soundfile takes as a format
                self._opened = _SequentialSoundFile(self._source)
            else:
                self._opened = _SequentialSoundFile(path if os.name == "nt" else os.fsencode(path))
            self.subtype = self._opened.subtype
        return self._opened

    def count_frames(self) -> int:
        return self._frame_count

    def seek(self, frame_index: int) -> int:
        if self.subtype == "OPUS":
            frame_index = max(0, frame_index - OPUS_PREROLL_SECONDS * self.sample_rate)
        self._position = min(frame_index, self._frame_count)
        try:
            if 0 < self._position < self._frame_count and not self._int16_offset:
                self._open_file().seek(self._position)
        except soundfile.LibsndfileError as error:
            raise self._create_error(error.error_string) from None
        return self._position

    def iter_blocks(self, max_frames: int) -> Iterator[Block]:
        while (count := min(max_frames, self._frame_count - self._position)) > 0:
            try:
                samples = self._read_frames(count)
            except soundfile.LibsndfileError as error:
                raise self._create_error(error.error_string) from None
            self._position += len(samples)
            if len(samples) < count:
                self._check_end()
            yield Block(samples, self.sample_rate)

    def _read_frames(self, count: int) -> Samples:
        if not self._int16_offset:
            return np.asarray(self._open_file().read(count, "float32", always_2d=True))
        # Opening the file again in libsndfile would take longer than reading a clip.
        frame_size = 2 * self.channel_count
        offset = self._int16_offset + self._position * frame_size
        content = self._source.read_at(offset, count * frame_size)
        integers = np.frombuffer(content, "<i2", len(content) // frame_size * self.channel_count)
        return integers.reshape(-1, self.channel_count) * (1 / INT16_SCALE)

    def _check_end(self) -> None:
        tolerance = 0 if self.is_integer_pcm else MAX_MISSING_SECONDS * self.sample_rate
        if self._frame_count - self._position > tolerance:
            raise self._create_error(f"{self._position / self.sample_rate:g} s are decoded")
        self._frame_count = self._position

    def _create_error(self, cause: str) -> DecodingError:
        seconds = self._frame_count / self.sample_rate
        return DecodingError(f"is truncated or corrupt (its header gives {seconds:g} s): {cause}")

    def close(self) -> None:
        if self._opened is not None:
            self._opened.close()


class ConcatenationDecoder:
    """Decodes several streams in sequence. The format is that of the first."""

    def __init__(self, file: ByteRange, parts: list[Part]) -> None:
        self._file, self._parts, self._start = file, parts, 0
        with closing(_open_part(file, parts[0])) as first:
            self.sample_rate, self.channel_count = first.sample_rate, first.channel_count
            self.is_float_pcm, self.is_integer_pcm = first.is_float_pcm, False

    def count_frames(self) -> None:
        return None

    def seek(self, frame_index: int) -> int:
        position = 0
        while len(self._parts) > 1:
            with closing(_open_part(self._file, self._parts[0])) as decoder:
                count = decoder.count_frames() if decoder.sample_rate == self.sample_rate else None
            if count is None or position + count > frame_index:
                break
            position, self._parts = position + count, self._parts[1:]
        with closing(_open_part(self._file, self._parts[0])) as decoder:
            if decoder.sample_rate != self.sample_rate:
                return position
            self._start = frame_index - position
            return position + decoder.seek(self._start)

    def iter_blocks(self, max_frames: int) -> Iterator[Block]:
        for index, part in enumerate(self._parts):
            with closing(_open_part(self._file, part)) as decoder:
                if index == 0 and self._start:
                    decoder.seek(self._start)
                yield from decoder.iter_blocks(max_frames)

    def close(self) -> None:
        pass


def _open_part(file: ByteRange, part: Part) -> Decoder:
    decoder: Decoder | None = None
    if part.has_exact_length:
        with suppress(soundfile.LibsndfileError):  # it lacks some codecs
            decoder = SndfileDecoder(file.slice(part.start, part.end), part)
            if decoder.subtype.startswith(FFMPEG_SUBTYPES):
                decoder.close()
                decoder = None
    if decoder is None:
        from sb_espnet_ext.data.audio_ffmpeg import FfmpegDecoder

        decoder = FfmpegDecoder(file.slice(part.start, part.end), part)
    if decoder.sample_rate not in SAMPLE_RATES:
        decoder.close()
        raise DecodingError(format_rate_error(decoder.sample_rate))
    return decoder


def open_decoder(file: ByteRange, end_seconds: float) -> Decoder:
    """Return a decoder for at least the audio before ``end_seconds``."""
    if file.size <= 0:
        raise DecodingError("contains no audio")
    parts = find_parts(file, end_seconds)
    return _open_part(file, parts[0]) if len(parts) == 1 else ConcatenationDecoder(file, parts)
