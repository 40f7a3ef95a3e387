"""The lobe contract on CUDA, and that a training step never synchronizes with the host."""

import copy

import pytest
import torch
from helpers import pad_batch, randomize_norms
from lobe_cases import FEATURES, LOBES, SMALL_LOBES, forbid_host_reads
from torch import nn
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet.kernels.verification import compute_relative_error

DEVICES = ["meta", pytest.param("cuda", marks=pytest.mark.cuda)]
LENGTHS = (37, 36, 22, 30, 25, 31, 9, 2)


@pytest.fixture(params=SMALL_LOBES)
def lobe(request):
    lobe = randomize_norms(LOBES[request.param]())
    for module in lobe.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
        elif isinstance(module, lobes.TimeSharedDropout):
            module.is_disabled = True
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield lobe


def create_batch(fill=torch.nan):
    generator = torch.Generator().manual_seed(0)
    return pad_batch([torch.randn(size, FEATURES, generator=generator) for size in LENGTHS], fill)


def run_backward_pass(lobe, batch, device, dtype):
    """Return the output, the gradients and the buffers of a copy of ``lobe``."""
    lobe = copy.deepcopy(lobe).to(device).train()
    x, lengths = (tensor.to(device) for tensor in batch)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        output = lobe(x, lengths)
    output.float().sin().mean().mul(64).backward()
    gradients = [parameter.grad for parameter in lobe.parameters() if parameter.requires_grad]
    return [output], gradients, list(lobe.buffers())


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-3), (torch.float16, 0.03), (torch.bfloat16, 0.15)]
)
def test_training_equals_the_cpu_and_ignores_padding(lobe, dtype, tolerance):
    expected = run_backward_pass(lobe, create_batch(), "cpu", torch.float32)
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        found = run_backward_pass(lobe, create_batch(), "cuda", dtype)
        zero_padded = run_backward_pass(lobe, create_batch(0.0), "cuda", dtype)
    output_error, gradient_error, state_error = map(compute_relative_error, found, expected)
    assert max(output_error, state_error) < tolerance
    assert gradient_error < 5 * tolerance  # rounding switches some ReLUs
    assert_close(found, zero_padded, atol=0, rtol=0)


@pytest.mark.cuda
@pytest.mark.parametrize(("autocast", "tolerance"), [(False, 1e-4), (True, 0.05)])
def test_inference_equals_the_cpu(lobe, autocast, tolerance):
    x, lengths = create_batch()
    expected = lobe.eval()(x, lengths)
    for model in (lobe.cuda(), lobe.fused()):
        with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            found = model(x.cuda(), lengths)
        assert compute_relative_error([found], [expected]) < tolerance


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_extreme_input_gives_finite_output(lobe, dtype):
    lobe, lengths = lobe.cuda(), torch.tensor([1, 0.5])
    for x in (
        torch.randn(1, 1, FEATURES),
        *(k * torch.randn(2, 9, FEATURES).sign() for k in (0, 30)),
    ):
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            assert lobe(x.cuda(), lengths[: len(x)]).isfinite().all()
    assert all(tensor.isfinite().all() for tensor in lobe.state_dict().values())


@pytest.mark.cuda
def test_data_parallel_replica_equals_the_module(lobe):
    gradients, batch = [], [tensor.cuda() for tensor in create_batch()]
    for model in (lobe.cuda(), nn.parallel.replicate(lobe, [0])[0]):
        lobe.zero_grad()
        nn.parallel.parallel_apply([model], [batch])[0].sin().mean().backward()
        gradients.append([p.grad for p in lobe.parameters() if p.requires_grad])
    assert compute_relative_error(*gradients) < 1e-3


@pytest.mark.cuda
def test_a_new_length_compiles_no_kernel(lobe, monkeypatch):
    import triton

    def run_step(batch, time):
        with torch.autocast("cuda", torch.bfloat16):
            x = torch.randn(batch, time, FEATURES, device="cuda")
            output = lobe(x, torch.linspace(1, 0.5, batch))
        output.sum().backward()

    lobe.cuda()
    run_step(3, 37)
    compiled = []
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda **info: compiled.append(info)
    )
    for shape in [(16, 64), (2, 1), (5, 301)]:
        run_step(*shape)
    assert not compiled


@pytest.mark.cuda
@pytest.mark.parametrize("scale", [None, 1.0])
def test_batched_constraint_equals_the_cpu(scale):
    model = LOBES["TDNNF"](constraint_scale=scale)
    on_device = copy.deepcopy(model).cuda()
    for network in (model, on_device):
        lobes.constrain(network)
    assert_close(on_device.cpu().state_dict(), model.state_dict())


def train_without_host_reads(model, x, device):
    model, x = model.to(device), x.to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    lengths = torch.tensor([1, 0.8, 0.5])
    if device == "cuda":  # the first use compares each back end with its formula
        model(x, lengths).sum().backward()
    for step_lengths in (lengths, lengths.to(device)) * 2:  # the constraint's period
        optimizer.zero_grad()
        with forbid_host_reads(device):
            model(x, step_lengths).sin().mean().backward()
            optimizer.step()
    return optimizer


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", SMALL_LOBES)
def test_a_training_step_reads_no_value_on_the_host(name, device):
    optimizer = train_without_host_reads(LOBES[name](), torch.randn(3, 20, FEATURES), device)
    if name.startswith(("TDNNF", "ChainModel")):
        assert optimizer.param_groups[0]["sb_espnet_ext_steps"] == 4


class SpeakerModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = LOBES["SEResNet"]()
        self.classifier = lobes.CosineClassifier(7, lin_blocks=1, lin_neurons=5, out_neurons=3)

    def forward(self, x, lengths):
        return self.classifier(self.encoder(x, lengths))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", ["asr", "speaker"])
def test_front_ends_and_heads_read_no_value_on_the_host(task, device):
    if task == "asr":
        features = lobes.LogMel(n_mels=FEATURES, subtract_mean=True)
        network = lobes.CTCModel(LOBES["TDNNF-subsampled"](), nn.Linear(6, 4), 3)
    else:
        features, network = lobes.MFCC(n_mfcc=FEATURES), SpeakerModel()
    train_without_host_reads(lobes.WaveformModel(features, network), torch.randn(3, 4000), device)
