"""Each Triton back end against its formula: on CUDA, and on a CPU in Triton's interpreter."""

import copy
import os
from importlib.util import find_spec

import pytest
import torch
from helpers import randomize_norms, run_python
from lobe_cases import FEATURES, LOBES
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet import (
    convolution,
    time_conv,
)
from sb_espnet_ext.nnet import norm as norm_module
from sb_espnet_ext.nnet import residual as residual_module
from sb_espnet_ext.nnet.convolution import MultiScaleConv
from sb_espnet_ext.nnet.fused_operations import FusedOperations
from sb_espnet_ext.nnet.kernels.dispatch import TRITON_SWITCH, can_use_triton
from sb_espnet_ext.nnet.kernels.verification import compute_relative_error, verify_backend
from sb_espnet_ext.nnet.norm import MaskedBatchNorm, ScaleShift
from sb_espnet_ext.nnet.padding import Padding, zero_padding
from sb_espnet_ext.nnet.time_conv import TimeConv

# Triton reads this variable when it is imported, so the interpreter needs a process of its own.
IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
CLOSE = {"atol": 2e-4, "rtol": 2e-4}


@pytest.fixture(params=["cpu" if IS_INTERPRETED else pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    assert can_use_triton(torch.zeros(1, device=request.param))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.mark.skipif(IS_INTERPRETED or not find_spec("triton"), reason="needs Triton")
def test_backends_in_the_interpreter():
    output = run_python("-m", "pytest", "-q", "-m", "not cuda", __file__, TRITON_INTERPRET="1")
    assert " passed, 1 skipped" in output.stdout


def create_padding(counts, time, device):
    return counts and Padding.from_counts(torch.tensor(counts, device=device), time)


def run_with_gradients(module, call, inputs, dtype):
    """Return the output, the gradients and the state. float64 selects the formula."""
    module = copy.deepcopy(module).to(inputs[0].device, dtype)
    inputs = [x.detach().to(dtype).requires_grad_() for x in inputs]
    output = call(module, *inputs)
    upstream = torch.arange(output.numel(), device=output.device).sin().view_as(output)
    leaves = [*inputs, *(p for p in module.parameters() if p.requires_grad)]
    gradients = torch.autograd.grad(output, leaves, upstream.to(output.dtype))
    return [tensor.double() for tensor in (output, *gradients, *module.state_dict().values())]


def assert_equals_formula(module, call, *inputs):
    expected = run_with_gradients(module, call, inputs, torch.float64)
    assert_close(run_with_gradients(module, call, inputs, torch.float32), expected, **CLOSE)


@pytest.mark.parametrize(
    ("shape", "counts", "relu"),
    [
        ((3, 70, 40), [70, 65, 1], True),
        ((3, 70, 40), [70, 65, 1], False),
        ((3, 9, 15, 64), [2, 9, 5], True),
        ((2, 7, 3), None, False),
        ((1, 4, 3), [1], True),  # no variance
        ((130, 2, 3), [2, 0] * 65, False),
        pytest.param((8, 300, 40, 64), [300, 170] * 4, False, marks=pytest.mark.cuda),
    ],
)
def test_batch_norm(device, shape, counts, relu):
    padding = create_padding(counts, shape[1], device)
    x = 3 * torch.randn(shape, device=device) + 2
    norm = randomize_norms(MaskedBatchNorm(shape[-1]))
    assert_equals_formula(norm, lambda norm, x: norm(x, padding, relu), x)


@pytest.mark.parametrize(("start", "stride", "relu"), [(0, 1, True), (2, 1, False), (1, 3, False)])
def test_batch_norm_with_fused_operations(device, start, stride, relu):
    padding, item_scale = create_padding([7, 3], 7, device), torch.rand(2, 1, 5, device=device)

    def call(norm, x, residual):
        fused = FusedOperations(not relu, item_scale, residual, 0.66, start, stride)
        return zero_padding(norm(x, padding, relu, fused), padding)

    x = torch.randn(2, 7, 5, device=device)
    residual = torch.randn(2, 7 * stride + 2 * start, 5, device=device)
    norm = randomize_norms(MaskedBatchNorm(5, affine=relu))
    assert_equals_formula(norm, call, x, residual)
    with torch.no_grad():
        for frozen in (norm.eval().to(device), ScaleShift(norm)):
            expected = call(copy.deepcopy(frozen).double(), x.double(), residual.double())
            assert_close(call(frozen, x, residual), expected.float(), **CLOSE)


def test_batch_norm_resolves_a_small_deviation_with_a_large_mean(device):
    x = 1000 + torch.randn(2, 200, 3, device=device) / 10
    assert_close(
        MaskedBatchNorm(3).to(device)(x).std((0, 1)).cpu(), torch.ones(3), atol=0.01, rtol=0
    )


def test_batch_norm_propagates_nan_from_valid_frames_only(device):
    norm, padding = MaskedBatchNorm(3).to(device), create_padding([4, 2], 4, device)
    x = torch.randn(2, 4, 3, device=device)
    x[1, 2:] = x[0, 1, 0] = torch.nan
    assert norm(x, padding, True)[0].isnan().all(0).tolist() == [True, False, False]


@pytest.mark.parametrize(
    "probe",
    [
        norm_module._create_norm_probe,
        convolution._create_depthwise_probe,
        residual_module._create_gate_probe,
        time_conv._create_matmul_probe,
    ],
)
def test_first_use_comparison_passes_in_any_caller_context(device, probe):
    rng_state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        assert verify_backend(probe, torch.device(device))
    assert torch.equal(rng_state, torch.get_rng_state())


def test_first_use_comparison_rejects_a_wrong_gradient(device, caplog):
    def call(_, x):
        return x + (x - x.detach()) if can_use_triton(x) else x * 1

    assert not verify_backend(lambda: (torch.nn.Identity(), call, (2, 3)), torch.device(device))
    assert "result 1, found 1" in caplog.text


def test_second_order_gradients_need_the_formula(device, monkeypatch):
    norm, x = MaskedBatchNorm(3).to(device), torch.randn(2, 4, 3, device=device).requires_grad_()
    with pytest.raises(RuntimeError, match=TRITON_SWITCH):
        torch.autograd.grad(norm(x).sum(), x, create_graph=True)
    monkeypatch.setenv(TRITON_SWITCH, "0")
    assert torch.autograd.grad(norm(x).sin().sum(), x, create_graph=True)[0].requires_grad


@pytest.mark.parametrize("counts", [None, [35, 34, 1]])
@pytest.mark.parametrize(("stride", "causal"), [(1, False), (2, False), (2, True)])
def test_depthwise_convolution(device, stride, causal, counts):
    padding = create_padding(counts, 35, device)
    layer = randomize_norms(MultiScaleConv(34, (5, 3), stride=stride, causal=causal))
    x = torch.randn(3, 35 if counts else 6, 34, device=device)
    assert_equals_formula(layer, lambda layer, x: layer(x, padding), x)


@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ((4, 40, 2), {"dilation": 3}),
        ((4, 40, 3), {"stride": 3, "padding": 2}),
        ((4, 40, 1), {"stride": 2, "bias": False}),
        ((40, 34, 2), {"dilation": 3, "bias": False}),
        ((8, 8, 3), {"dilation": 2, "padding": 1, "bias": False}),
    ],
)
def test_time_convolution(device, sizes, options):
    def call(conv, x):
        with torch.autocast(device, torch.float16):
            return conv(x, relu=False)

    conv = randomize_norms(TimeConv(*sizes, **options))
    inputs = [torch.randn(2, 75, sizes[0], device=device)]
    assert "Conv" in call(conv.to(device), *inputs).grad_fn.name()
    found = run_with_gradients(conv, call, inputs, torch.float32)
    expected = run_with_gradients(conv, call, inputs, torch.float64)
    assert_close(found, expected, atol=0.03, rtol=0.01)


