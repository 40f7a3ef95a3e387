"""The back ends of the TCN's layers and of the mask, against their formulas."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from sb_espnet_ext.nnet.global_norm import compute_reference, prelu_global_norm
from sb_espnet_ext.nnet.kernels import tcn_tiles
from sb_espnet_ext.nnet.kernels.dispatch import can_use_triton
from sb_espnet_ext.nnet.padding import Padding

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
)


@pytest.fixture(autouse=True)
def _limit_programs(monkeypatch):
    """Make each interpreted program loop over several tiles of a small input."""
    if IS_INTERPRETED:
        monkeypatch.setattr(tcn_tiles, "MAX_PROGRAMS_PER_ITEM", 2)


def assert_matches_formula(function, formula, inputs):
    """Compare the output and all gradients with those of ``formula`` in float64."""
    output_grad, tolerance = torch.randn_like(inputs[0]), 1e-4
    if inputs[0].dtype == torch.bfloat16:
        # The CPU back end also rounds its intermediate tensors to bfloat16.
        tolerance = 1e-2 if can_use_triton(inputs[0]) else 0.1

    def compute_results(function, tensors):
        tensors = [tensor.detach().requires_grad_() for tensor in tensors]
        y = function(*tensors)
        assert y.dtype == tensors[0].dtype
        return y, *torch.autograd.grad(y, tensors, output_grad.to(y.dtype))

    references = compute_results(formula, [tensor.double() for tensor in inputs])
    for actual, expected in zip(compute_results(function, inputs), references, strict=True):
        assert (actual - expected).norm() <= tolerance * expected.norm()


def test_formula_equals_prelu_and_group_norm_of_each_item():
    x, slope, gain, bias = torch.randn(2, 9, 5), torch.tensor([0.3]), *torch.randn(2, 5)
    y = compute_reference(x, slope, gain, bias, Padding.from_counts(torch.tensor([9, 4]), 9), 1e-8)
    for index, count in enumerate([9, 4]):
        expected = F.group_norm(F.prelu(x[index, :count].T[None], slope), 1, gain, bias, 1e-8)
        assert_close(y[index], F.pad(expected[0].T, (0, 0, 0, 9 - count)))


@each_device
@pytest.mark.parametrize(
    ("channels", "slope", "dtype"),
    [(7, -0.3, torch.float32), (512, 0.25, torch.float32), (512, 0.25, torch.bfloat16)],
)
def test_norm_back_end_equals_formula(device, channels, slope, dtype):
    time = 3001 if device == "cuda" else 21
    x = torch.randn(3, time, channels, device=device).to(dtype)
    assert can_use_triton(x) == (IS_INTERPRETED or device == "cuda")
    padding = Padding.from_counts(torch.tensor([time, 1, time // 2], device=device), time)
    assert_matches_formula(
        lambda *inputs: prelu_global_norm(*inputs, padding, 1e-8),
        lambda *inputs: compute_reference(*inputs, padding, 1e-8),
        [x, torch.tensor([slope], device=device), *torch.randn(2, channels, device=device)],
    )


@each_device
@pytest.mark.parametrize(("taps", "dilation", "left"), [(3, 1, 1), (3, 32, 32), (2, 4, 4)])
def test_depthwise_back_end_equals_conv1d(device, taps, dilation, left):
    x = torch.randn(2, 3001 if device == "cuda" else 21, 300, device=device)
    if not can_use_triton(x):
        pytest.skip("runs on CUDA and in Triton's interpreter")
    from sb_espnet_ext.nnet.kernels.triton_tcn_depthwise import TritonDilatedDepthwise

    def convolve(x, weight):
        y = F.conv1d(x.mT, weight, padding=left, dilation=dilation, groups=300)
        return y.mT[:, : x.shape[1]]

    assert_matches_formula(
        lambda *inputs: TritonDilatedDepthwise.apply(*inputs, dilation, left),
        convolve,
        [x, torch.randn(300, 1, taps, device=device)],
    )


@each_device
@pytest.mark.parametrize(("speakers", "used_outputs"), [(1, [1]), (2, [2, 3]), (3, [0, 2, 3, 4])])
def test_relu_mask_back_end_equals_formula(device, speakers, used_outputs):
    inputs = list(torch.randn(1 + speakers, 2, 37, 16, device=device))
    if not can_use_triton(inputs[0]):
        pytest.skip("runs on CUDA and in Triton's interpreter")
    from sb_espnet_ext.nnet.kernels.triton_relu_mask import TritonReluMask

    def combine_outputs(outputs):
        return sum((index + 1) * outputs[index] for index in used_outputs)

    def compute_formula(x, *scores):
        masks = [score.relu() for score in scores]
        return combine_outputs([*masks, *(x * mask for mask in masks)])

    assert_matches_formula(
        lambda x, *scores: combine_outputs(TritonReluMask.apply(x, 16, *scores)),
        compute_formula,
        inputs,
    )


@pytest.mark.cuda
def test_new_lengths_compile_no_kernel(monkeypatch):
    from triton import knobs

    from sb_espnet_ext.nnet.kernels.triton_tcn_depthwise import TritonDilatedDepthwise

    def run_layers(batch, time):
        x = torch.randn(batch, time, 24, device="cuda", requires_grad=True)
        padding = Padding.from_counts(torch.full((batch,), time, device="cuda"), time)
        y = prelu_global_norm(x, x.new_ones(1), x.new_ones(24), x.new_ones(24), padding, 1e-8)
        TritonDilatedDepthwise.apply(y, x.new_ones(24, 1, 3), batch, batch).sum().backward()

    compilations = []
    monkeypatch.setattr(knobs.runtime, "jit_cache_hook", lambda **_: compilations.append(1))
    run_layers(2, 33)
    assert compilations
    compilations.clear()
    for batch, time in [(1, 1), (16, 64), (3, 5001)]:
        run_layers(batch, time)
    assert not compilations


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_triton_kernels_in_interpreter():
    """Triton reads TRITON_INTERPRET on import, so this takes a new process."""
    command = [sys.executable, "-m", "pytest", __file__, "-m", "not cuda", "-k", "back_end"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout
    assert "skipped" not in result.stdout
