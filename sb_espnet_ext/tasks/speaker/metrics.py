"""Scores of verification trials, and their EER and minDCF."""

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.metrics import DetCurveDisplay, roc_curve
from torch import Tensor

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.utterance import Utterance, iter_samples
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.tasks.speaker.cohort import compute_cohort
from sb_espnet_ext.tasks.speaker.data import SpeakerData, find_test_set_rows
from sb_espnet_ext.tasks.speaker.inference import Verifier, normalize_embeddings
from sb_espnet_ext.tasks.speaker.trial_intervals import TrialBootstrap, compute_curve_metrics
from sb_espnet_ext.tasks.speaker.trials import Trials
from sb_espnet_ext.training.evaluation import (
    Evaluation,
    Report,
    add_resampling_unit,
    combine_reports,
)
from sb_espnet_ext.training.evaluator import Evaluator, sample_checked_items
from sb_espnet_ext.training.intervals import Estimate, create_fields

ROWS_PER_BLOCK = 2048  # bounds memory, and fits the cache
MAX_CONSTANT_DEVIATION = 1e-4  # between unit embeddings that differ only by rounding

Scores = NDArray[np.float32]


class DetectionMetrics(NamedTuple):
    eer: float
    min_dcf: float
    threshold: float  # at the EER: a score of at least this is accepted


def compute_cosine_scores(embeddings: Tensor, pairs: NDArray[np.int32]) -> Scores:
    """Return the cosine of each pair of rows."""
    normalized, scores = F.normalize(embeddings), torch.empty(len(pairs))
    blocks = torch.from_numpy(pairs).split(ROWS_PER_BLOCK), scores.split(ROWS_PER_BLOCK)
    for block, out in zip(*blocks, strict=True):
        torch.linalg.vecdot(*(normalized.index_select(0, side) for side in block.T), out=out)
    return scores.numpy()


def normalize_scores(
    scores: Scores, embeddings: Tensor, pairs: NDArray[np.int32], cohort: Tensor, top_count: int
) -> Scores:
    """Apply adaptive symmetric normalization, with each side's ``top_count`` nearest in cohort."""
    cohort, top_count = F.normalize(cohort), min(top_count, len(cohort))
    statistics = [
        torch.stack(torch.std_mean((block @ cohort.T).topk(top_count).values, dim=1))
        for block in F.normalize(embeddings).split(ROWS_PER_BLOCK)
    ]
    deviations, means = torch.cat(statistics, dim=1).numpy()
    return np.mean((scores[:, None] - means[pairs]) / deviations.clip(min=1e-6)[pairs], axis=1)


def compute_detection_metrics(scores: Scores, is_target: NDArray[np.bool_]) -> DetectionMetrics:
    """SpeechBrain's ``EER`` and ``minDCF`` take memory in trials times thresholds."""
    if not np.isfinite(scores).all():
        raise InputError("the embeddings are not finite: training has diverged, so lower lr")
    false_alarm_rates, hit_rates, thresholds = roc_curve(is_target, scores, drop_intermediate=False)
    miss_rates = 1 - hit_rates
    # The mean of both sides of the crossing, so that separable scores get one inside their gap.
    crossing = np.argmax(false_alarm_rates[1:] >= miss_rates[1:]) + 1
    threshold = float(thresholds[crossing : crossing + 2].mean())
    return DetectionMetrics(*compute_curve_metrics(false_alarm_rates, miss_rates), threshold)


class Cohort(NamedTuple):
    """The arguments of ``normalize_scores``."""

    embeddings: Tensor
    top_count: int


def score_trials(
    model: Verifier,
    trials: Trials,
    is_speaker_independent: bool | None,
    cohort: Cohort | None = None,
) -> Evaluation:
    """Compute EER and minDCF, and the error rates at the model's threshold, if it has one."""
    if model.threshold is not None:
        model.compare(np.ones(1, np.float32), np.ones(1, np.float32))  # refuses an invalid one
    embeddings = _embed_utterances(model, trials.utterances)
    scores = {"cosine": compute_cosine_scores(embeddings, trials.pairs)}
    if cohort:
        scores["as_norm"] = normalize_scores(scores["cosine"], embeddings, trials.pairs, *cohort)

    def create_report(rows: NDArray[np.intp]) -> Report:
        indices, pairs = np.unique(trials.pairs[rows], return_inverse=True)
        utterances = [trials.utterances[index] for index in indices]
        subset = Trials(utterances, pairs.reshape(-1, 2).astype(np.int32), trials.is_target[rows])
        subset_scores = {name: values[rows] for name, values in scores.items()}
        return _create_report(subset, subset_scores, model.threshold, is_speaker_independent)

    pooled, set_rows = create_report(np.arange(len(trials.pairs))), find_test_set_rows(trials)
    test_sets = {
        name: create_report(rows) if len(set_rows) > 1 else pooled
        for name, rows in set_rows.items()
    }
    writers = {
        "scores.txt": partial(_write_scores, trials=trials, scores=scores),
        "det.png": partial(_plot_det_curves, is_target=trials.is_target, scores=scores),
    }
    return combine_reports(pooled, test_sets, is_speaker_independent, writers)


