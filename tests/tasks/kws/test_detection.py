"""From a spotter's frame scores to detections and to a threshold."""

import numpy as np
import pytest

from sb_espnet_ext.tasks.kws.streams.curve import DetectionCurve, OperatingPoint
from sb_espnet_ext.tasks.kws.streams.detector import PeakDetector


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_the_detector_reports_each_peak_once(chunk_size):
    def find_peaks(*keyword_scores):
        scores = np.array([np.zeros(len(keyword_scores[0])), *keyword_scores]).T
        detector, peaks = PeakDetector(0.5, 0.08), []
        for start in range(0, len(scores), chunk_size):
            peaks += detector.feed_frames(scores[start : start + chunk_size])
        return [(peak.frame, peak.label_index) for peak in peaks + detector.flush_candidate()]

    silence = [0] * 6
    assert find_peaks([0.49] * 9) == []
    assert find_peaks([0.6, 0.9, 0.4, *[0.6] * 20, 0.95, 0]) == [(1, 1)]
    assert find_peaks([0.9, *silence, 0.7]) == [(0, 1), (7, 1)]
    assert find_peaks([0.6, 0, 0, *silence], [0, 0, 0.8, *silence]) == [(2, 2)]


def test_the_threshold_has_the_fewest_misses_within_the_false_alarm_rate():
    error_counts = {0.2: (1, 9), 0.4: (2, 2), 0.6: (5, 1), 0.8: (9, 1)}
    points = [
        OperatingPoint(threshold, np.arange(20) < misses, *np.ones((2, false_alarms)), 0)
        for threshold, (misses, false_alarms) in error_counts.items()
    ]
    curve = DetectionCurve(points, 2, [], [], [], negative_hours=2)
    assert [curve.select_point(rate).threshold for rate in (9, 0.5, 0.1)] == [0.2, 0.4, 0.6]
