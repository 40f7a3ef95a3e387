"""Confidence intervals of verification metrics, whose trials each depend on two speakers."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from sb_espnet_ext.tasks.speaker.trials import Trials
from sb_espnet_ext.training.intervals import (
    MIN_ITEM_COUNT,
    Bootstrap,
    Estimate,
    compute_binomial_interval,
    compute_gamma_interval,
)

TARGET_PRIOR = 0.01  # of minDCF, whose two costs are 1
FALSE_ALARM_WEIGHT = (1 - TARGET_PRIOR) / TARGET_PRIOR
# Resamples reweight histograms of this size, so that their cost is bounded for any trial count.
MAX_GROUP_COUNT = 100
MAX_THRESHOLD_COUNT = 300

type Rates = NDArray[np.float64]


def compute_curve_metrics(false_alarm_rates: Rates, miss_rates: Rates) -> tuple[float, float]:
    """Return the EER and the minDCF of error rates at decreasing thresholds."""
    eer = np.interp(0, false_alarm_rates - miss_rates, false_alarm_rates)
    return float(eer), float((miss_rates + false_alarm_rates * FALSE_ALARM_WEIGHT).min())


class TrialBootstrap:
    """Resamples speakers. A trial between two of them is drawn once for each pair of draws."""

    def __init__(self, trials: Trials) -> None:
        speakers = [utterance.speaker for utterance in trials.utterances]
        self.trials, self.bootstrap = trials, Bootstrap.from_speakers(speakers, MAX_GROUP_COUNT)
        weights = self.bootstrap.weights.T
        sides = np.sort(self.bootstrap.groups[trials.pairs], axis=1)
        codes, self.pair_indices = np.unique(sides @ [len(weights), 1], return_inverse=True)
        first, second = np.divmod(codes, len(weights))
        is_one_group = (first == second)[:, None]
        by_speaker = weights[first] * np.where(is_one_group, 1, weights[second])
        by_pair = np.where(is_one_group, 1, np.random.default_rng(0).poisson(1, by_speaker.shape))
        self.pair_weights = np.hstack([by_speaker, by_pair])  # [pairs of groups, resamples]

    def estimate_metrics(
        self, scores: NDArray[np.float32], eer: float, min_dcf: float
    ) -> tuple[Estimate, Estimate]:
        """Add the intervals to the EER and the minDCF of ``scores``."""
        is_target = self.trials.is_target
        target_count, nontarget_count = int(is_target.sum()), int((~is_target).sum())
        smaller_count = min(target_count, nontarget_count)
        if smaller_count < MIN_ITEM_COUNT:
            return Estimate(eer), Estimate(min_dcf)
        # The curve's corners are at target scores. Low miss rates get the finest steps.
        ranks = np.geomspace(1, target_count, MAX_THRESHOLD_COUNT).round().astype(int)
        corners = np.unique(np.sort(scores[is_target])[ranks - 1])
        thresholds = np.union1d(corners, np.nextafter(corners, np.float32(np.inf)))
        bins = len(thresholds) - np.searchsorted(thresholds, scores, side="right")
        miss_rates = 1 - self._resample_rates(bins, len(thresholds) + 1, is_target)
        false_alarm_rates = self._resample_rates(bins, len(thresholds) + 1, ~is_target)
        metrics = np.array(list(map(compute_curve_metrics, false_alarm_rates, miss_rates)))
        metrics[np.isnan(metrics).any(axis=1)] = np.nan
        eer_variance, cost_variance = map(self._compute_variance, metrics.T)
        # The EER averages the errors of both classes, but only one class bounds an EER of 0.
        eer_count = 2 * smaller_count if eer > 0 else smaller_count
        increment = max(
            1 / self._count_independent_trials(min_dcf, target_count),
            FALSE_ALARM_WEIGHT / nontarget_count,
        )
        low, high = compute_gamma_interval(min_dcf, cost_variance, increment)
        # A minimum over thresholds is biased downward, as those of the resamples are.
        high += max(0.0, min_dcf - float(np.nanmean(metrics[:, 1])))
        return (
            self._estimate_proportion(eer, eer_variance, eer_count),
            Estimate(min_dcf, (low, min(high, 1.0))),  # rejecting every trial costs 1
        )

    def estimate_errors(self, is_accepted: NDArray[np.bool_]) -> tuple[Estimate, Estimate]:
        """Return the miss rate and the false alarm rate."""
        is_correct, estimates = is_accepted == self.trials.is_target, []
        for mask in (self.trials.is_target, ~self.trials.is_target):
            count = int(mask.sum())
            rate = float(np.mean(~is_correct[mask])) if count else None
            if rate is None or count < MIN_ITEM_COUNT:
                estimates.append(Estimate(rate))
                continue
            resampled = self._resample_rates(is_correct.astype(np.intp), 2, mask)[:, 1]
            variance = self._compute_variance(resampled)
            estimates.append(self._estimate_proportion(rate, variance, count))
        return estimates[0], estimates[1]

    def _resample_rates(
        self, bins: NDArray[np.intp], bin_count: int, mask: NDArray[np.bool_]
    ) -> Rates:
        """Return the fraction of the trials in ``mask`` below each bin edge, for each resample."""
        histograms = sparse.csr_array(
            (np.ones(mask.sum()), (bins[mask] + 1, self.pair_indices[mask])),
            (bin_count + 1, len(self.pair_weights)),
        )
        counts = (histograms @ self.pair_weights).T.cumsum(axis=1)
        with np.errstate(invalid="ignore"):  # a resample without such trials is NaN, and ignored
            return np.asarray(counts / counts[:, -1:])

    def _compute_variance(self, resampled_values: Rates) -> float:
        """Resampling both sides counts a pair's own variance three times, and once is removed.

        Removing it twice is unbiased, but then the intervals of 15 speakers cover only 90%.
        """
        by_speaker, by_pair = map(self.bootstrap.compute_variance, np.split(resampled_values, 2))
        return max(by_speaker - by_pair, by_speaker / 3)

    def _count_independent_trials(self, rate: float, trial_count: int) -> int:
        """Without errors the correlation of trials is unknown, so each utterance counts once."""
        return trial_count if 0 < rate < 1 else min(trial_count, len(self.trials.utterances))

    def _estimate_proportion(self, rate: float, variance: float, trial_count: int) -> Estimate:
        count = self._count_independent_trials(rate, trial_count)
        return Estimate(rate, compute_binomial_interval(rate, variance, count))
