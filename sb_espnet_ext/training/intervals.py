"""95% confidence intervals of error rates and means, from a bootstrap over speakers.

The percentiles of a bootstrap are too narrow with few speakers or few errors, and have no width
without errors. The bootstrap therefore supplies only the variance, and the interval is the exact
binomial or Poisson one for that variance (Korn and Graubard, 1998; Fay and Feuer, 1997).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

TAIL_PROBABILITY = 0.025
RESAMPLE_COUNT = 1000
MIN_ITEM_COUNT = 10  # fewer clips, utterances, trials or mixtures give no interval
MIN_SPEAKER_COUNT = 5  # with fewer speakers, the items are resampled
MAX_GROUP_COUNT = 1000
TOO_LITTLE_DATA = "too little data to measure"

type Interval = tuple[float, float]
type Speakers = Sequence[str | None]  # of each item; None if unknown


class Estimate(NamedTuple):
    """A measured value. ``interval`` is ``None`` if there is too little data."""

    value: float | None
    interval: Interval | None = None

    def format_text(self, format_spec: str = ".2%", unit: str = "") -> str:
        if self.interval is None:
            return TOO_LITTLE_DATA
        value, low, high = (format(number, format_spec) for number in (self.value, *self.interval))
        return f"{value}{unit} (95% CI {low} to {high})"


def create_fields(**estimates: Estimate) -> dict[str, Any]:
    """Return the fields ``NAME`` and ``NAME_interval`` of ``results.json``."""
    fields: dict[str, Any] = {}
    for name, (value, interval) in estimates.items():
        fields |= {name: value, f"{name}_interval": interval and list(interval)}
    return fields


def has_enough_speakers(speakers: Speakers) -> bool:
    return len(set(speakers) - {None}) >= MIN_SPEAKER_COUNT


@lru_cache(maxsize=2)
def _sample_weights(group_count: int) -> NDArray[np.float64]:
    probabilities, rng = np.full(group_count, 1 / group_count), np.random.default_rng(0)
    return rng.multinomial(group_count, probabilities, RESAMPLE_COUNT).astype(np.float64)


@dataclass(frozen=True)
class Bootstrap:
    """Resamples of independent groups of items, the same in every call."""

    groups: NDArray[np.intp]  # of each item
    weights: NDArray[np.float64]  # [resamples, groups]: how often each group is drawn

    @classmethod
    def from_speakers(
        cls, speakers: Speakers, max_group_count: int = MAX_GROUP_COUNT
    ) -> "Bootstrap":
        """Merging groups down to ``max_group_count`` bounds the time, and keeps the variance."""
        by_speaker = has_enough_speakers(speakers)
        indices: dict[object, int] = {}
        keys = (name if by_speaker and name else row for row, name in enumerate(speakers))
        groups = np.fromiter((indices.setdefault(key, len(indices)) for key in keys), np.intp)
        count = min(len(indices), max_group_count)
        shuffled = np.random.default_rng(0).permutation(len(indices))
        return cls(shuffled[groups] % count, _sample_weights(count))

    def compute_variance(self, resampled_values: NDArray[np.float64]) -> float:
        """Return the variance of the finite values, scaled so that normal quantiles act as t's."""
        count, values = self.weights.shape[1], resampled_values[np.isfinite(resampled_values)]
        if count < 2 or len(values) < 2:
            return 0.0
        scale = stats.t.isf(TAIL_PROBABILITY, count - 1) / stats.norm.isf(TAIL_PROBABILITY)
        return float(values.var() * scale**2 * count / (count - 1))

    def compute_ratio_variance(self, numerators: ArrayLike, denominators: ArrayLike) -> float:
        """Return the variance of ``sum(numerators) / sum(denominators)``."""
        numerator, denominator = (
            self.weights @ np.bincount(self.groups, np.asarray(values, np.float64))
            for values in (numerators, denominators)
        )
        return self.compute_variance(numerator[denominator > 0] / denominator[denominator > 0])


