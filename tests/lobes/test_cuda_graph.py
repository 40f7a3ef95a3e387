"""TENet's graph replay against eager execution of the same kernels."""

import copy
import pickle
from contextlib import contextmanager

import pytest
import torch
from helpers import randomize_norms
from lobe_cases import FEATURES, LOBES
from torch import nn
from torch.utils.checkpoint import checkpoint

from sb_espnet_ext.lobes.tenet import REPLAYABLE_TYPES
from sb_espnet_ext.nnet import cuda_graph
from sb_espnet_ext.nnet.cuda_graph import GRAPHS_SWITCH, count_captures
from sb_espnet_ext.nnet.kernels.verification import compute_relative_error
from sb_espnet_ext.nnet.replay_conditions import describe_layers

pytestmark = pytest.mark.cuda


@pytest.fixture(autouse=True)
def _disable_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@contextmanager
def disable_replay():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(GRAPHS_SWITCH, "0")
        yield


def create_lobe(name="TENet-branch_norm"):
    return randomize_norms(LOBES[name]()).cuda()


def create_batch(batch=8, time=40):
    lengths = torch.linspace(1, 0.4, batch).cuda()
    x = torch.randn(batch, time, FEATURES).cuda()
    x[-1, time // 2 + 1 :] = torch.nan if batch > 1 else 0
    return x, lengths


def compute_loss(lobe, batch):
    return lobe(*batch).float().sin().mean()


def train_step(lobe, batch=8, time=40):
    optimizer = torch.optim.SGD(lobe.parameters(), 0.01)
    optimizer.zero_grad()
    compute_loss(lobe, create_batch(batch, time)).backward()
    optimizer.step()


def assert_equals_eager(train, capture_count, name="TENet-branch_norm", tolerance=1e-3):
    """Run ``train(lobe)`` with and without replay; compare its result, gradients and state."""
    lobe = create_lobe(name)
    reference = copy.deepcopy(lobe)

    def run(model):
        torch.manual_seed(1)
        extra = train(model) or []
        gradients = [p.grad for p in model.parameters() if p.grad is not None]
        return gradients, list(model.parameters()), list(model.buffers()), extra

    with disable_replay():
        expected = run(reference)
    for found_tensors, expected_tensors in zip(run(lobe), expected, strict=True):
        assert len(found_tensors) == len(expected_tensors)
        if expected_tensors:
            assert compute_relative_error(found_tensors, expected_tensors) < tolerance
    assert lobe.blocks[0].expand.norm.num_batches_tracked.equal(
        reference.blocks[0].expand.norm.num_batches_tracked
    )
    assert (count_captures(lobe), count_captures(reference)) == (capture_count, 0)


@pytest.mark.parametrize("name", ["TENet-embedding", "TENet-branch_norm", "TENet-causal"])
def test_smaller_batches_reuse_the_graph_and_larger_ones_grow_it(name):
    def train(lobe):
        for shape in [(8, 40), (8, 37), (3, 38), (8, 41), (8, 50), (9, 21), (1, 1), (10, 49)]:
            train_step(lobe, *shape)
        compute_loss(lobe, (torch.randn(5, 30, FEATURES).cuda(), None)).backward()

    assert_equals_eager(train, 3, name)


def test_replay_launches_no_convolution():
    lobe = create_lobe()
    for _ in range(3):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            loss = compute_loss(lobe, create_batch())
            loss.backward()
    assert not [event for event in profile.events() if "conv" in event.name]


def test_gradient_accumulation():
    def train(lobe):
        for _ in range(3):
            compute_loss(lobe, create_batch()).backward()

    assert_equals_eager(train, 1)


def test_two_forward_passes_before_one_backward_pass():
    def train(lobe):
        for _ in range(2):
            outputs = [lobe.frames(*create_batch()) for _ in range(2)]
            (outputs[0] * outputs[1]).sin().mean().backward()
        return outputs

    assert_equals_eager(train, 1)


def test_retained_graph_survives_a_later_step():
    def train(lobe):
        loss = compute_loss(lobe, create_batch())
        loss.backward(retain_graph=True)
        compute_loss(lobe, create_batch()).backward()
        loss.backward()

    assert_equals_eager(train, 1)


def test_outputs_and_input_gradients_survive_later_steps():
    def train(lobe):
        results = []
        for time in (40, 33):
            x, lengths = create_batch(time=time)
            frames = lobe.frames(x.requires_grad_(), lengths)
            frames.sin().sum().backward()
            results += frames, x.grad
        return results

    assert_equals_eager(train, 1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_and_grad_scaler(dtype):
    def train(lobe):
        optimizer = torch.optim.SGD(lobe.parameters(), 0.01)
        scaler = torch.amp.GradScaler(init_scale=2.0**8)
        for factor in (1, torch.inf, 1, 1):
            optimizer.zero_grad()
            with torch.autocast("cuda", dtype):
                loss = compute_loss(lobe, create_batch())
            scaler.scale(loss * factor).backward()
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 2.0**7

    assert_equals_eager(train, 1, tolerance=0.02)


def load_scaled_state(lobe, assign):
    state = {key: value * 2 for key, value in lobe.state_dict().items()}
    lobe.load_state_dict(state, assign=assign)


def run_validation(lobe):
    lobe.eval()(*create_batch())
    with torch.no_grad():
        lobe.train()(*create_batch())


CHANGES = {
    "load": (lambda lobe: load_scaled_state(lobe, False), 1),
    "assign": (lambda lobe: load_scaled_state(lobe, True), 2),
    "move": (lambda lobe: lobe.cpu().cuda(), 2),
    "freeze": (lambda lobe: lobe.stem.requires_grad_(False), 2),
    "momentum": (lambda lobe: setattr(lobe.stem.norm, "momentum", 0.9), 2),
    "validate": (run_validation, 1),
    "eval_norm": (lambda lobe: lobe.stem.norm.eval(), 1),
    "hook": (lambda lobe: lobe.stem.register_forward_hook(lambda _, x, y: y.tanh()), 1),
    "gradient_hook": (lambda lobe: lobe.stem.weight.register_hook(lambda grad: 9 * grad), 1),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_between_steps(name):
    change, capture_count = CHANGES[name]

    def train(lobe):
        train_step(lobe)
        change(lobe)
        train_step(lobe)
        train_step(lobe)

    assert_equals_eager(train, capture_count)


def test_copies_train_independently():
    def train(lobe):
        train_step(lobe)
        clones = copy.deepcopy(lobe), pickle.loads(pickle.dumps(lobe))
        for model in (*clones, lobe):
            train_step(model)
        return [parameter for clone in clones for parameter in clone.parameters()]

    assert_equals_eager(train, 1)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_activation_checkpointing_is_eager(use_reentrant):
    def train(lobe):
        x, lengths = create_batch()
        output = checkpoint(lobe, x.requires_grad_(), lengths, use_reentrant=use_reentrant)
        output.sin().mean().backward()

    assert_equals_eager(train, 0)


def test_update_before_the_backward_pass_raises():
    lobe = create_lobe()
    loss = compute_loss(lobe, create_batch())
    with torch.no_grad():
        lobe.stem.weight.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_capture_count_and_size_are_bounded(monkeypatch):
    def train(lobe):
        for time in (70_000, 20, 40, 80, 30):
            train_step(lobe, time=time)

    monkeypatch.setattr(cuda_graph, "MAX_CAPTURES", 2)
    assert_equals_eager(train, 2, tolerance=0.01)


def test_unknown_layer_types_are_not_replayed():
    lobe, (x, _) = create_lobe(), create_batch()
    assert describe_layers([lobe.blocks], REPLAYABLE_TYPES, x)
    lobe.blocks[0].expand.norm = nn.Dropout()
    assert describe_layers([lobe.blocks], REPLAYABLE_TYPES, x) is None


def test_distributed_data_parallel(tmp_path):
    def train(lobe):
        model = nn.parallel.DistributedDataParallel(lobe, [0], gradient_as_bucket_view=True)
        for time in (40, 37, 44):
            train_step(model, time=time)

    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    try:
        assert_equals_eager(train, 2)
    finally:
        torch.distributed.destroy_process_group()
