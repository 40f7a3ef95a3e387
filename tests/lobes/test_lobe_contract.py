"""The lobe contract of docs/architecture.md."""

import copy
import itertools
import pickle

import pytest
import torch
from helpers import TESTS, export_to_onnx_runtime, pad_batch, randomize_norms, run_on_two_ranks
from lobe_cases import FEATURES, LOBES, SMALL_LOBES
from speechbrain.nnet.containers import LengthsCapableSequential
from torch.testing import assert_close

LENGTHS = (37, 36, 22, 9, 2, 1)
# Tracing takes seconds for each layer, so it gets a shallow network for each code path.
TRACED_LOBES = {
    "TENet-branch_norm": {"blocks": 1},
    "TENet-causal": {"blocks": 1, "block_depth": 1, "stem_norm": False},
    "TDNNF-three_stage": {"time_strides": (1, 3), "dropout": "0.1,0.3", "dropout_steps": 4},
    "ChainModel": {"tdnnf": {"hidden_size": 12, "time_strides": (1, 0, 3), "subsampling": 3}},
    "SEResNet": {"block_sizes": (1, 1, 1, 1), "activation": torch.nn.PReLU},
}
CLOSE = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(params=LOBES)
def create_lobe(request):
    return LOBES[request.param]


@pytest.fixture
def lobe(create_lobe):
    return randomize_norms(create_lobe()).eval()


@pytest.fixture(params=TRACED_LOBES)
def shallow_lobe(request):
    return randomize_norms(LOBES[request.param](**TRACED_LOBES[request.param])).eval()


@pytest.fixture
def items():
    return [torch.randn(length, FEATURES) for length in LENGTHS]


@torch.no_grad()
def test_an_item_in_a_batch_equals_the_item_alone(lobe, items):
    references = [lobe(item[None])[0] for item in items]
    # Batches of odd and of even length.
    for start, fill in itertools.product((0, 1), (0.0, 1e4, torch.nan, torch.inf)):
        outputs = lobe(*pad_batch(items[start:], fill))
        for expected, output in zip(references[start:], outputs, strict=True):
            assert_close(output[: len(expected)], expected, **CLOSE)
            assert not output[len(expected) :].any()


def run_backward_pass(lobe, x, lengths):
    """The gradients and the state after one backward pass in double precision."""
    lobe = copy.deepcopy(lobe).double().train()
    for module in lobe.modules():
        if "Dropout" in type(module).__name__:
            module.eval()
    x = x.double().requires_grad_()
    lobe(x, lengths).sin().sum().backward()
    return x.grad, [parameter.grad for parameter in lobe.parameters()], lobe.state_dict()


def test_padding_affects_no_statistic_or_gradient(lobe):
    x = torch.randn(3, 27, FEATURES)
    input_grad, *expected = run_backward_pass(lobe, x, None)
    for extra in (5, 6):
        padded = torch.cat([x, torch.full((3, extra, FEATURES), torch.nan)], 1)
        padded_grad, *found = run_backward_pass(lobe, padded, torch.full((3,), 27 / (27 + extra)))
        assert_close(found, expected, atol=1e-5, rtol=1e-5)
        assert_close(padded_grad[:, :27], input_grad, atol=1e-5, rtol=1e-5)
        assert not padded_grad[:, 27:].any()


def test_an_unpadded_batch_takes_the_path_of_no_lengths(lobe):
    def count_operations(lengths):
        with torch.profiler.profile() as profile:
            lobe(torch.zeros(2, 20, FEATURES), lengths)
        return len(profile.events())

    assert (
        count_operations(torch.ones(2))
        <= count_operations(None) + 3
        < count_operations(torch.tensor([1, 0.5]))
    )


