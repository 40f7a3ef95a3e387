"""A spotter's misses and false alarms at each threshold, measured through one long stream."""

import bisect
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from sb_espnet_ext.data.synthesis.streams import SPEECH_SECONDS, KeywordSpan, StreamSources
from sb_espnet_ext.data.utterance import Utterance, sum_hours
from sb_espnet_ext.tasks.kws.streams.detector import Peak, PeakDetector
from sb_espnet_ext.tasks.kws.streams.inference import ScoreStream, Spotter

THRESHOLDS = np.arange(5, 100) / 100
MAX_LATENCY_SECONDS = 0.6  # after the end of a clip, in which a detection still counts


class OperatingPoint(NamedTuple):
    """The errors at one threshold."""

    threshold: float
    is_missed: np.ndarray  # for each clip
    false_alarm_labels: np.ndarray  # the label index of each false alarm
    false_alarm_times: np.ndarray
    confusion_count: int  # clips that were detected as another keyword; they count as misses


class DetectionCurve(NamedTuple):
    """The points by increasing threshold, and the stream's segments in order of time."""

    points: list[OperatingPoint]
    keyword_count: int  # of labels that the model detects
    clips: list[Utterance]
    negatives: list[Utterance]
    negative_starts: list[float]
    negative_hours: float

    def compute_miss_rate(self, point: OperatingPoint) -> float:
        return float(point.is_missed.mean())

    def compute_false_alarm_rate(self, point: OperatingPoint) -> float:
        """Return the false alarms per hour, averaged over the keywords. It needs negatives."""
        return len(point.false_alarm_labels) / self.keyword_count / self.negative_hours

    def select_point(self, false_alarms_per_hour: float) -> OperatingPoint:
        """Return the point with the fewest misses within that rate, or else the lowest rate."""
        return min(
            reversed(self.points),
            key=lambda point: (
                max(self.compute_false_alarm_rate(point), false_alarms_per_hour),
                self.compute_miss_rate(point),
            ),
        )


def _schedule_segments(sources: StreamSources) -> list[tuple[Utterance, bool]]:
    """Space the keyword clips, which are marked true, evenly between all the other audio."""
    rng = random.Random(0)
    clips = rng.sample(sources.clips, len(sources.clips))
    negatives = [*sources.speech, *sources.other_words, *sources.noise]
    spacing = max(sum(item.seconds for item in negatives) / len(clips), SPEECH_SECONDS[0])
    fillers = []
    for negative in rng.sample(negatives, len(negatives)):
        count = max(1, round(negative.seconds / spacing))
        for index in range(count):
            start = negative.start + index * negative.seconds / count
            fillers.append(replace(negative, start=start, seconds=negative.seconds / count))
    schedule = [(index / len(clips), True, clip) for index, clip in enumerate(clips)]
    schedule += [(index / len(fillers), False, filler) for index, filler in enumerate(fillers)]
    return [(item, is_clip) for _, is_clip, item in sorted(schedule, key=lambda entry: entry[:2])]


def measure_curve(
    spotter: Spotter, sources: StreamSources, extra_thresholds: Sequence[float] = ()
) -> DetectionCurve:
    """Run ``sources`` as a stream, and count its errors at each threshold."""
    stream, rate = ScoreStream(spotter.network), spotter.sample_rate
    curve = DetectionCurve([], len(sources.labels) - 1, [], [], [], 0.0)
    spans, scores = [], []
    for utterance, is_clip in tqdm(_schedule_segments(sources), "Spotting", delay=2):
        start = stream.sample_count / rate
        if is_clip:
            label_index = sources.labels.index(str(utterance.label))
            spans.append(KeywordSpan(label_index, start, start + utterance.seconds))
            curve.clips.append(utterance)
        else:
            curve.negatives.append(utterance)
            curve.negative_starts.append(start)
        scores.append(stream.feed_samples(utterance.read_samples(rate)))
    probabilities = np.concatenate([*scores, stream.flush_tail()])
    for threshold in sorted({*THRESHOLDS.tolist(), *extra_thresholds}):
        detector = PeakDetector(threshold, stream.frame_seconds)
        peaks = detector.feed_frames(probabilities) + detector.flush_candidate()
        curve.points.append(_match_peaks(threshold, peaks, spans, stream.frame_seconds))
    return curve._replace(negative_hours=sum_hours(curve.negatives))


def _match_peaks(
    threshold: float, peaks: Sequence[Peak], spans: Sequence[KeywordSpan], frame_seconds: float
) -> OperatingPoint:
    starts = [span.start for span in spans]
    detected, confused, false_alarms = set[int](), set[int](), []
    for frame, label_index, _ in peaks:
        time = frame * frame_seconds
        started_count = bisect.bisect(starts, time)
        nearby = [
            index
            for index in range(max(0, started_count - 3), started_count)
            if time <= spans[index].end + MAX_LATENCY_SECONDS
        ]
        matching = [index for index in nearby if spans[index].label_index == label_index]
        if undetected := [index for index in matching if index not in detected]:
            detected.add(undetected[0])
        elif nearby and not matching and nearby[-1] not in detected | confused:
            confused.add(nearby[-1])
        else:
            false_alarms.append((label_index, time))
    is_missed = np.array([index not in detected for index in range(len(spans))])
    labels, times = np.reshape(false_alarms, (-1, 2)).T
    return OperatingPoint(threshold, is_missed, labels.astype(int), times, len(confused - detected))
