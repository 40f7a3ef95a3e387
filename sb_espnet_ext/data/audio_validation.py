"""Read the headers or the content of many audio files, and report all invalid ones at once."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from sb_espnet_ext.data.audio import AudioReader, Header, read_header
from sb_espnet_ext.data.audio_cache import FileRecord, RecordCache, create_cache_key
from sb_espnet_ext.data.audio_decoders import ConcatenationDecoder, SndfileDecoder
from sb_espnet_ext.data.audio_sources import ArchiveEntry, DecodingError
from sb_espnet_ext.errors import InputError

MAX_DECODING_THREADS = 8
FILES_PER_BATCH = 512  # an interrupted validation resumes after its last batch
HASH_READ_BYTES = 2**20

type CorpusFile = Path | ArchiveEntry


def raise_invalid_files(invalid: Mapping[Any, str]) -> None:
    """Raise one ``InputError`` with all messages of ``invalid``, if it has any."""
    messages = [invalid[source] for source in sorted(invalid, key=str)]
    if len(messages) > 1:
        summary = f"{len(messages)} audio files must be repaired or removed"
        messages.insert(0, f"{summary}; --skip_invalid_audio true trains without them:")
    if messages:
        raise InputError("\n  ".join(messages))


def _decode_file(reader: AudioReader) -> FileRecord:
    decoder, digest = reader.decoder, hashlib.sha256()
    header_count = decoder.count_frames() if isinstance(decoder, SndfileDecoder) else None
    frame_count = sum(map(len, reader.iter_blocks()))
    for offset in range(0, reader.file.size, HASH_READ_BYTES):
        digest.update(reader.file.read_at(offset, HASH_READ_BYTES))
    return FileRecord(
        decoder.sample_rate, decoder.channel_count, header_count or frame_count, digest.digest()
    )


def _validate_file(source: CorpusFile) -> FileRecord:
    with AudioReader(source) as reader:
        record = _decode_file(reader)
        is_concatenation = isinstance(reader.decoder, ConcatenationDecoder)
        if is_concatenation and read_header(source).frame_count != record.frame_count:
            raise DecodingError(
                "is several concatenated files, and its header gives the duration of the first: "
                "encode it as one"
            )
    return record


def _read_header_or_record(source: CorpusFile) -> Header | FileRecord:
    """If only decoding gives the length, return a record, which spares validation the decoding."""
    with AudioReader(source, end_seconds=0) as reader:
        is_exact = isinstance(reader.decoder, SndfileDecoder)
        return reader.read_header() if is_exact else _decode_file(reader)


def _catch_error[Result](
    read: Callable[[CorpusFile], Result], source: CorpusFile
) -> Result | InputError:
    try:
        return read(source)
    except InputError as error:
        return error.with_traceback(None)


def _get_thread_count() -> int:
    cpu_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(MAX_DECODING_THREADS, cpu_count or 1)


def _iter_results[File: CorpusFile, Result](
    read: Callable[[CorpusFile], Result],
    sources: Iterable[File],
    locations: Mapping[File, str],
    invalid: dict[File, str] | None,
) -> Iterator[tuple[File, Result | FileRecord]]:
    """Yield each distinct source with its cached record, or else with the result of ``read``.

    Errors go into ``invalid``, or are raised as one at the end.
    """
    errors, distinct_sources = {} if invalid is None else invalid, dict.fromkeys(sources)
    is_validation = read is _validate_file
    description = "Validating audio" if is_validation else "Reading headers"
    thread_count = _get_thread_count()
    with (
        closing(RecordCache()) as cache,
        ThreadPoolExecutor(thread_count) as executor,
        tqdm(desc=description, total=len(distinct_sources), unit="file", delay=2) as progress,
    ):
        is_decoding = is_validation
        for batch in batched(distinct_sources, FILES_PER_BATCH):
            keys = list(map(create_cache_key, batch))
            results: list[Any] = cache.find_records(keys)
            indices = [index for index, record in enumerate(results) if record is None]
            # Threads that only read headers would contend for the GIL.
            map_files: Any = executor.map if is_decoding and thread_count > 1 else map
            new_results = map_files(partial(_catch_error, read), [batch[i] for i in indices])
            new_records = []
            for index, result in zip(indices, new_results, strict=True):
                results[index] = result
                if isinstance(result, FileRecord) and (key := keys[index]):
                    new_records.append((key, result))
            if new_records:
                cache.store_records(new_records)
            is_decoding = is_validation or 2 * len(new_records) > len(batch)
            progress.update(len(batch))
            for source, result in zip(batch, results, strict=True):
                if isinstance(result, InputError):
                    prefix = f"{locations[source]}: " if source in locations else ""
                    errors[source] = f"{prefix}{result}"
                else:
                    yield source, result
    if invalid is None:
        raise_invalid_files(errors)


def read_headers[File: CorpusFile](
    sources: Iterable[File],
    locations: Mapping[File, str] | None = None,
    invalid: dict[File, str] | None = None,
) -> dict[File, Header]:
    """Return each file's header.

    ``locations`` gives the list file and line that name a source, for error messages. If
    ``invalid`` is given, it receives the message of each invalid file, and nothing is raised.
    """
    results = _iter_results(_read_header_or_record, sources, locations or {}, invalid)
    return {source: Header(*result[:3]) for source, result in results}


def read_durations[File: CorpusFile](
    sources: Iterable[File],
    locations: Mapping[File, str] | None = None,
    invalid: dict[File, str] | None = None,
) -> dict[File, float]:
    """Return each file's duration in seconds. The arguments are those of ``read_headers``."""
    results = _iter_results(_read_header_or_record, sources, locations or {}, invalid)
    return {source: result.frame_count / result.sample_rate for source, result in results}


def hash_audio_files[File: CorpusFile](
    sources: Iterable[File], invalid: dict[File, str] | None = None
) -> dict[File, bytes]:
    """Validate each file, and return the digest of each valid one."""
    records = _iter_results(_validate_file, sources, {}, invalid)
    return {source: record.digest for source, record in records}


class AudioSummary(NamedTuple):
    digest: str  # of the files' content, in their order
    formats: str  # the number of files for each sample rate and channel count


def validate_audio[File: CorpusFile](
    sources: Iterable[File], invalid: dict[File, str] | None = None
) -> AudioSummary:
    """Decode each file once. ``invalid`` is as in ``read_headers``; the summary omits its files."""
    digest = hashlib.sha256()
    format_counts: Counter[tuple[int, int]] = Counter()
    for _, record in _iter_results(_validate_file, sources, {}, invalid):
        digest.update(record.digest)
        format_counts[record.sample_rate, record.channel_count] += 1
    formats = []
    for (sample_rate, channel_count), file_count in format_counts.most_common():
        channels = {1: "mono", 2: "stereo"}.get(channel_count, f"in {channel_count} channels")
        formats.append(f"{file_count} files at {sample_rate} Hz {channels}")
    return AudioSummary(digest.hexdigest(), ", ".join(formats))


def hash_file_metadata(sources: Iterable[CorpusFile]) -> str:
    """Return a digest that changes when a file is modified or moved, without reading any."""
    digest = hashlib.sha256()
    for source in dict.fromkeys(sources):
        status = (source.path if isinstance(source, ArchiveEntry) else source).stat()
        digest.update(
            ascii((source, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
        )
    return digest.hexdigest()
