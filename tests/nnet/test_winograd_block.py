import copy

import pytest
import torch
from helpers import randomize_norms
from speechbrain.lobes.models.ResNet import ResNet

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet.kernels import cpu_winograd
from sb_espnet_ext.nnet.winograd_block import WinogradBlock


@pytest.mark.parametrize("bin_count", [7, 20])
@pytest.mark.parametrize("strides", [(1, 2, 1, 2), (2, 1, 2, 1)])
@torch.no_grad()
def test_the_output_is_that_of_speechbrains_resnet(bin_count, strides, monkeypatch):
    monkeypatch.setattr(cpu_winograd, "TILES_PER_BLOCK", 7)  # several blocks, the last partial
    sizes = {"channels": (128, 128, 136, 8), "block_sizes": (1, 1, 2, 1), "strides": strides}
    stock, lobe = ResNet(bin_count, **sizes), lobes.SEResNet(bin_count, **sizes)
    lobe.load_state_dict(randomize_norms(stock).eval().state_dict())
    lobe = lobes.Accelerated(lobe, "fp32")
    assert sum(isinstance(module, WinogradBlock) for module in lobe.modules()) == 4
    lobe = copy.deepcopy(lobe)
    for frame_count in (1, 5, 16, 53):
        features = torch.randn(1, frame_count, bin_count)
        expected = stock(features)
        assert (lobe(features) - expected).abs().max() < 3e-4 * expected.abs().max()
