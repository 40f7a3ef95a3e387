"""The framing of WAV, FLAC, Ogg, MP3 and CAF, as far as it shows where a stream ends.

The decoders stop without an error at the end of a truncated file, at a size field that was never
updated, and at the end of the first of several concatenated files.
"""

import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from sb_espnet_ext.data.audio_blocks import Header
from sb_espnet_ext.data.audio_sources import ByteRange, DecodingError, memoize_by_file

MAX_MISSING_SECONDS = 0.05  # some encoders miscount slightly
MAX_MISSING_RATIO = 0.01
SCAN_BYTES = 2**20
MAX_PATTERN_BYTES = 16
# What a program writes for the size of a WAV file's data if its output is a pipe.
UNKNOWN_WAV_SIZES = (range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32))
WAV_FORMAT = struct.Struct("<HHIIHH")
WAV_PCM_TAG = 1
PCM_BIT_DEPTHS = (8, 16, 24)
CHUNK_NAME = re.compile(rb"[\w ]{4}")
FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
OGG_START = re.compile(rb"OggS\x00\x02\x00{8}")
OGG_HEADER_BYTES = 27
MAX_OGG_PAGE_BYTES = OGG_HEADER_BYTES + 255 * 256
OGG_END_FLAG = 4
ID3_START = re.compile(rb"ID3[\x02-\x04]\x00[\x00-\xff][\x00-\x7f]{4}")
MPEG_SYNC = re.compile(rb"\xff[\xe0-\xff]")
XING_FRAME_COUNT = re.compile(
    rb"(?:Xing|Info)\x00{3}[\x01\x03\x05\x07\x09\x0b\x0d\x0f](.{4})", re.S
)


class Part(NamedTuple):
    """One of the concatenated streams of a file. Most files have one."""

    start: int
    end: int
    has_exact_length: bool = False  # WAV, FLAC or Ogg whose header describes all of these bytes
    has_stale_length: bool = False  # WAV whose samples continue after its data chunk
    packet_count: int = 0  # from an MP3's Xing header
    header: Header | None = None  # of integer PCM in WAV or FLAC, if the length is exact
    int16_offset: int = 0  # of the samples in the part, if it is a 16-bit WAV file with a header


def find_parts(file: ByteRange, end_seconds: float) -> list[Part]:
    """Return the streams of ``file``, or at least those that start before ``end_seconds``."""
    prefix = file.read_at(0, 26)
    if prefix.startswith((b"RIFF", b"RF64")) and prefix[8:12] == b"WAVE":
        parts = [_find_wav_part(file, 0)]
        while parts[-1].end < file.size:
            parts.append(_find_wav_part(file, parts[-1].end))
        return parts
    if prefix.startswith(b"fLaC"):
        part = _create_flac_part(prefix, 0, file.size)
        # Finding a second stream reads the entire file, which a header or a segment does not need.
        if part.header and end_seconds * part.header.sample_rate < part.header.frame_count + 1:
            return [part]
        return _find_flac_parts(file)
    if prefix.startswith(b"OggS"):
        return _find_ogg_parts(file)
    if ID3_START.match(prefix) or MPEG_SYNC.match(prefix):
        return _find_mp3_parts(file)
    if prefix.startswith(b"caff"):
        _check_caf_chunks(file)
    return [Part(0, file.size)]


def _iter_offsets(file: ByteRange, pattern: re.Pattern[bytes], start: int) -> Iterator[int]:
    for offset in range(start, file.size, SCAN_BYTES):
        matches = pattern.finditer(file.read_at(offset, SCAN_BYTES + MAX_PATTERN_BYTES))
        yield from (offset + match.start() for match in matches if match.start() < SCAN_BYTES)


def _read_chunk_header(file: ByteRange, offset: int) -> tuple[bytes, int, bytes]:
    """Return a RIFF chunk's name, which is empty if it is invalid, its size and its first bytes."""
    header = file.read_at(offset, 24)
    name = header[:4] if len(header) >= 8 and CHUNK_NAME.match(header) else b""
    return name, int.from_bytes(header[4:8], "little"), header[8:]