@pytest.mark.parametrize("counts", [None, [30, 11]])
def test_squeeze_excitation(device, counts):
    padding = create_padding(counts, 30, device)

    def call(gate, x, shortcut):
        return zero_padding(gate.add_gated(x, shortcut, padding), padding)

    inputs = torch.randn(2, 2, 30, 5, 34, device=device)
    assert_equals_formula(lobes.SqueezeExcitation(34, 2), call, *inputs)


NETWORK_OPTIONS = {
    "TENet-branch_norm": {"blocks": 1, "dropout": 0},
    "TDNNF-three_stage": {"time_strides": (1, 3)},
    "ChainModel": {},
    "SEResNet": {"block_sizes": (1, 1, 1, 1)},
}


@pytest.mark.parametrize("name", NETWORK_OPTIONS)
def test_networks(device, name):
    lobe = randomize_norms(LOBES[name](**NETWORK_OPTIONS[name]))
    x, lengths = torch.randn(3, 6, FEATURES, device=device), torch.tensor([1, 0.8, 0.5])
    x[2, 3:] = torch.nan
    results = [
        run_with_gradients(lobe, lambda lobe, x: lobe(x, lengths), [x], dtype)
        for dtype in (torch.float32, torch.float64)
    ]
    assert compute_relative_error(*results) < 1e-3
    lobe = lobe.to(device).eval()
    with torch.no_grad():
        expected = copy.deepcopy(lobe).double()(x.double(), lengths).float()
        assert_close(lobe.fused()(x, lengths), expected, **CLOSE)