def _create_report(
    trials: Trials,
    scores: Mapping[str, Scores],
    threshold: float | None,
    is_speaker_independent: bool | None,
) -> Report:
    bootstrap, lines = TrialBootstrap(trials), []
    results: dict[str, Any] = {}
    for name, values in scores.items():
        eer = min_dcf = Estimate(None)
        if trials.has_both_classes():
            metrics = compute_detection_metrics(values, trials.is_target)
            eer, min_dcf = bootstrap.estimate_metrics(values, metrics.eer, metrics.min_dcf)
        results[name] = create_fields(eer=eer, min_dcf=min_dcf)
        lines.append(
            f"Test EER: {eer.format_text()}, minDCF: {min_dcf.format_text('.3f')} ({name})"
        )
    speaker_count = trials.count_speakers()
    speaker_noun = "unseen speakers" if is_speaker_independent else "speakers"
    lines.append(f"on {len(trials.pairs)} trials of {speaker_count} {speaker_noun}")
    misses = false_alarms = Estimate(None)
    if threshold is not None:
        misses, false_alarms = bootstrap.estimate_errors(scores["cosine"] >= threshold)
        lines.append(
            f"At the threshold of {threshold:.3f}, misses: {misses.format_text()}, "
            f"false alarms: {false_alarms.format_text()}"
        )
    results |= {
        "threshold": threshold,
        **create_fields(misses=misses, false_alarms=false_alarms),
        "trials": len(trials.pairs),
        "speakers": speaker_count,
    }
    speakers = [utterance.speaker for utterance in trials.utterances]
    return add_resampling_unit(Report("\n".join(lines), results), speakers)


class VerificationEvaluator(Evaluator[SpeakerData, Verifier]):
    def evaluate_model(self, model: Verifier) -> Evaluation:
        size, top_count = self.recipe.load_values("cohort_size", "cohort_top").values()
        cohort = None
        if min(size, top_count) > 1:
            has_file_count = "cohort_files" in self.recipe.keys
            file_count = self.recipe.load_value("cohort_files") if has_file_count else 1
            embed = partial(_embed_utterances, model)
            cohort = Cohort(compute_cohort(embed, self.data.train, size, file_count), top_count)
        return score_trials(model, self.data.test, self.data.is_speaker_independent, cohort)

    def find_defect(self, model: Verifier) -> str | None:
        utterances = sample_checked_items(self.data.valid.utterances)
        embeddings = F.normalize(_embed_utterances(model, utterances))
        if not torch.allclose(embeddings, embeddings[:1], atol=MAX_CONSTANT_DEVIATION):
            return None
        return f"gives all of {len(utterances)} validation utterances the same embedding"

    def select_threshold(self, model: Verifier) -> float:
        """Return the cosine at which misses and false alarms are equally likely."""
        trials = self.data.valid
        scores = compute_cosine_scores(_embed_utterances(model, trials.utterances), trials.pairs)
        return compute_detection_metrics(scores, trials.is_target).threshold

    @staticmethod
    def describe_changes(
        info: ModelInfo, files: Sequence[Path], before: list[Samples], after: list[Samples]
    ) -> str:
        old, new = normalize_embeddings(np.array(before)), normalize_embeddings(np.array(after))
        cosines = (old * new).sum(1)
        text = f"embeddings keep a cosine of {cosines.mean():.4f}, at least {cosines.min():.4f}"
        if info.threshold is not None and len(old) > 1:
            is_changed = (old @ old.T >= info.threshold) != (new @ new.T >= info.threshold)
            fraction = is_changed[np.triu_indices(len(old), 1)].mean()
            text += f"; {fraction:.2%} of pairs change decision"
        return text


def _embed_utterances(model: Verifier, utterances: Sequence[Utterance]) -> Tensor:
    """Every trial is scored, as in published protocols, even one with too little speech."""
    model, rate = copy.copy(model), model.sample_rate
    model.min_speech_seconds = 0
    return torch.from_numpy(model.embed(iter_samples(utterances, rate), rate))


def _write_scores(path: Path, trials: Trials, scores: Mapping[str, Scores]) -> None:
    ids = [utterance.id for utterance in trials.utterances]
    rows = zip(*trials.pairs.T, trials.is_target, *scores.values(), strict=True)
    line = "{}\t{}\t{}" + "\t{:.5f}" * len(scores)
    write_lines(
        path,
        (
            line.format(ids[first], ids[second], "target" if is_target else "nontarget", *values)
            for first, second, is_target, *values in rows
        ),
    )


def _plot_det_curves(
    path: Path, is_target: NDArray[np.bool_], scores: Mapping[str, Scores]
) -> None:
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.subplots()
    for name, values in scores.items():
        false_alarm_rates, hit_rates, _ = roc_curve(is_target, values)
        DetCurveDisplay(fpr=false_alarm_rates, fnr=1 - hit_rates).plot(axes, name=name)
    axes.set(xlabel="false alarms", ylabel="misses", xlim=(-3.3, 0.3), ylim=(-3.3, 0.3))
    axes.legend(loc="upper right")
    axes.grid(alpha=0.3)
    figure.savefig(path)
