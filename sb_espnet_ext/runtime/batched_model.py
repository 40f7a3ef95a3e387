"""The base of the inference classes: many recordings of any length, in batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from operator import itemgetter
from os import PathLike
from typing import Any, ClassVar

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.speech_activity import strip_zeros
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.audio_input import (
    Audio,
    is_single_recording,
    iter_audio_blocks,
    split_at_pauses,
)
from sb_espnet_ext.runtime.network import Network

BATCHES_PER_BUFFER = 4  # this much audio is read ahead, and sorted by length

type RecordingKey = tuple[int, str]  # a recording's index, and its name in error messages
type IndexedChunk = tuple[RecordingKey, Samples | InputError]


class BatchedModel[Result](ABC):
    """A trained model, with the attributes ``sample_rate`` and ``labels``."""

    MAX_CHUNK_SECONDS: ClassVar[float]  # a longer recording is split at its pauses

    def __init__(self, network: Network) -> None:
        self.network, self.info = network, network.info
        self.sample_rate = network.info.sample_rate
        self.labels = network.info.labels

    @abstractmethod
    def _merge_outputs(self, outputs: list[Any], lengths: list[int]) -> Result:
        """Return a recording's result from the outputs and sample counts of its chunks.

        An ``InputError`` that it raises is reported with the recording's name.
        """

    def _compute_outputs(self, chunks: list[Samples]) -> list[Any]:
        return self.network.run_items(chunks)

    def each(
        self, recordings: Iterable[Audio], sample_rate: int | None = None
    ) -> Iterator[Result | InputError]:
        """Process recordings lazily, and continue after one that cannot be read.

        Arguments
        ---------
        recordings : iterable
            Paths, or arrays.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        iterator
            For each recording in order, its result or the ``InputError`` that reading it raised.
        """
        chunk_outputs = self._iter_outputs(self._iter_chunks(recordings, sample_rate))
        for (_, name), group in groupby(chunk_outputs, itemgetter(0)):
            _, outputs, lengths = map(list, zip(*group, strict=True))
            result = outputs[-1]
            if not isinstance(result, InputError):
                try:
                    result = self._merge_outputs(outputs, lengths)
                except InputError as error:
                    result = type(error)(f"{name}: {error}")
            yield result

    def compute_results(self, audio: Any, sample_rate: int | None) -> Any:
        """Return the result of one recording, or a list for several. The first error is raised."""
        is_single = is_single_recording(audio)
        results = []
        for result in self.each([audio] if is_single else audio, sample_rate):
            if isinstance(result, InputError):
                raise result
            results.append(result)
        return results[0] if is_single else results

    def _iter_chunks(
        self, recordings: Iterable[Audio], sample_rate: int | None
    ) -> Iterator[IndexedChunk]:
        for index, audio in enumerate(recordings):
            key = index, str(audio) if isinstance(audio, str | PathLike) else f"recording {index}"
            blocks, chunk = iter_audio_blocks(audio, sample_rate, self.sample_rate), None
            if self.network.normalizes_level:  # so that added zeros move no chunk boundary
                blocks = strip_zeros(blocks)
            try:
                for chunk in split_at_pauses(blocks, self.sample_rate, self.MAX_CHUNK_SECONDS):
                    yield key, chunk
                if chunk is None:
                    raise InputError(f"recording {index} contains no audio")
            except InputError as error:
                yield key, error

    def _iter_outputs(
        self, chunks: Iterator[IndexedChunk]
    ) -> Iterator[tuple[RecordingKey, Any, int]]:
        """Yield each chunk's recording key, its output or error, and its length."""
        for buffer in self._iter_buffers(chunks):
            valid_chunks = [chunk for _, chunk in buffer if not isinstance(chunk, InputError)]
            outputs = iter(self._compute_outputs(valid_chunks))
            for key, chunk in buffer:
                if isinstance(chunk, InputError):
                    yield key, chunk, 0
                else:
                    yield key, next(outputs), len(chunk)

    def _iter_buffers(self, chunks: Iterator[IndexedChunk]) -> Iterator[list[IndexedChunk]]:
        """On an accelerator, a thread decodes the next buffer while this one is computed."""
        if not self.network.is_on_accelerator:
            yield from iter(lambda: self._fill_buffer(chunks), [])
            return
        with ThreadPoolExecutor(1) as decoder:
            future = decoder.submit(self._fill_buffer, chunks)
            while buffer := future.result():
                future = decoder.submit(self._fill_buffer, chunks)
                yield buffer

    def _fill_buffer(self, chunks: Iterator[IndexedChunk]) -> list[IndexedChunk]:
        buffer = []
        capacity = BATCHES_PER_BUFFER * self.network.batch_seconds * self.sample_rate
        for key, chunk in chunks:
            buffer.append((key, chunk))
            capacity -= self.sample_rate if isinstance(chunk, InputError) else len(chunk)
            if capacity <= 0:
                break
        return buffer
