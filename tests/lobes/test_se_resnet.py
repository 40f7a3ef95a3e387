import copy
import pickle

import pytest
import torch
from helpers import pad_batch, randomize_norms
from hyperpyyaml import load_hyperpyyaml
from speechbrain.lobes.models.ResNet import Classifier, ResNet
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper
from torch import nn
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import Padding
from sb_espnet_ext.nnet.precision import cpu_precisions
from sb_espnet_ext.nnet.residual import ImageConv

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
SMALL = {"input_size": 20, "channels": [8, 8, 16, 16], "block_sizes": [2, 1, 2, 1]}


def create_model_pair(reference_class, lobe_class, **arguments):
    reference, model = randomize_norms(reference_class(**arguments)), lobe_class(**arguments)
    model.load_state_dict(reference.state_dict(), strict=True)
    assert [*dict(model.named_parameters())] == [*dict(reference.named_parameters())]
    return reference, model


def test_the_full_size_equals_speechbrains():
    reference, model = create_model_pair(ResNet, lobes.SEResNet, device="cpu")
    x = torch.randn(1, 21, 80)
    expected = reference.eval()(x)
    # Random weights give an embedding in the thousands.
    assert_close(model.eval()(x) / expected.std(), expected / expected.std(), **CLOSE)


@pytest.mark.parametrize(
    "options", [{}, {"activation": nn.LeakyReLU, "strides": [2, 1, 3, 2], "lin_neurons": 9}]
)
def test_outputs_gradients_and_statistics_equal_speechbrains(options):
    reference, model = create_model_pair(ResNet, lobes.SEResNet, **SMALL | options)
    for frames in (1, 36, 37):
        x = torch.randn(3, frames, 20)
        assert_close(model.eval()(x), reference.eval()(x), **CLOSE)
    results = []
    for variant in (reference, model):
        variant.double().train()(x.double()).sin().sum().backward()
        results.append(([p.grad for p in variant.parameters()], dict(variant.state_dict())))
    assert_close(*results)


@pytest.mark.parametrize("lin_blocks", [0, 2])
def test_the_classifier_equals_speechbrains(lin_blocks):
    arguments = {"input_size": 12, "lin_blocks": lin_blocks, "lin_neurons": 7, "out_neurons": 5}
    reference, model = create_model_pair(
        Classifier, lobes.CosineClassifier, device="cpu", **arguments
    )
    for x in (torch.randn(4, 12), torch.randn(4, 1, 12)):
        for training in (True, False):
            assert_close(model.train(training)(x), reference.train(training)(x), **CLOSE)
    assert model.train()(torch.randn(1, 12)).isfinite().all()
    with pytest.raises(ValueError, match=r"\[batch, 12\], found \[4, 3, 4\]"):
        model(torch.zeros(4, 3, 4))


@pytest.mark.parametrize("autocast", [False, True])
def test_a_cosine_of_one_gives_finite_gradients(autocast):
    classifier = lobes.CosineClassifier(2, out_neurons=2)
    classifier.weight.data = torch.tensor([[1.0, 0], [-1, 0]])
    x = torch.tensor([[2.0, 0], [3, 0]], requires_grad=True)
    with torch.autocast("cpu", enabled=autocast):
        cosines = classifier(x)
        loss = LogSoftmaxWrapper(AdditiveAngularMargin(0.2, 30))(cosines, torch.tensor([[0], [1]]))
    loss.backward()
    assert cosines.flatten().tolist() == [1, -1, 1, -1]
    assert torch.cat([x.grad, classifier.weight.grad]).isfinite().all()


def test_fp16_pooling_resolves_small_deviation_with_large_mean():
    pooling = lobes.AttentiveStatistics(4).eval()
    getattr(pooling, "3").weight.data.zero_()
    x = 300 + torch.tensor([-1.0, 1]).repeat(10).view(1, -1, 1).expand(-1, -1, 4)
    assert pooling.half()(x.half()).tolist() == [[300] * 4 + [1] * 4]


def test_a_long_item_gets_the_mean_of_its_windows_in_any_batch():
    model = randomize_norms(lobes.SEResNet(**SMALL, window_frames=40)).eval()
    long, short = torch.randn(90, 20), torch.randn(33, 20)
    expected = torch.cat([model(long.view(3, 30, 20)).mean(0, keepdim=True), model(short[None])])
    assert_close(model(*pad_batch([long, short], torch.nan)), expected, **CLOSE)
    assert_close(model(long[None]), expected[:1], **CLOSE)


