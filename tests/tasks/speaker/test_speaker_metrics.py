import numpy as np
import pytest
import torch
from espnet2.utils.eer import ComputeErrorRates, ComputeMinDcf
from speechbrain.utils.metric_stats import EER

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.speaker.metrics import (
    compute_cosine_scores,
    compute_detection_metrics,
    normalize_scores,
)


def test_eer_and_min_dcf_equal_those_of_the_toolkits():
    is_target = np.arange(3000) < 1000
    scores = (np.random.default_rng(0).normal(size=3000) + 2.5 * is_target).astype(np.float32)
    metrics = compute_detection_metrics(scores, is_target)
    eer, threshold = EER(torch.tensor(scores[is_target]), torch.tensor(scores[~is_target]))
    assert (metrics.eer, metrics.threshold) == pytest.approx((eer, threshold), abs=2e-3)
    min_dcf, _ = ComputeMinDcf(*ComputeErrorRates(scores, is_target.astype(int)), 0.01, 1, 1)
    assert metrics.min_dcf == pytest.approx(min_dcf)


def test_separable_equal_and_non_finite_scores():
    is_target = np.array([True, True, False, False])
    assert compute_detection_metrics(np.float32([0.9, 0.8, 0.2, 0.1]), is_target) == pytest.approx(
        (0, 0, 0.5)
    )
    assert compute_detection_metrics(np.float32([0.3] * 4), is_target)[:2] == (0.5, 1)
    with pytest.raises(InputError, match="diverged"):
        compute_detection_metrics(np.float32([np.nan] * 4), is_target)


def test_scores_in_blocks_follow_the_definitions():
    embeddings, cohort = torch.randn(2500, 8), torch.randn(30, 8)
    pairs = np.random.default_rng(0).integers(2500, size=(5000, 2), dtype=np.int32)
    cosines = compute_cosine_scores(embeddings, pairs)
    normalized = normalize_scores(cosines, embeddings, pairs, cohort, 10)
    for row in (0, 2048, 4999):
        sides = embeddings[pairs[row]]
        cosine = torch.cosine_similarity(*sides, dim=0)
        nearest = [torch.cosine_similarity(side, cohort).sort().values[-10:] for side in sides]
        expected = sum((cosine - top.mean()) / top.std() for top in nearest) / 2
        assert (cosines[row], normalized[row]) == pytest.approx(
            (cosine.item(), expected.item()), abs=1e-4
        )
