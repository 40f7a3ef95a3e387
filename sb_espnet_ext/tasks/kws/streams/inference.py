"""Detect keywords in a recording or in a live stream."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast, overload

import numpy as np
from numpy.typing import ArrayLike

from sb_espnet_ext.data.audio import BLOCK_SECONDS, Resampler, Samples, convert_to_samples
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.audio_input import Audio, is_single_recording, iter_audio_blocks
from sb_espnet_ext.runtime.network import StreamingNetwork
from sb_espnet_ext.tasks.kws.clips.inference import Classifier
from sb_espnet_ext.tasks.kws.streams.detector import Peak, PeakDetector

TAIL_SECONDS = 0.4  # of zeros are appended to a recording, so that its last word is detected


class Detection(NamedTuple):
    label: str
    time: float  # seconds from the start to the score's peak, which is near the word's end
    score: float


class ScoreStream:
    """Converts samples at the model's rate to each frame's probabilities."""

    def __init__(self, network: StreamingNetwork) -> None:
        self.network, self.state = network, network.create_state()
        self.buffer = np.zeros(0, np.float32)
        self.sample_count = 0
        self.frame_seconds = network.step_samples / network.info.sample_rate

    def feed_samples(self, samples: Samples) -> Samples:
        """Return ``[frames, classes]`` for the steps that ``samples`` complete."""
        step = self.network.step_samples
        self.sample_count += len(samples)
        pending = np.concatenate([self.buffer, samples])
        usable_length = len(pending) // step * step
        block_size = step * math.ceil(BLOCK_SECONDS / self.frame_seconds)
        self.buffer = pending[usable_length:]
        outputs = [np.zeros((0, len(self.network.info.labels)), np.float32)]
        for start in range(0, usable_length, block_size):
            block = pending[None, start : min(start + block_size, usable_length)]
            log_probs, self.state = self.network.run_steps(block, self.state)
            outputs.append(log_probs[0])
        return np.exp(np.concatenate(outputs))

    def flush_tail(self) -> Samples:
        return self.feed_samples(_create_tail(self.network, len(self.buffer)))


def _create_tail(network: StreamingNetwork, sample_count: int) -> Samples:
    """Return at least ``TAIL_SECONDS`` of zeros that extend ``sample_count`` to complete steps."""
    length = round(TAIL_SECONDS * network.info.sample_rate)
    return np.zeros(length + -(sample_count + length) % network.step_samples, np.float32)


def _check_threshold(threshold: float | None) -> float:
    if threshold is None or not 0 < threshold <= 1:
        raise InputError(f"expected a threshold above 0 and at most 1, found {threshold!r}")
    return threshold


class Stream:
    """Takes audio in chunks of any size, and reports each keyword once. See ``Spotter.stream``."""

    def __init__(self, network: StreamingNetwork, sample_rate: int, threshold: float) -> None:
        self._network, self._sample_rate = network, sample_rate
        self._threshold = _check_threshold(threshold)
        self.reset()

    def reset(self) -> None:
        """Discard all audio, and count time from 0."""
        self._resample = Resampler(self._sample_rate, self._network.info.sample_rate)
        self._scores = ScoreStream(self._network)
        self._detector = PeakDetector(self._threshold, self._scores.frame_seconds)

    def feed(self, chunk: ArrayLike) -> list[Detection]:
        """Take the next samples, at the stream's rate, and return the keywords they confirm."""
        probabilities = self._scores.feed_samples(self._resample(convert_to_samples(chunk)))
        if len(probabilities) == 0:
            return []
        return self._convert_peaks(self._detector.feed_frames(probabilities))

    def flush(self) -> list[Detection]:
        """End the audio: return the keywords that await confirmation, and reset."""
        last = self._scores.feed_samples(self._resample(np.zeros(0, np.float32), is_last=True))
        duration = self._scores.sample_count / self._network.info.sample_rate
        peaks = self._detector.feed_frames(np.concatenate([last, self._scores.flush_tail()]))
        detections = self._convert_peaks(peaks + self._detector.flush_candidate(), duration)
        self.reset()
        return detections

    def _convert_peaks(self, peaks: list[Peak], max_time: float = math.inf) -> list[Detection]:
        labels, frame_seconds = self._network.info.labels, self._scores.frame_seconds
        return [
            Detection(labels[index], round(min(frame * frame_seconds, max_time), 3), score)
            for frame, index, score in peaks
        ]


class Spotter(Classifier):
    """A streaming keyword model. ``threshold`` is the lowest score that it reports, and can be set.

    ``classify`` gives each keyword its highest score in the clip, and returns the background label
    if none reaches ``threshold``.
    """

    network: StreamingNetwork

    def __init__(self, network: StreamingNetwork) -> None:
        super().__init__(network)
        self.threshold = cast(float, network.info.threshold)

    def stream(self, sample_rate: int) -> Stream:
        """Return a new stream for audio at ``sample_rate``. Streams share only the model."""
        return Stream(self.network, sample_rate, self.threshold)

    @overload
    def spot(self, audio: Audio, sample_rate: int | None = None) -> list[Detection]: ...  # type: ignore[overload-overlap]
    @overload
    def spot(
        self, audio: Iterable[Audio], sample_rate: int | None = None
    ) -> list[list[Detection]]: ...
    def spot(self, audio: Any, sample_rate: int | None = None) -> Any:
        """Detect the keywords in one recording or several.

        Arguments
        ---------
        audio : path, array, or iterable of them
            The recordings.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        list of Detection, or a list of such lists for several recordings
            The ``label``, ``time`` and ``score`` of each keyword, in order of time.
        """
        if is_single_recording(audio):
            return list(self.iter_detections(audio, sample_rate))
        return [list(self.iter_detections(recording, sample_rate)) for recording in audio]

    def iter_detections(self, audio: Audio, sample_rate: int | None = None) -> Iterator[Detection]:
        """Yield the keywords of one recording, each as soon as it is confirmed."""
        stream = self.stream(self.sample_rate)
        for block in iter_audio_blocks(audio, sample_rate, self.sample_rate):
            yield from stream.feed(block)
        yield from stream.flush()

    def _compute_outputs(self, chunks: list[Samples]) -> list[Samples]:
        padded = [np.concatenate([c, _create_tail(self.network, len(c))]) for c in chunks]
        return [log_probs.max(0) for log_probs in self.network.run_items(padded)]

    def _pool_scores(self, outputs: list[Samples], lengths: list[int]) -> Samples:
        scores = np.exp(np.max(outputs, axis=0))
        scores[0] = 1 - scores[1:].max()
        return np.asarray(scores)

    def _select_label(self, scores: Samples) -> int:
        index = int(scores[1:].argmax()) + 1
        return index if scores[index] >= _check_threshold(self.threshold) else 0