def test_speechbrain_container_passes_lengths(lobe, items):
    x, lengths = pad_batch(items, 7.0)
    assert_close(LengthsCapableSequential(lobe)(x, lengths), lobe(x, lengths))


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@torch.no_grad()
def test_extreme_input_gives_finite_output(lobe, dtype, training):
    lobe = lobe.to(dtype).train(training)
    full_scale = 30 * torch.randn(2, 9, FEATURES).sign()
    for x, lengths in [
        (torch.randn(1, 1, FEATURES), None),
        (torch.randn(1, 4, FEATURES), torch.tensor([0.25])),
        (torch.zeros(2, 9, FEATURES), torch.tensor([1, 0.5])),
        (full_scale, None),
        (full_scale, torch.tensor([1, 0.5])),
    ]:
        output = lobe(x.to(dtype), lengths)
        assert output.dtype == dtype
        assert output.isfinite().all()
    assert all(tensor.isfinite().all() for tensor in lobe.state_dict().values())


@pytest.mark.parametrize("autocast", [False, True])
def test_every_parameter_gets_a_gradient(lobe, items, autocast):
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        output = lobe.train()(*pad_batch(items))
    output.float().square().sum().backward()
    for name, parameter in lobe.named_parameters():
        if name.startswith("transform."):  # Kaldi's fixed LDA
            continue
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name
        assert parameter.dim() == 1 or parameter.grad.any(), name


def test_trains_under_speechbrains_ddp(tmp_path):
    run_on_two_ranks(TESTS / "ddp_lobes.py", tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for name in SMALL_LOBES:
        before, after = first[name]
        assert not torch.equal(before, after), name
        assert torch.equal(after, second[name][1]), name


def test_copies_give_equal_outputs(lobe, items):
    batch = pad_batch(items)
    expected = lobe(*batch)
    fused = lobe.train().fused()
    assert lobe.training
    assert not fused.training
    assert not any("running_mean" in key for key in fused.state_dict())
    for original in (lobe.eval(), fused, fused.fused()):
        for clone in (copy.deepcopy(original), pickle.loads(pickle.dumps(original))):
            assert_close(clone(*batch), expected, **CLOSE)


def test_compiles_without_a_graph_break(shallow_lobe, items):
    x, lengths = pad_batch(items)
    lobe, x = shallow_lobe.double(), x.double()  # batch statistics magnify rounding errors
    torch.compiler.reset()
    compiled = torch.compile(lobe, fullgraph=True, backend="eager", dynamic=False)
    assert_close(compiled(x), lobe(x), **CLOSE)
    lobe.train()
    torch.manual_seed(1)
    found = compiled(x, lengths)
    torch.manual_seed(1)
    assert_close(found, lobe(x, lengths), **CLOSE)


def test_exports_with_dynamic_batch_and_time(shallow_lobe):
    exported = export_to_onnx_runtime(shallow_lobe, torch.randn(2, 200, FEATURES), torch.ones(2))
    for lengths in [(1,), (23, 10, 5), (2000, 1001)]:
        batch = pad_batch([torch.randn(length, FEATURES) for length in lengths])
        assert_close(exported(*batch), shallow_lobe(*batch), **CLOSE)


def test_invalid_arguments_and_shapes_raise(create_lobe):
    with pytest.raises(TypeError, match="drop_out"):
        create_lobe(drop_out=0.1)
    with pytest.raises(ValueError, match=r"input_size must be a positive integer, found 0"):
        create_lobe.func(0)
    lobe, x = create_lobe(), torch.zeros(2, 5, FEATURES)
    for arguments, message in [
        ((x[..., :7],), rf"\[batch, time, {FEATURES}\], found \[2, 5, 7\]"),
        ((x[0],), rf"found \[5, {FEATURES}\]"),
        ((x[:, :0],), r"non-empty"),
        ((x, torch.ones(3)), r"shape \[2\], found \[3\]"),
        ((x, torch.tensor([5, 3])), r"relative lengths in \(0, 1\], found \[5, 3\]"),
        ((x, torch.tensor([1.0, 0.0])), r"relative lengths"),
    ]:
        with pytest.raises(ValueError, match=message):
            lobe(*arguments)
