"""The semi-orthogonal constraint and the dropout schedule, which follow optimizer steps."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from helpers import REFERENCE
from torch.testing import assert_close

from sb_espnet_ext import lobes

SCHEDULE = "0,0@0.20,0.5@0.50,0"


def create_network(**options):
    return lobes.TDNNF(5, 6, hidden_size=24, bottleneck=6, time_strides=(1, 3), **options)


def train_steps(model, optimizer, steps, accumulate=1, autocast=False, first=0):
    for step in range(first, first + steps):
        torch.manual_seed(step)
        for _ in range(accumulate):
            with torch.autocast("cpu", enabled=autocast):
                model(torch.randn(3, 12, 5)).float().sin().mean().backward()
        with torch.autocast("cpu", enabled=autocast):
            optimizer.step()
        optimizer.zero_grad()


def get_max_error(model):
    return max(lobes.constraint_errors(model).values())


@pytest.mark.parametrize("name", ["wide", "square", "tall", "far"])
def test_steps_and_errors_equal_the_reference(name):
    values = np.load(REFERENCE / "semi_orthogonal.npz")

    def load_matrix(key):
        return torch.from_numpy(values[f"{name}.{key}"]).transpose(1, 2).flatten(1)

    outputs, inputs, width = values[f"{name}.weight"].shape
    factor = lobes.SemiOrthogonalConv(inputs, outputs, width)
    factor.load_state_dict({"weight": load_matrix("weight")})
    for step in range(21):
        if step in (0, 1, 20):
            after = f"_after{step}" if step else ""
            assert_close(factor.weight, load_matrix(f"weight{after}"), atol=1e-4, rtol=1e-4)
            expected = pytest.approx(float(values[f"{name}.error{after}"]), rel=1e-3, abs=1e-4)
            assert float(factor.error()) == expected
        factor.constrain()


@pytest.mark.parametrize("multiplier", [0.01, 1.5, 1000])
def test_fixed_scale_converges_from_any_magnitude(multiplier):
    factor = lobes.SemiOrthogonalConv(160, 160, scale=0.5)
    factor.weight.data *= multiplier
    for _ in range(60):
        factor.constrain()
    assert_close(torch.linalg.svdvals(factor.weight), torch.full((160,), 0.5), atol=1e-3, rtol=0)


def test_near_its_fixed_scale_a_factor_takes_the_papers_step():
    factor = lobes.SemiOrthogonalLinear(64, 8, scale=1.1)
    m = factor.weight.detach().clone()
    factor.constrain()
    assert_close(factor.weight, m - 0.5 / 1.21 * (m @ m.T - 1.21 * torch.eye(8)) @ m)


@pytest.mark.parametrize("scale", [None, 1.0])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("multiplier", [0, 1e-12, 300])
def test_a_weight_of_any_size_stays_finite(scale, dtype, multiplier):
    factor = lobes.SemiOrthogonalConv(32, 8, scale=scale).to(dtype)
    factor.weight.data *= multiplier
    factor.constrain()
    assert factor.weight.isfinite().all()
    assert factor.error().isfinite()


@pytest.mark.parametrize(
    ("transform", "options"),
    [
        (lambda model: model, {}),
        (copy.deepcopy, {"accumulate": 3}),
        (lambda model: pickle.loads(pickle.dumps(model)), {"autocast": True}),
        (lambda model: torch.compile(model, backend="eager"), {}),
    ],
)
def test_the_factors_become_semi_orthogonal_without_a_call(transform, options):
    original = create_network()
    untouched, model = copy.deepcopy(original), transform(original)
    before = lobes.constraint_errors(untouched)
    train_steps(model, torch.optim.Adam(model.parameters(), 1e-4, fused=True), 52, **options)
    assert get_max_error(model) < 1e-2 < min(before.values())
    assert lobes.constraint_errors(untouched) == before


def test_constraint_can_be_disabled_and_applied_manually():
    model = create_network(constraint_interval=0)
    train_steps(model, torch.optim.SGD(model.parameters(), 1e-4), 12)
    assert get_max_error(model) > 0.3
    for _ in range(15):
        lobes.constrain(model)
    assert get_max_error(model) < 1e-3


class SubclassedSGD(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, SubclassedSGD])
def test_constraint_runs_once_every_fourth_step(optimizer):
    model = create_network()
    manual = copy.deepcopy(model)
    train_steps(model, optimizer(model.parameters(), 1e-30), 11, accumulate=2)
    lobes.constrain(manual)
    lobes.constrain(manual)
    assert_close(list(model.parameters()), list(manual.parameters()))


def test_frozen_layers_are_not_constrained():
    model = create_network()
    first, second = model.layers
    first.requires_grad_(False)
    before = copy.deepcopy(model)
    groups = [{"params": first.parameters()}, {"params": second.parameters(), "lr": 0}]
    groups.append({"params": model.prefinal.project.parameters()})
    train_steps(model, torch.optim.AdamW(groups, 1e-30), 8)
    errors, earlier = lobes.constraint_errors(model), lobes.constraint_errors(before)
    assert [name for name in errors if errors[name] != earlier[name]] == ["prefinal.project"]


def test_resumed_run_equals_uninterrupted_run():
    def create_run():
        torch.manual_seed(0)
        model = create_network(dropout=SCHEDULE, dropout_steps=12)
        return model, torch.optim.Adam(model.parameters(), 1e-2)

    uninterrupted = create_run()
    train_steps(*uninterrupted, 11)
    interrupted, checkpoint = create_run(), io.BytesIO()
    train_steps(*interrupted, 6)
    torch.save([component.state_dict() for component in interrupted], checkpoint)
    resumed = create_run()
    for component, state in zip(
        resumed, torch.load(io.BytesIO(checkpoint.getvalue())), strict=True
    ):
        component.load_state_dict(state)
    assert resumed[0].layers[0].dropout.proportion() == pytest.approx(0.5)
    train_steps(*resumed, 5, first=6)
    assert_close(resumed[0].state_dict(), uninterrupted[0].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (SCHEDULE, [0, 0, 0.25, 0.5, 0.25, 0, 0]),
        ("0,0.2,0", [0, 0.08, 0.14, 0.2, 0.1, 0, 0]),
        ("0.1, 0.3", [0.1, 0.14, 0.17, 0.2, 0.25, 0.3, 0.3]),
        (0.1, [0.1] * 7),
    ],
)
def test_schedules_are_kaldis(schedule, expected):
    dropout, found = lobes.TimeSharedDropout(schedule, total_steps=100), []
    for steps in (0, 20, 35, 50, 75, 100, 140):
        dropout.after_step(steps)
        found.append(float(dropout.proportion()))
    assert found == pytest.approx(expected, abs=1e-6)


def test_dropout_is_uniform_and_shared_by_the_frames():
    dropout, x = lobes.TimeSharedDropout(0.2), torch.ones(50, 7, 200)
    y = dropout(x)
    assert torch.equal(y, y[:, :1].expand_as(y))
    assert len(y[:, 0].unique()) > 9900
    quantiles = torch.tensor([0, 0.25, 0.5, 1])
    assert_close(y.quantile(quantiles), 0.6 + 0.8 * quantiles, atol=0.02, rtol=0)
    assert dropout.eval()(x) is x