def test_blocks_load_from_yaml():
    model = load_hyperpyyaml("""
model: !new:speechbrain.nnet.containers.LengthsCapableSequential
  - !new:sb_espnet_ext.lobes.ResidualBlock
    in_channels: 3
    out_channels: 8
    activation: !name:torch.nn.GELU
  - !new:sb_espnet_ext.lobes.SqueezeExcitation {channels: 8, reduction: 4}
  - !new:torch.nn.Flatten [2]
  - !new:sb_espnet_ext.lobes.AttentiveStatistics [40]
""")["model"].eval()
    items = [torch.randn(length, 5, 3) for length in (12, 7)]
    assert_close(model(*pad_batch(items, torch.nan))[1:], model(items[1][None]), **CLOSE)


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("shape", [(3, 9, 4), (3, 9, 5, 4)])
def test_the_masked_norm_is_torchs_norm_of_the_valid_frames(shape, relu):
    eager, reference = randomize_norms(MaskedBatchNorm(4)).double(), nn.BatchNorm1d(4).double()
    reference.load_state_dict(eager.state_dict())
    padding = Padding.from_counts(torch.tensor([9, 4, 1]), 9)
    x, is_valid = torch.randn(shape).double().add(3).requires_grad_(), ~padding.is_padded[..., 0]
    expected = torch.zeros_like(x)
    expected[is_valid] = reference(x[is_valid].view(-1, 4)).view(-1, *shape[2:])
    expected, upstream = expected.relu() if relu else expected, torch.randn_like(x)
    gradients = torch.autograd.grad(expected, [x, *reference.parameters()], upstream)
    torch.compiler.reset()
    in_graph = torch.compile(copy.deepcopy(eager), fullgraph=True, backend="eager")  # the formula
    for norm in (eager, in_graph):
        found = norm(x, padding, relu)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found, [x, *norm.parameters()], upstream), gradients)
        assert_close([*norm.state_dict().values()], [*reference.state_dict().values()])


@pytest.mark.parametrize("precision", cpu_precisions())
@pytest.mark.parametrize("lobe", [lobes.SEResNetSmall, lobes.TDNNF])
def test_an_accelerated_lobe_is_close_and_ignores_its_batch(lobe, precision):
    options = {"hidden_size": 64, "time_strides": (1, 3)} if lobe is lobes.TDNNF else {}
    model = randomize_norms(lobe(20, **options)).eval()
    items = [torch.randn(37, 20), 9 * torch.randn(50, 20)]
    accelerated = lobes.Accelerated(model, precision).train()
    alone, expected = accelerated(items[0][None]), model(items[0][None])
    error = (alone - expected).norm() / expected.norm()
    assert error < 1e-5 if precision == "fp32" else 1e-5 < error < 0.04
    for variant in (accelerated, pickle.loads(pickle.dumps(accelerated))):
        assert torch.equal(variant(*pad_batch(items, torch.nan))[:1, : alone.shape[1]], alone)


class UserNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.head = lobes.TDNNLayer(5, 8), nn.Linear(8, 3)

    def forward(self, x, lengths):
        return self.head(self.layer(x, lengths).mean(1))  # includes padded frames

    def fused(self):
        return copy.deepcopy(self).eval()


def test_any_module_with_fused_is_accelerated():
    model, items = UserNetwork().eval(), [torch.randn(20, 5), torch.randn(9, 5)]
    expected = torch.cat([model(item[None], None) for item in items])
    assert_close(lobes.Accelerated(model, "fp32")(*pad_batch(items, torch.nan)), expected)
    with pytest.raises(TypeError, match=r"fused\(\) method, found .*Linear"):
        lobes.Accelerated(model.head)


@pytest.mark.parametrize("channels", [1, 4])
def test_strided_pointwise_convolution_with_few_channels(channels):
    conv = ImageConv(channels, 4, 1, stride=2)
    x = torch.randn(3, 12, 10, channels, requires_grad=True)
    expected = x[:, ::2, ::2] @ conv.weight.flatten(1).T
    expected_gradients = torch.autograd.grad(expected.sin().sum(), [x, conv.weight])
    for _ in range(200):  # a heap corruption aborts the process only after several calls
        found = torch.autograd.grad(conv(x).sin().sum(), [x, conv.weight])
    assert_close(found, expected_gradients, **CLOSE)


def test_by_default_only_se_resnet_gets_int8():
    assert lobes.Accelerated(lobes.SEResNet(**SMALL)).precision == cpu_precisions()[-1]
    assert lobes.Accelerated(lobes.TDNNF(5, hidden_size=8)).precision != "int8"


def test_unsupported_precision_raises():
    with pytest.raises(ValueError, match=r"auto or, on this processor, in \['fp32'.*'fp8'"):
        lobes.Accelerated(lobes.SEResNet(**SMALL), "fp8")