def _find_wav_part(file: ByteRange, start: int) -> Part:
    offset, format_fields, rf64_size = start + 12, b"", 0
    while True:
        name, size, content = _read_chunk_header(file, offset)
        offset += 8
        if name == b"data":
            break
        if not name:
            return Part(start, file.size)
        if name == b"fmt ":
            format_fields = content
        elif name == b"ds64":
            rf64_size = int.from_bytes(content[8:16], "little")
        offset += size + size % 2
    fields = WAV_FORMAT.unpack(format_fields.ljust(WAV_FORMAT.size, b"\0"))
    tag, channel_count, sample_rate, byte_rate, frame_size, bit_depth = fields
    size = rf64_size or size
    missing_bytes = offset + size - file.size
    if missing_bytes < 0:
        return _find_wav_end(file, start, offset + size + size % 2, byte_rate if size else 0)
    is_unknown = missing_bytes and not rf64_size and any(size in s for s in UNKNOWN_WAV_SIZES)
    tolerance = min(MAX_MISSING_RATIO * size, MAX_MISSING_SECONDS * byte_rate)
    if missing_bytes > tolerance and not is_unknown:
        raise DecodingError(f"is truncated: {missing_bytes} of {size} bytes of audio are missing")
    header = None
    if (
        tag == WAV_PCM_TAG
        and bit_depth in PCM_BIT_DEPTHS
        and 8 * frame_size == channel_count * bit_depth > 0
    ):
        header = Header(sample_rate, channel_count, (size - missing_bytes) // frame_size)
    int16_offset = offset - start if header and bit_depth == 16 else 0
    return Part(start, file.size, has_exact_length=True, header=header, int16_offset=int16_offset)


def _find_wav_end(file: ByteRange, start: int, offset: int, byte_rate: int) -> Part:
    """Classify what follows the data chunk: metadata, another file, or more samples."""
    while True:
        name, size, content = _read_chunk_header(file, offset)
        if name in (b"RIFF", b"RF64") and content.startswith(b"WAVE"):
            return Part(start, offset, has_exact_length=True)
        if not name or offset + 8 + size > file.size:
            break
        offset += 8 + size + size % 2
    is_negligible = file.size - offset <= MAX_MISSING_SECONDS * byte_rate
    is_exact = is_negligible or bool(ID3_START.match(file.read_at(offset, 10)))
    return Part(start, file.size, has_exact_length=is_exact, has_stale_length=not is_exact)


def _check_caf_chunks(file: ByteRange) -> None:
    offset = 8
    while CHUNK_NAME.match(header := file.read_at(offset, 12)):
        size = int.from_bytes(header[4:], signed=True)
        if size < 0:  # unknown
            return
        offset += 12 + size
    if offset > file.size:
        raise DecodingError(f"is truncated: {offset - file.size} bytes are missing")


def _create_flac_part(prefix: bytes, start: int, end: int) -> Part:
    fields = int.from_bytes(prefix[18:26])
    header = Header(fields >> 44, (fields >> 41) % 8 + 1, fields % 2**36)  # 0 frames is unknown
    is_exact = header.frame_count > 0 and (fields >> 36) % 32 + 1 in PCM_BIT_DEPTHS
    return Part(start, end, has_exact_length=is_exact, header=header if is_exact else None)


@memoize_by_file
def _find_flac_parts(file: ByteRange) -> list[Part]:
    return [
        _create_flac_part(file.read_at(start, 26), start, end)
        for start, end in pairwise([0, *_iter_offsets(file, FLAC_START, 1), file.size])
    ]


def _get_ogg_page_size(page: bytes) -> int:
    segment_count = int.from_bytes(page[OGG_HEADER_BYTES - 1 : OGG_HEADER_BYTES])
    header_size = OGG_HEADER_BYTES + segment_count
    return header_size + sum(page[OGG_HEADER_BYTES:header_size])


@memoize_by_file
def _find_ogg_parts(file: ByteRange) -> list[Part]:
    starts, multiplexed_starts = [0], set()
    for previous, offset in pairwise([0, *_iter_offsets(file, OGG_START, 1)]):
        # The first pages of simultaneous streams, such as video and audio, are adjacent.
        if offset == previous + _get_ogg_page_size(file.read_at(previous, OGG_HEADER_BYTES + 255)):
            multiplexed_starts.add(starts[-1])
        else:
            starts.append(offset)
    parts = []
    for start, end in pairwise([*starts, file.size]):
        tail_start = max(start, end - 2 * MAX_OGG_PAGE_BYTES)
        tail = file.read_at(tail_start, end - tail_start)
        page = tail[max(0, tail.rfind(b"OggS\0")) :]
        excess_bytes = len(page) - _get_ogg_page_size(page)
        # A live recording can lack the flag, and a tag can follow the page that has it.
        if excess_bytes < 0 or (excess_bytes > 0 and not page[5] & OGG_END_FLAG):
            raise DecodingError("is truncated: its last Ogg page is incomplete")
        parts.append(Part(start, end, has_exact_length=start not in multiplexed_starts))
    return parts


def _skip_id3_tags(file: ByteRange, offset: int) -> int:
    while ID3_START.match(header := file.read_at(offset, 10)):
        size = sum(byte << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
        has_footer = header[5] & 0x10
        offset += size + (20 if has_footer else 10)
    return offset


@memoize_by_file
def _find_mp3_parts(file: ByteRange) -> list[Part]:
    starts, audio_starts = [0], [_skip_id3_tags(file, 0)]
    for offset in _iter_offsets(file, ID3_START, audio_starts[0]):
        audio_start = _skip_id3_tags(file, offset)
        if offset > audio_starts[-1] and MPEG_SYNC.match(file.read_at(audio_start, 2)):
            starts.append(offset)
            audio_starts.append(audio_start)
    parts = []
    for start, audio_start, end in zip(starts, audio_starts, [*starts[1:], file.size], strict=True):
        xing = XING_FRAME_COUNT.search(file.read_at(audio_start, 52))
        parts.append(Part(start, end, packet_count=int.from_bytes(xing[1]) if xing else 0))
    return parts
