"""SI-SNR improvement, diarization error rate and counting accuracy."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import fast_bss_eval
import numpy as np
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.corpora.librimix import Mixture
from sb_espnet_ext.data.corpora.rttm import format_rttm
from sb_espnet_ext.data.turns import Turn
from sb_espnet_ext.filesystem import write_text_atomically
from sb_espnet_ext.tasks.separation.data import select_mixtures
from sb_espnet_ext.tasks.separation.inference import Separator
from sb_espnet_ext.training.evaluation import Evaluation, Report, combine_reports, report_test_sets
from sb_espnet_ext.training.evaluator import Evaluator, sample_checked_items
from sb_espnet_ext.training.intervals import (
    Estimate,
    create_fields,
    estimate_error_rate,
    estimate_mean,
    estimate_proportion,
)

SECONDS_PER_ERROR = 1.0  # the assumed length of one diarization error, for the bound at DER 0


def compute_si_snr_improvement(mixture: Samples, references: Samples, estimates: Samples) -> float:
    """Return the mean over the true speakers, in dB, under the best assignment of estimates.

    A speaker without an estimate gets the mixture, and so an improvement of 0 dB.
    """
    candidates = np.vstack([mixture, estimates]).astype(np.float64)
    si_snr = -fast_bss_eval.numpy.si_sdr_loss(
        candidates, references.astype(np.float64), zero_mean=True, clamp_db=100, pairwise=True
    )  # [reference, candidate]
    improvements = si_snr[:, 1:] - si_snr[:, :1]
    assignment = linear_sum_assignment(improvements, maximize=True)
    return float(improvements[assignment].sum() / len(references))


def create_annotation(turns: Iterable[Turn]) -> Annotation:
    annotation = Annotation()
    for speaker, start, end in turns:
        annotation[Segment(start, end), speaker] = speaker
    return annotation


class MixtureScore(NamedTuple):
    speaker_count: int
    is_count_correct: bool
    si_snr_improvement: float | None  # of two or more speakers
    error_seconds: float
    speech_seconds: float
    reference_rttm: str
    hypothesis_rttm: str


def _score_mixture(model: Separator, mixture: Mixture) -> MixtureScore:
    rate, count, name = model.sample_rate, len(mixture.sources), quote(mixture.audio.id)
    samples, expected_turns = mixture.audio.read_samples(rate), mixture.find_turns(rate)
    sources, turns = model.separate(samples, rate)
    seconds = DiarizationErrorRate(collar=0.0, skip_overlap=False).compute_components(
        create_annotation(expected_turns),
        create_annotation(turns),
        uem=Timeline([Segment(0, mixture.audio.seconds)]),
    )
    improvement = None
    if count > 1:
        references = np.stack([source.read_samples(rate) for source in mixture.sources])
        improvement = compute_si_snr_improvement(samples, references, sources)
    return MixtureScore(
        count,
        len(sources) == count,
        improvement,
        seconds["false alarm"] + seconds["missed detection"] + seconds["confusion"],
        seconds["total"],
        format_rttm(name, expected_turns),
        format_rttm(name, turns),
    )


def _create_report(scores: Sequence[MixtureScore]) -> Report:
    """Mixtures are resampled, since a corpus does not name the speakers of their sources."""

    def estimate_accuracy(items: Sequence[MixtureScore]) -> Estimate:
        return estimate_proportion([item.is_count_correct for item in items], [None] * len(items))

    groups = {
        count: [score for score in scores if score.speaker_count == count]
        for count in sorted({score.speaker_count for score in scores})
    }
    improvements = {
        count: estimate_mean(np.array([s.si_snr_improvement for s in group]), [None] * len(group))
        for count, group in groups.items()
        if count > 1
    }
    errors, totals = np.array([(score.error_seconds, score.speech_seconds) for score in scores]).T
    der = estimate_error_rate(errors, totals, [None] * len(scores), SECONDS_PER_ERROR)
    accuracy = estimate_accuracy(scores)
    accuracies = {count: estimate_accuracy(group) for count, group in groups.items()}
    results = {
        "mixtures": len(scores),
        **_create_fields_by_count("si_snri_by_speakers", improvements),
        **create_fields(der=der, counting_accuracy=accuracy),
        **_create_fields_by_count("counting_accuracy_by_speakers", accuracies),
        "resampled_by_speaker": False,
    }
    lines = [
        f"SI-SNRi, {count} speakers: {improvement.format_text('.2f', ' dB')}"
        for count, improvement in improvements.items()
    ]
    lines += [
        f"DER: {der.format_text()}",
        f"Counting accuracy: {accuracy.format_text()} on {len(scores)} mixtures",
    ]
    return Report("\n".join(lines), results)


def _create_fields_by_count(name: str, estimates: Mapping[int, Estimate]) -> dict[str, Any]:
    fields: dict[str, Any] = {key: {} for key in create_fields(**{name: Estimate(None)})}
    for count, estimate in estimates.items():
        for key, value in create_fields(**{name: estimate}).items():
            fields[key][str(count)] = value
    return fields


def score_mixtures(
    model: Separator, mixtures: Sequence[Mixture], is_speaker_independent: bool | None
) -> Evaluation:
    """Separate the mixtures without their speaker counts. The files are both RTTM files."""
    scores = [_score_mixture(model, mixture) for mixture in tqdm(mixtures, "Testing", delay=2)]
    reports = report_test_sets(
        [mixture.audio for mixture in mixtures],
        lambda rows: _create_report([scores[row] for row in rows]),
    )
    texts = {
        "reference.rttm": "".join(score.reference_rttm for score in scores),
        "hypothesis.rttm": "".join(score.hypothesis_rttm for score in scores),
    }
    writers = {name: partial(write_text_atomically, text=text) for name, text in texts.items()}
    return combine_reports(*reports, is_speaker_independent, writers)


class SeparationEvaluator(Evaluator[list[Mixture], Separator]):
    def evaluate_model(self, model: Separator) -> Evaluation:
        mixtures = select_mixtures(self.data, "test")
        return score_mixtures(model, mixtures, mixtures[0].is_speaker_independent)

    def find_defect(self, model: Separator) -> str | None:
        mixtures = sample_checked_items(select_mixtures(self.data, "valid"))
        rate = model.sample_rate
        if any(len(model.separate(item.audio.read_samples(rate), rate)[0]) for item in mixtures):
            return None
        return f"finds no speaker in any of {len(mixtures)} validation mixtures"
