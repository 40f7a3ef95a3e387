import numpy as np
import pytest
import torch

from sb_espnet_ext.tasks.separation.metrics import compute_si_snr_improvement


def test_si_snr_improvement_on_known_signals():
    references = first, second = torch.randn(2, 200_000).numpy()
    mixture = first + second
    estimates = np.stack([3 * (second + 0.1 * first), first + 0.01 * second])  # 20 and 40 dB

    def compute_improvement(candidates):
        return compute_si_snr_improvement(mixture, references, candidates)

    assert compute_improvement(estimates) == pytest.approx(30, abs=0.1)
    assert compute_improvement(estimates[:1]) == pytest.approx(10, abs=0.1)
    assert compute_improvement(estimates[:0]) == 0
    assert compute_improvement(np.vstack([mixture, estimates])) == pytest.approx(30, abs=0.1)
