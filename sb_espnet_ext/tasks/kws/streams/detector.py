"""Convert a spotter's frame scores to one detection for each spoken keyword."""

from typing import NamedTuple

import numpy as np

from sb_espnet_ext.data.audio import Samples

CONFIRMATION_SECONDS = 0.24  # a peak is reported if no higher one follows within this time
REFRACTORY_SECONDS = 0.48  # after a peak, in which nothing else is detected


class Peak(NamedTuple):
    frame: int
    label_index: int
    score: float


class PeakDetector:
    """Finds peaks of at least ``threshold``. A keyword must fall below half of it to repeat."""

    def __init__(self, threshold: float, frame_seconds: float) -> None:
        self.threshold = threshold
        self.confirmation_frames = max(1, round(CONFIRMATION_SECONDS / frame_seconds))
        self.refractory_frames = round(REFRACTORY_SECONDS / frame_seconds)
        self.frame_count = 0
        self.candidate_peak: Peak | None = None
        self.last_peak: Peak | None = None
        self.is_sustained = False  # whether last_peak's keyword has stayed above half the threshold

    def feed_frames(self, probabilities: Samples) -> list[Peak]:
        """Return the peaks that ``[frames, classes]`` confirm. Class 0 is the background."""
        offset, self.frame_count = self.frame_count, self.frame_count + len(probabilities)
        reaches_threshold = list(probabilities[:, 1:].max(1) >= self.threshold)
        peaks = []
        for row, is_candidate in enumerate(reaches_threshold):
            frame = offset + row
            if self.last_peak and self.is_sustained:
                self._update_sustained(self.last_peak, probabilities[row])
            if is_candidate:
                self._update_candidate(frame, probabilities[row])
            candidate = self.candidate_peak
            if candidate and frame - candidate.frame >= self.confirmation_frames:
                peaks += self.flush_candidate()
                self._update_sustained(candidate, probabilities[row])
        return peaks

    def flush_candidate(self) -> list[Peak]:
        """Return the peak that awaits confirmation, if any."""
        if self.candidate_peak is None:
            return []
        self.last_peak, self.candidate_peak = self.candidate_peak, None
        return [self.last_peak]

    def _update_sustained(self, peak: Peak, scores: Samples) -> None:
        self.is_sustained = scores[peak.label_index] >= self.threshold / 2

    def _update_candidate(self, frame: int, scores: Samples) -> None:
        index, last = int(np.argmax(scores[1:])) + 1, self.last_peak
        if last and frame - last.frame <= self.refractory_frames:
            return
        if last and self.is_sustained and index == last.label_index:
            return
        if self.candidate_peak is None or scores[index] > self.candidate_peak.score:
            self.candidate_peak = Peak(frame, index, float(scores[index]))