def compute_binomial_interval(proportion: float, variance: float, trial_count: float) -> Interval:
    """Return the Clopper-Pearson interval, at the effective sample size if that is smaller."""
    if variance > 0 and 0 < proportion < 1:
        trial_count = min(trial_count, proportion * (1 - proportion) / variance)
    successes, failures = proportion * trial_count, (1 - proportion) * trial_count
    low = stats.beta.ppf(TAIL_PROBABILITY, successes, failures + 1) if successes > 0 else 0
    high = stats.beta.isf(TAIL_PROBABILITY, successes + 1, failures) if failures > 0 else 1
    return float(low), float(high)


def compute_gamma_interval(rate: float, variance: float, increment: float) -> Interval:
    """Return the interval of a rate that one more error would raise by ``increment``.

    For ``variance = rate * increment`` it is the exact Poisson interval.
    """

    def compute_quantile(probability: float, mean: float, variance: float) -> float:
        return float(stats.gamma.ppf(probability, mean**2 / variance, scale=variance / mean))

    variance = max(variance, min(rate, increment) ** 2)
    low = compute_quantile(TAIL_PROBABILITY, rate, variance) if rate > 0 else 0.0
    return low, compute_quantile(1 - TAIL_PROBABILITY, rate + increment, variance + increment**2)


def estimate_proportion(is_counted: ArrayLike, speakers: Speakers) -> Estimate:
    """Estimate the fraction of items for which ``is_counted`` is true."""
    proportion, count = float(np.mean(np.asarray(is_counted))), len(speakers)
    if count < MIN_ITEM_COUNT:
        return Estimate(proportion)
    variance = Bootstrap.from_speakers(speakers).compute_ratio_variance(is_counted, np.ones(count))
    return Estimate(proportion, compute_binomial_interval(proportion, variance, count))


def estimate_error_rate(
    errors: ArrayLike, totals: ArrayLike, speakers: Speakers, error_size: float = 1
) -> Estimate:
    """Estimate ``sum(errors) / sum(totals)``, which may exceed 1, as WER and DER do.

    ``error_size`` is what one independent error adds to ``errors``. It sets the upper bound of a
    test with few errors.
    """
    total = float(np.asarray(totals).sum())
    rate = float(np.asarray(errors).sum()) / total if total else None
    if rate is None or len(speakers) < MIN_ITEM_COUNT:
        return Estimate(rate)
    variance = _compute_largest_variance(errors, totals, speakers)
    return Estimate(rate, compute_gamma_interval(rate, variance, error_size / total))


def estimate_event_rate(counts: ArrayLike, durations: ArrayLike, speakers: Speakers) -> Estimate:
    """Estimate the events per unit of ``durations``, whose sum must be positive."""
    total = float(np.asarray(durations).sum())
    rate = float(np.asarray(counts).sum()) / total
    variance = Bootstrap.from_speakers(speakers).compute_ratio_variance(counts, durations)
    return Estimate(rate, compute_gamma_interval(rate, max(variance, rate / total), 1 / total))


def estimate_mean(values: ArrayLike, speakers: Speakers) -> Estimate:
    mean, count = float(np.mean(np.asarray(values))), len(speakers)
    if count < MIN_ITEM_COUNT:
        return Estimate(mean)
    variance = _compute_largest_variance(values, np.ones(count), speakers)
    margin = float(stats.norm.isf(TAIL_PROBABILITY) * variance**0.5)
    return Estimate(mean, (mean - margin, mean + margin))


def _compute_largest_variance(
    numerators: ArrayLike, denominators: ArrayLike, speakers: Speakers
) -> float:
    """A few speakers can agree by chance, so the variance over items is a lower bound."""
    return max(
        Bootstrap.from_speakers(names).compute_ratio_variance(numerators, denominators)
        for names in (speakers, [None] * len(speakers))
    )
