"""Decoding through PyAV. It is imported on first use, which keeps an export's start short."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import av
import numpy as np

from sb_espnet_ext.data.audio_blocks import Block
from sb_espnet_ext.data.audio_containers import MAX_MISSING_SECONDS, Part
from sb_espnet_ext.data.audio_sources import ByteRange, DecodingError, memoize_by_file

# A header gives the duration of these. For the others FFmpeg estimates it from the bit rate.
TIMED_FORMATS = {"aiff", "ape", "au", "caf", "flac", "matroska", "mov", "nistsphere", "tta", "wv"}
# These have no framing that separates packets from tags, or from an incomplete first or last one.
UNFRAMED_FORMATS = {"aac", "ac3", "amr", "eac3", "mp3", "mpeg", "mpegts", "wav"}
FORMATS = TIMED_FORMATS | UNFRAMED_FORMATS | {"asf", "avi", "flv", "ogg", "voc", "w64"}
# A gap between timestamps is lost data in the first of these, and a pause in the second.
GAPLESS_FORMATS = {"flac", "ogg"}
PAUSING_FORMATS = {"asf", "flv", "matroska", "mov", "mpeg", "mpegts"}
CONTAINER_OPTIONS = {
    # No playlist, and no protocol with which a container could open another file or a URL.
    "format_whitelist": ",".join(sorted(FORMATS)),
    "protocol_whitelist": "none",
    # By default 32 packets of a WAV file are searched for another codec, which delays live input.
    "max_probe_packets": "1",
}
CODEC_OPTIONS = {
    "flac": {"err_detect": "crccheck+explode"},
    # Its last packet is short already, and in CAF the padding would be removed from it again.
    "alac": {"flags2": "+skip_manual"},
}
TAG_PREFIXES = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
MAX_UNDECODABLE_BYTES = 4096  # at either end of an unframed stream
MAX_MISSING_PACKETS = 2
MAX_VIDEO_FRAME_SECONDS = 2
MIN_GAP_SECONDS = 0.1  # a smaller difference between timestamps is jitter
MAX_TOTAL_GAP_SECONDS = 3600  # more comes from corrupt timestamps
SEEK_POINT_SECONDS = 2  # a decoder's state converges within this time
MIN_SEEK_SECONDS = 20  # an earlier segment is decoded from the start


class PacketIndex(NamedTuple):
    """Seek points from one complete decoding. Timestamps alone are rounded, or have offsets."""

    frame_indices: "array[int]"
    timestamps: "array[int]"
    byte_offsets: "array[int]"
    frame_count: int | None  # None if the sample rate changes


class FfmpegDecoder:
    """Decodes the first audio stream of a ``ByteRange``, or of a pipe."""

    def __init__(self, file: Any, part: Part) -> None:
        self._file, self._part = file, part
        self._open_container()
        codec = self._stream.codec_context
        self.sample_rate, self.channel_count = codec.sample_rate, codec.channels
        self.is_float_pcm = codec.name.startswith("pcm_f")
        self.is_integer_pcm = codec.name.startswith(("pcm_s", "pcm_u"))

    def _open_container(self) -> None:
        options = CONTAINER_OPTIONS | (
            {"ignore_length": "1"} if self._part.has_stale_length else {}
        )
        if not hasattr(self._file, "seek"):  # by default seconds of live input are analyzed first
            options["analyzeduration"] = "1"
        try:
            self._container = av.open(self._file, "r", container_options=options)
        except (av.FFmpegError, UnicodeError):
            raise DecodingError(
                "cannot be read as audio: its format is unknown, or it is truncated or corrupt"
            ) from None
        streams = self._container.streams.audio
        if not streams or streams[0].codec_context is None:
            self.close()
            raise DecodingError("contains no audio stream that FFmpeg decodes")
        self._stream, self._gap_seconds = streams[0], 0.0
        self._format = self._container.format.name.partition(",")[0]
        self._stream.codec_context.thread_count = 1
        self._stream.codec_context.options = dict(
            CODEC_OPTIONS.get(self._stream.codec_context.name, {})
        )
        self._packets = self._decode_packets(self._part.packet_count)

    def close(self) -> None:
        self._container.close()

    def count_frames(self) -> int | None:
        return _build_index(self._file, self._part).frame_count

    def seek(self, frame_index: int) -> int:
        if frame_index < MIN_SEEK_SECONDS * self.sample_rate or not self._file.is_memoized:
            return 0
        index = _build_index(self._file, self._part)
        point = bisect_right(index.frame_indices, frame_index) - 1
        if point < 1:
            return 0
        try:
            self._container.seek(index.timestamps[point - 1], stream=self._stream)
            packets = self._decode_packets(0)
            for packet, blocks in packets:
                if (packet.pts, packet.pos) == (index.timestamps[point], index.byte_offsets[point]):
                    self._packets = chain([(packet, blocks)], packets)
                    return index.frame_indices[point]
        except (av.FFmpegError, DecodingError):
            pass
        self.close()
        self._file.seek(0)
        self._open_container()
        return 0

    def iter_blocks(self, max_frames: int) -> Iterator[Block]:
        for _, blocks in self._packets:
            yield from blocks

    def _decode_packets(self, expected_count: int) -> Iterator[tuple[Any, list[Block]]]:
        """Yield each packet with its audio, and raise if audio is lost before or at the end."""
        packet_count = undecodable_bytes = 0
        audio_end: float | None = None
        other_end, is_after_tag = 0.0, False
        try:
            for packet in self._container.demux():
                if packet.stream_index != self._stream.index:
                    if packet.pts is not None:
                        end = (packet.pts + (packet.duration or 0)) * packet.time_base
                        other_end = max(other_end, float(end))
                    continue
                if packet.is_corrupt and self._format in ("mov", "w64"):
                    raise DecodingError(f"is truncated after {audio_end or 0:g} s")
                try:
                    frames = self._stream.decode(packet)
                except av.FFmpegError:
                    if self._format not in UNFRAMED_FORMATS:
                        raise
                    is_after_tag = is_after_tag or bytes(packet).startswith(TAG_PREFIXES)
                    undecodable_bytes += 0 if is_after_tag else packet.size
                    if undecodable_bytes > MAX_UNDECODABLE_BYTES:
                        raise
                    continue
                blocks = []
                for frame in frames:
                    if undecodable_bytes and audio_end is not None:
                        raise DecodingError(f"is corrupt at {audio_end:g} s")
                    undecodable_bytes, is_after_tag = 0, False
                    start = (audio_end or 0.0) if frame.time is None else frame.time
                    if audio_end is not None and start - audio_end > MIN_GAP_SECONDS:
                        blocks += self._fill_gap(audio_end, start)
                    blocks.append(_convert_frame(frame))
                    audio_end = start + frame.samples / frame.sample_rate
                packet_count += bool(frames)
                yield packet, blocks
        except av.FFmpegError as error:
            cause = f"is truncated or corrupt at {audio_end or 0:g} s: {error.strerror}"
            raise DecodingError(cause) from None
        if packet_count < expected_count - MAX_MISSING_PACKETS:
            cause = f"its header gives {expected_count} MP3 frames, and it has {packet_count}"
            raise DecodingError(f"is truncated: {cause}")
        self._check_end(audio_end or 0.0, other_end)

    def _fill_gap(self, start: float, end: float) -> list[Block]:
        """Return silence, so that the later times stay right."""
        if self._format not in GAPLESS_FORMATS | PAUSING_FORMATS:
            return []
        self._gap_seconds += end - start
        if self._format in GAPLESS_FORMATS or self._gap_seconds > MAX_TOTAL_GAP_SECONDS:
            raise DecodingError(f"is corrupt: the audio from {start:g} to {end:g} s is missing")
        silence = np.zeros((self.sample_rate, self.channel_count), np.float32)
        seconds, remainder = divmod(round((end - start) * self.sample_rate), self.sample_rate)
        return [
            Block(part, self.sample_rate) for part in [silence] * seconds + [silence[:remainder]]
        ]

    def _check_end(self, audio_end: float, other_end: float) -> None:
        if self._format not in TIMED_FORMATS:
            return
        end = audio_end + MAX_MISSING_SECONDS
        if self._stream.duration and self._stream.time_base:
            expected_end = float(self._stream.duration * self._stream.time_base)
        else:  # that of the longest stream
            expected_end = (self._container.duration or 0) / av.time_base
            end = max(end, other_end + MAX_VIDEO_FRAME_SECONDS if other_end else 0)
        if end < expected_end:
            cause = f"its header gives {expected_end:g} s, and it ends at {audio_end:g} s"
            raise DecodingError(f"is truncated: {cause}")


def _convert_frame(frame: av.AudioFrame) -> Block:
    samples: Any = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if samples.dtype.kind != "f":
        scale = 2 ** (8 * samples.itemsize - 1)
        offset = scale if samples.dtype.kind == "u" else 0
        samples = (samples.astype(np.float32) - offset) / np.float32(scale)
    return Block(samples.astype(np.float32, copy=False), frame.sample_rate)


@memoize_by_file
def _build_index(file: ByteRange, part: Part) -> PacketIndex:
    index = PacketIndex(array("q"), array("q"), array("q"), None)
    decoder = FfmpegDecoder(file.slice(0, file.size), part)
    frame_count, last_point = 0, -math.inf
    try:
        for packet, blocks in decoder._packets:
            is_due = frame_count - last_point >= SEEK_POINT_SECONDS * decoder.sample_rate
            if is_due and packet.pts is not None and packet.pos is not None:
                index.frame_indices.append(frame_count)
                index.timestamps.append(packet.pts)
                index.byte_offsets.append(packet.pos)
                last_point = frame_count
            if any(block.sample_rate != decoder.sample_rate for block in blocks):
                return index
            frame_count += sum(len(block.samples) for block in blocks)
    finally:
        decoder.close()
    return index._replace(frame_count=frame_count)
