import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import REFERENCE, export_to_onnx_runtime, pad_batch, randomize_norms
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet.channels_last import convolve
from sb_espnet_ext.nnet.convolution import MultiScaleConv
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
REFERENCES = {
    "tenet12": lambda: lobes.TENet12(40, 12),
    "tenet6_narrow_mtconv": lambda: lobes.TENet6Narrow(40, 12, mtconv=True),
    "hf_tenet12_mtconv": lambda: lobes.HFTENet12(40, 12, mtconv=True),
}


def convert_key(key):
    key = re.sub(r"block0?(\d+)", r"blocks.\1", key).replace("temporal.norm", "temporal.norms.0")
    return re.sub(r"k(\d)\.weight", lambda match: f"kernels.{'9753'.index(match[1])}", key)


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("name", REFERENCES)
def test_equals_keras_alone_and_in_a_padded_batch(name, fuse):
    arrays = {key: torch.tensor(value) for key, value in np.load(REFERENCE / f"{name}.npz").items()}
    model = REFERENCES[name]().eval()
    counters = {key: value for key, value in model.state_dict().items() if "tracked" in key}
    weights = {
        convert_key(key): value for key, value in arrays.items() if not key.startswith("case")
    }
    model.load_state_dict(counters | weights)
    model = model.fused() if fuse else model

    cases = [key.removesuffix(".input") for key in arrays if key.endswith(".input")]
    inputs, frames, probabilities = (
        [item for case in cases for item in arrays[f"{case}.{field}"]]
        for field in ("input", "frames", "probabilities")
    )
    for x, expected_frames, expected in zip(inputs, frames, probabilities, strict=True):
        assert_close(model.frames(x[None])[0], expected_frames, **CLOSE)
        assert_close(model(x[None]).softmax(2)[0, 0], expected, **CLOSE)
    batch = pad_batch([*inputs, torch.zeros(120, 40)], fill=9.0)
    found = model.frames(*batch)[:-1]
    assert_close(found[:, : max(map(len, frames))], pad_batch(frames)[0], **CLOSE)
    assert_close(model(*batch).softmax(2)[:-1, 0], torch.stack(probabilities), **CLOSE)


@pytest.mark.parametrize(
    ("preset", "plain", "multi_scale"),
    [
        (lobes.TENet6Narrow, 16_188, 20_508),
        (lobes.TENet12Narrow, 29_340, 37_980),
        (lobes.TENet6, 52_332, 60_972),
        (lobes.TENet12, 97_068, 114_348),
        (lobes.HFTENet12, 143_276, 164_876),
    ],
)
def test_parameter_counts(preset, plain, multi_scale):
    def count_parameters(model):
        return sum(parameter.numel() for parameter in model.parameters())

    assert count_parameters(preset(40, 12)) == plain
    assert count_parameters(preset(40, 12, mtconv=True)) == multi_scale
    assert count_parameters(
        preset(40, 12, mtconv=True, branch_norm=True).fused()
    ) == count_parameters(preset(40, 12).fused())


def test_without_classes_the_output_is_the_mean_of_the_frames():
    model, x = lobes.HFTENet12(40).eval(), torch.randn(2, 50, 40)
    assert model(x).shape == (2, 1, model.embedding_size) == (2, 1, 44)
    assert_close(model(x), model.frames(x).mean(1, keepdim=True))


@pytest.mark.parametrize("branch_norm", [False, True])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("stride", "time"), [(1, 12), (2, 12), (2, 13)])
def test_training_equals_one_convolution_a_branch(stride, time, causal, branch_norm):
    layer = MultiScaleConv(6, (3, 9, 5), stride=stride, branch_norm=branch_norm, causal=causal)
    randomize_norms(layer).double()
    x = torch.randn(4, time, 6, dtype=torch.float64, requires_grad=True)

    def normalize_branch(y, norm):
        return F.batch_norm(y, None, None, norm.weight, norm.bias, training=True)

    branches = []
    for kernel in layer.kernels:
        total = kernel.shape[2] - (1 if causal else time % stride or stride)  # TensorFlow's rule
        left = total if causal else total // 2
        padded = F.pad(x.transpose(1, 2), (left, total - left))
        branches.append(F.conv1d(padded, kernel, stride=stride, groups=6))
    expected = sum(map(normalize_branch, branches if branch_norm else [sum(branches)], layer.norms))
    expected, found = expected.transpose(1, 2), layer(x)
    assert_close(found, expected)
    leaves, direction = [x, *layer.parameters()], torch.randn_like(found)
    assert_close(*(torch.autograd.grad(y, leaves, direction) for y in (found, expected)))


