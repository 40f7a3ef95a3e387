"""Miss rate against false alarms per hour."""

from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from sb_espnet_ext.data.synthesis.streams import StreamSources
from sb_espnet_ext.tasks.kws.clips.metrics import (
    CONFUSION_PLOT,
    ClassificationEvaluator,
    plot_confusion,
    report_clips,
)
from sb_espnet_ext.tasks.kws.streams.curve import DetectionCurve, OperatingPoint, measure_curve
from sb_espnet_ext.tasks.kws.streams.inference import Spotter
from sb_espnet_ext.training.evaluation import Evaluation, FileWriter, Report, combine_reports
from sb_espnet_ext.training.evaluator import reject_model
from sb_espnet_ext.training.intervals import (
    Estimate,
    create_fields,
    estimate_event_rate,
    estimate_proportion,
)

MIN_NEGATIVE_SECONDS = 60  # less audio without keywords gives no interval of false alarms


def score_stream(
    model: Spotter,
    sources: StreamSources,
    target_rate: float,
    valid_curve: DetectionCurve | None = None,
) -> Evaluation:
    """Score the test split as a stream at the model's threshold, and its clips one by one.

    ``target_rate`` is the false alarms an hour at which ``misses_at_target_rate`` is measured.
    """
    model.stream(model.sample_rate)  # refuses an invalid threshold
    test, set_sources = sources.select_split("test"), sources.group_by_test_set()
    pooled_clips, set_clips = report_clips(model, test.clips)

    def create_report(curve: DetectionCurve, clips: Report) -> Report:
        stream = _report_curve(curve, sources.labels, model.threshold, target_rate)
        return Report(f"{clips.summary}\n{stream.summary}", stream.results | clips.results)

    measure = partial(measure_curve, model, extra_thresholds=[model.threshold])
    pooled_curve = measure(test)
    curves = {
        name: measure(item) if len(set_sources) > 1 else pooled_curve
        for name, item in set_sources.items()
    }
    test_sets = {name: create_report(curve, set_clips[name]) for name, curve in curves.items()}
    writers: dict[str, FileWriter] = {
        CONFUSION_PLOT: partial(plot_confusion, results=pooled_clips.results)
    }
    if all(curve.negatives for curve in curves.values()):
        plotted = ({"validation": valid_curve} if valid_curve else {}) | curves
        writers["misses.png"] = partial(_plot_curves, curves=plotted, threshold=model.threshold)
    pooled = create_report(pooled_curve, pooled_clips)
    return combine_reports(pooled, test_sets, sources.is_speaker_independent, writers)


def _estimate_false_alarm_rate(curve: DetectionCurve, point: OperatingPoint) -> Estimate:
    if curve.negative_hours * 3600 < MIN_NEGATIVE_SECONDS:
        return Estimate(curve.compute_false_alarm_rate(point) if curve.negatives else None)
    indices = np.searchsorted(curve.negative_starts[1:], point.false_alarm_times, side="right")
    return estimate_event_rate(
        np.bincount(indices, minlength=len(curve.negatives)),
        [curve.keyword_count * item.seconds / 3600 for item in curve.negatives],
        [item.speaker or str(item.path) for item in curve.negatives],
    )


def _report_curve(
    curve: DetectionCurve, labels: list[str], threshold: float, target_rate: float
) -> Report:
    point = next(point for point in curve.points if point.threshold == threshold)
    speakers = [clip.speaker for clip in curve.clips]
    clip_labels = np.array([clip.label for clip in curve.clips])
    # Each keyword at the threshold that meets the rate on the test itself, as papers report.
    is_missed_at_target, by_keyword = np.ones(len(curve.clips), bool), {}
    for index, label in enumerate(labels[1:], 1):
        is_spoken = clip_labels == label
        candidates = [
            item.is_missed[is_spoken]
            for item in curve.points
            if np.sum(item.false_alarm_labels == index) <= target_rate * curve.negative_hours
        ]
        is_missed_at_target[is_spoken] = min(candidates, key=np.count_nonzero, default=True)
        by_keyword[label] = {
            "spoken": int(is_spoken.sum()),
            "missed": int(point.is_missed[is_spoken].sum()),
            "false_alarms": int(np.sum(point.false_alarm_labels == index)),
            "missed_at_target_rate": int(is_missed_at_target[is_spoken].sum()),
        }
    misses = estimate_proportion(point.is_missed, speakers)
    false_alarms = _estimate_false_alarm_rate(curve, point)
    target_misses = estimate_proportion(is_missed_at_target, speakers)
    if false_alarms.interval is None:
        target_misses = Estimate(target_misses.value)
    results = {
        "threshold": threshold,
        **create_fields(misses=misses, false_alarms_per_hour=false_alarms),
        "confused": point.confusion_count,
        "hours": curve.negative_hours,
        **create_fields(misses_at_target_rate=target_misses),
        "by_keyword": by_keyword,
    }
    summary = (
        f"Misses at the threshold of {threshold:g}: {misses.format_text()}\n"
        f"False alarms an hour for each keyword: {false_alarms.format_text('.2f')} in "
        f"{curve.negative_hours:.3f} h without keywords"
    )
    return Report(summary, results)


class SpottingEvaluator(ClassificationEvaluator):
    data: StreamSources
    valid_curve: DetectionCurve | None = None

    def evaluate_model(self, model: Spotter) -> Evaluation:  # type: ignore[override]
        target_rate = self.recipe.load_value("false_alarms_per_hour")
        return score_stream(model, self.data, target_rate, self.valid_curve)

    def find_defect(self, model: object) -> None:
        """``select_threshold`` refuses a spotter that detects nothing, after any step count."""

    def select_threshold(self, model: Spotter) -> float:
        curve = self.valid_curve = measure_curve(model, self.data.select_split("valid"))
        target_rate = self.recipe.load_value("false_alarms_per_hour")
        point = curve.select_point(target_rate)
        if point.is_missed.all():
            defect = f"misses every keyword in {len(curve.clips)} validation clips"
            detecting = [item for item in curve.points if not item.is_missed.all()]
            if not detecting:
                reject_model(f"{defect} at every threshold")
            required_rate = min(map(curve.compute_false_alarm_rate, detecting))
            reject_model(
                f"{defect} at threshold {point.threshold:g}, which "
                f"false_alarms_per_hour={target_rate:g} selects",
                f"repeat the command with --false_alarms_per_hour {np.ceil(required_rate):.0f}",
            )
        return point.threshold


def _plot_curves(path: Path, curves: dict[str, DetectionCurve], threshold: float) -> None:
    figure = Figure(figsize=(6, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        false_alarm_rates = [curve.compute_false_alarm_rate(point) for point in curve.points]
        miss_percentages = [100 * curve.compute_miss_rate(point) for point in curve.points]
        is_marked = [point.threshold == threshold for point in curve.points]
        axes.plot(false_alarm_rates, miss_percentages, "o-", markevery=is_marked, label=name)
    axes.set_xscale("symlog", linthresh=1)
    axes.set(xlabel="false alarms an hour for each keyword", ylabel="missed, %", xlim=0, ylim=0)
    axes.legend(title=f"dots: threshold {threshold:g}")
    axes.grid(alpha=0.3)
    figure.savefig(path)
