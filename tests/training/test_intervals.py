"""The intervals against SciPy's exact ones, and their coverage in simulations."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.tasks.speaker.metrics import compute_detection_metrics
from sb_espnet_ext.tasks.speaker.trial_intervals import TrialBootstrap
from sb_espnet_ext.tasks.speaker.trials import Trials
from sb_espnet_ext.training.intervals import (
    estimate_error_rate,
    estimate_event_rate,
    estimate_mean,
    estimate_proportion,
)

SPEAKER_COUNT, ITEMS_PER_SPEAKER = 20, 30
SPEAKERS = [str(speaker) for speaker in range(SPEAKER_COUNT) for _ in range(ITEMS_PER_SPEAKER)]
SHAPE = SPEAKER_COUNT, ITEMS_PER_SPEAKER
# Three standard deviations below 95%, for 200 simulations.
SIMULATION_COUNT, MIN_COVERAGE = 200, 0.9


def compute_coverage(estimates, expected):
    return np.mean([item.interval[0] <= expected <= item.interval[1] for item in estimates])


@pytest.mark.parametrize("correct_count", [0, 24])
def test_a_test_without_variation_gets_the_exact_binomial_bound(correct_count):
    estimate = estimate_proportion(np.arange(24) < correct_count, [None] * 24)
    assert estimate.interval == pytest.approx(stats.binomtest(correct_count, 24).proportion_ci())


def test_no_event_gets_the_exact_poisson_bound():
    estimate = estimate_event_rate([0, 0], [1.5, 0.5], [None] * 2)
    assert estimate == (0, (0, pytest.approx(-np.log(0.025) / 2)))
    assert estimate.format_text(".2f") == "0.00 (95% CI 0.00 to 1.84)"


def test_four_items_are_too_little_data():
    ones, speakers = np.ones(4), [None] * 4
    for estimate in (
        estimate_proportion(ones, speakers),
        estimate_mean(ones, speakers),
        estimate_error_rate(ones, ones, speakers),
    ):
        assert estimate == (1, None)
        assert estimate.format_text() == "too little data to measure"


def test_an_error_rate_can_exceed_one_or_have_no_reference():
    value, (low, high) = estimate_error_rate([3] * 20, [2] * 20, [None] * 20)
    assert 1 < low < value == 1.5 < high
    assert estimate_error_rate([1] * 20, [0] * 20, [None] * 20) == (None, None)


def test_resampling_speakers_covers_correlated_errors_and_resampling_items_does_not():
    rng = np.random.default_rng(0)
    tests = [
        (rng.random(SHAPE) < rng.beta(1, 5, (SPEAKER_COUNT, 1))).ravel()
        for _ in range(SIMULATION_COUNT)
    ]
    by_speaker = [estimate_proportion(errors, SPEAKERS) for errors in tests]
    assert MIN_COVERAGE < compute_coverage(by_speaker, 1 / 6) < 0.995
    assert by_speaker[0] == estimate_proportion(tests[0], SPEAKERS)
    by_item = [estimate_proportion(errors, [None] * len(errors)) for errors in tests[:30]]
    assert compute_coverage(by_item, 1 / 6) < 0.85


@pytest.mark.parametrize("rate", [0.0005, 0.1])
def test_error_and_event_rates_are_covered(rate):
    rng, speakers, estimates = np.random.default_rng(0), SPEAKERS[::6], []
    for _ in range(SIMULATION_COUNT):
        totals = rng.integers(3, 30, (SPEAKER_COUNT, 5))
        errors = rng.poisson(rate * totals * rng.gamma(4, 1 / 4, (SPEAKER_COUNT, 1)))
        arguments = errors.ravel(), totals.ravel(), speakers
        estimates.append((estimate_error_rate(*arguments), estimate_event_rate(*arguments)))
    for column in zip(*estimates, strict=True):
        assert compute_coverage(column, rate) > MIN_COVERAGE


def test_a_mean_gets_students_interval():
    values = np.random.default_rng(0).normal(8, 3, 15)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate_mean(values, [None] * 15).interval == pytest.approx(expected, abs=0.1)


def simulate_trials(rng, speaker_count, trial_count):
    """Targets are N(3, 1) and non-targets N(0, 1). Speakers cause a quarter of each variance."""
    utterances = [
        Utterance(str(index), Path(), 1, "test", speaker=str(index // 20))
        for index in range(20 * speaker_count)
    ]
    is_target = np.arange(trial_count) % 2 == 0
    first = rng.integers(speaker_count, size=trial_count)
    second = (first + ~is_target * rng.integers(1, speaker_count, trial_count)) % speaker_count
    target_effects, effects = rng.normal(0, [[0.5], [0.5 / 2**0.5]], (2, speaker_count))
    scores = np.where(is_target, 3 + target_effects[first], effects[first] + effects[second])
    scores += rng.normal(0, 0.75**0.5, trial_count)
    pairs = 20 * np.stack([first, second], 1) + rng.integers(20, size=(trial_count, 2))
    return Trials(utterances, pairs.astype(np.int32), is_target), scores.astype(np.float32)


def test_verification_metrics_are_covered():
    rng, rows = np.random.default_rng(0), []
    for _ in range(40):
        trials, scores = simulate_trials(rng, 15, 4000)
        bootstrap = TrialBootstrap(trials)
        eer, min_dcf, _ = compute_detection_metrics(scores, trials.is_target)
        estimates = bootstrap.estimate_metrics(scores, eer, min_dcf)
        rows.append((*estimates, *bootstrap.estimate_errors(scores >= 2)))
    thresholds = np.linspace(0, 6, 1000)
    costs = stats.norm.cdf(thresholds - 3) + 99 * stats.norm.sf(thresholds)
    expected = stats.norm.sf(1.5), costs.min(), stats.norm.sf(1), stats.norm.sf(2)
    for estimates, value in zip(zip(*rows, strict=True), expected, strict=True):
        assert compute_coverage(estimates, value) >= 0.85
        width = np.median([np.ptp(estimate.interval) for estimate in estimates])
        assert width < 2 * 3.92 * np.std([estimate.value for estimate in estimates])