def test_the_depthwise_gradient_can_be_differentiated_again():
    x, weight = (torch.randn(shape).double().requires_grad_() for shape in [(2, 9, 3), (3, 1, 5)])
    assert torch.autograd.gradgradcheck(lambda *both: convolve(*both, margin=2), (x, weight))


def test_the_masked_norm_equals_torchs_on_the_valid_frames():
    norm, reference = randomize_norms(MaskedBatchNorm(5)), torch.nn.BatchNorm1d(5)
    reference.load_state_dict(norm.state_dict())
    x, padding = 3 * torch.randn(3, 8, 5) + 2, Padding.from_counts(torch.tensor([8, 3, 1]), 8)
    is_valid = ~padding.is_padded[..., 0]
    assert_close(norm(x, padding)[is_valid], reference(x[is_valid]))
    assert_close(norm.state_dict(), reference.state_dict())


@pytest.mark.parametrize("padding", [None, Padding.from_counts(torch.tensor([1]), 4)])
def test_one_frame_is_normalized_with_the_running_statistics(padding):
    norm, x = randomize_norms(MaskedBatchNorm(5)), torch.randn(1, 4 if padding else 1, 5)
    expected = norm.eval()(x)[:, 0]
    assert_close(norm.train()(x, padding)[:, 0], expected)
    assert_close(norm.eval()(x)[:, 0], expected)


def test_an_export_without_lengths_follows_the_parity_of_each_input():
    model = randomize_norms(lobes.TENet(40, 12, blocks=1, block_depth=1)).eval()
    exported = export_to_onnx_runtime(model, torch.randn(2, 200, 40))
    for time in (1, 22, 23, 2000):
        x = torch.randn(1, time, 40)
        assert_close(exported(x), model(x), **CLOSE)


def test_a_causal_output_ends_at_its_own_input_frame():
    model = randomize_norms(lobes.TENet6(40, 12, mtconv=True, causal=True)).eval()
    x = torch.randn(1, 100, 40, requires_grad=True)
    full_output = model(x)
    for time in (1, 8, 9, 50, 51):
        prefix_output = model(x[:, :time])
        assert_close(prefix_output, full_output[:, : prefix_output.shape[1]], **CLOSE)
    (gradient,) = torch.autograd.grad(full_output[0, 5].sum(), x)
    assert gradient[0].any(1).nonzero().max() == 5 * model.stride


@pytest.mark.parametrize(("causal", "expected"), [(False, 395), (True, 491)])
def test_receptive_field_of_tenet12(causal, expected):
    model = lobes.TENet12(4, causal=causal).double().eval()
    for parameter in model.parameters():
        parameter.data.abs_()  # so that every ReLU is active
    x = torch.ones(1, 801, 4, dtype=torch.float64, requires_grad=True)
    output = model(x)[0, -1] if causal else model.frames(x)[0, 50]
    (gradient,) = torch.autograd.grad(output.sum(), x)
    assert gradient[0].any(1).sum() == expected


def test_a_causal_head_scores_the_mean_of_the_last_frames():
    model, x = lobes.TENet6(40, 12, causal=True, window=3).eval(), torch.randn(1, 60, 40)
    frames = model.frames(x)[0]
    means = torch.stack([frames[max(0, end - 3) : end].mean(0) for end in range(1, 9)])
    assert_close(model(x)[0], model.head(means))


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("scales", (9, 4)),
        ("scales", (1,)),
        ("scales", ()),
        ("scales", 9),
        ("classes", 0),
        ("channels", 2.5),
        ("blocks", 0),
        ("block_depth", -1),
        ("window", 0),
        ("dropout", 1.0),
        ("expansion_ratio", 0),
        ("channel_increase", -0.5),
    ],
)
def test_invalid_argument_raises_with_its_value(argument, value):
    with pytest.raises(ValueError, match=f"{argument}.*{re.escape(repr(value))}"):
        lobes.TENet(40, **{argument: value})
