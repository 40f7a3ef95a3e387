"""Accuracy and the confusion matrix."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.corpora.file_names import normalize_label
from sb_espnet_ext.data.utterance import Utterance, iter_samples, select_split
from sb_espnet_ext.tasks.kws.clips.data import SILENCE_LABEL, UNKNOWN_LABEL
from sb_espnet_ext.tasks.kws.clips.inference import Classification, Classifier
from sb_espnet_ext.training.evaluation import (
    Evaluation,
    Report,
    add_resampling_unit,
    combine_reports,
    report_test_sets,
)
from sb_espnet_ext.training.evaluator import Evaluator, sample_checked_items
from sb_espnet_ext.training.intervals import create_fields, estimate_proportion

CONFUSION_PLOT = "confusion_matrix.png"
MAX_ANNOTATED_CLASSES = 40


def _predict_labels(model: Classifier, clips: Sequence[Utterance]) -> list[str]:
    rate = model.sample_rate
    return [result.label for result in model.classify(iter_samples(clips, rate), rate)]


def score_clips(
    model: Classifier, clips: Sequence[Utterance], is_speaker_independent: bool | None
) -> Evaluation:
    """Compute the accuracy and the confusion matrix. Each clip's label is one of the model's."""
    pooled, test_sets = report_clips(model, clips)
    writers = {CONFUSION_PLOT: partial(plot_confusion, results=pooled.results)}
    return combine_reports(pooled, test_sets, is_speaker_independent, writers)


def report_clips(model: Classifier, clips: Sequence[Utterance]) -> tuple[Report, dict[str, Report]]:
    """Return the report of all clips, and that of each test set."""
    indices = {label: index for index, label in enumerate(model.labels)}
    expected = np.array([indices[str(clip.label)] for clip in clips])
    predicted = np.array([indices[label] for label in _predict_labels(model, clips)])

    def create_report(rows: list[int]) -> Report:
        speakers = [clips[row].speaker for row in rows]
        accuracy = estimate_proportion(expected[rows] == predicted[rows], speakers)
        counts = np.zeros((len(model.labels), len(model.labels)), np.int64)
        np.add.at(counts, (expected[rows], predicted[rows]), 1)
        results = {"clips": len(rows), "labels": list(model.labels), "confusion": counts.tolist()}
        summary = f"Test accuracy: {accuracy.format_text()} on {len(rows)} clips"
        if accuracy.interval is None:
            summary += f", of which {counts.trace()} are correct"
        report = Report(summary, create_fields(accuracy=accuracy) | results)
        return add_resampling_unit(report, speakers)

    return report_test_sets(clips, create_report)


class ClassificationEvaluator(Evaluator[Any, Any]):
    def evaluate_model(self, model: Classifier) -> Evaluation:
        clips = select_split(self.data.clips, "test")
        return score_clips(model, clips, self.data.is_speaker_independent)

    def find_defect(self, model: Classifier) -> str | None:
        # By label, so that a rare keyword is checked among any number of other words.
        groups = defaultdict(list)
        for clip in select_split(self.data.clips, "valid"):
            groups[clip.label].append(clip)
        clips = [clip for group in groups.values() for clip in sample_checked_items(group)]
        predicted = set(_predict_labels(model, clips))
        if predicted <= {UNKNOWN_LABEL, SILENCE_LABEL} < {*groups, UNKNOWN_LABEL, SILENCE_LABEL}:
            return f"misses every keyword in {len(clips)} validation clips"
        if len(predicted) == 1 < len(groups):
            return f"gives all of {len(clips)} validation clips the label {predicted.pop()!r}"
        return None

    @staticmethod
    def describe_changes(
        info: ModelInfo,
        files: Sequence[Path],
        before: list[Classification],
        after: list[Classification],
    ) -> str:
        labels = np.array([[result.label for result in results] for results in (before, after)])
        description = f"{np.mean(labels[0] != labels[1]):.2%} change their label"
        expected = np.array([normalize_label(path.absolute().parent.name) for path in files])
        is_labeled = np.isin(expected, info.labels)
        if is_labeled.any():
            old, new = (labels == expected)[:, is_labeled].mean(axis=1)
            description += f"; by their directory names, accuracy goes from {old:.2%} to {new:.2%}"
        return description


def plot_confusion(path: Path, results: Mapping[str, Any]) -> None:
    """scikit-learn's own display cannot color by row fraction while it prints counts."""
    counts, labels = np.array(results["confusion"]), results["labels"]
    title = f"{counts.trace()} of {counts.sum()} clips are correct"
    size = 3 + 0.35 * min(len(labels), MAX_ANNOTATED_CLASSES)
    figure = Figure(figsize=(size, size), layout="constrained")
    axes = figure.subplots()
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted label", ylabel="true label", title=title)
    if len(labels) <= MAX_ANNOTATED_CLASSES:
        axes.set_xticks(range(len(labels)), labels, rotation=90, parse_math=False)
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        for row, column in np.argwhere(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=color)
    figure.savefig(path)
