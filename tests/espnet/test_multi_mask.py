import copy

import pytest
import torch
from espnet2.diar.layers.abs_mask import AbsMask
from espnet2.diar.layers.multi_mask import MultiMask as StockMask
from helpers import TESTS, run_on_two_ranks
from torch.testing import assert_close
from torch_complex import ComplexTensor

from sb_espnet_ext.espnet import MultiMask

LENGTHS = torch.tensor([9, 7])
INPUTS = {
    "real": lambda parts: parts[0],
    "time last": lambda parts: parts[0].transpose(1, 2).contiguous().transpose(1, 2),
    "complex": lambda parts: torch.complex(*parts),
    "ComplexTensor": lambda parts: ComplexTensor(*parts),
}


def apply_mask(mask, speakers):
    return mask(torch.rand(2, 9, 8), LENGTHS, torch.randn(2, 9, 4), speakers)


@pytest.mark.parametrize("speakers", [1, 2, 3])
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("nonlinearity", ["relu", "sigmoid", "tanh", "softmax"])
def test_equals_stock_class_in_outputs_and_gradients(nonlinearity, kind, speakers):
    stock, ours = StockMask(8, 4, 3, nonlinearity), MultiMask(8, 4, 3, nonlinearity)
    ours.load_state_dict(stock.state_dict(), strict=True)
    assert isinstance(ours, AbsMask)
    assert ours.max_num_spk == 3
    parts, features = torch.randn(2, 2, 9, 8, requires_grad=True), torch.randn(2, 9, 4)
    features.requires_grad_()

    def compute_results(mask):
        mixture = INPUTS[kind](parts)
        masked, lengths, masks = mask(mixture, LENGTHS, features, speakers)
        assert all(type(output) is type(mixture) for output in masked)
        values = [output.real for output in masked]
        if "omplex" in kind:
            values += [output.imag for output in masked]
        loss = sum((index + 1) * value.sin().sum() for index, value in enumerate(values))
        gradients = torch.autograd.grad(loss, [parts, features, *mask.parameters()])
        return [values, lengths, masks, gradients], (type(masks), list(masks))

    (actual, actual_keys), (expected, expected_keys) = compute_results(ours), compute_results(stock)
    assert actual_keys == expected_keys
    assert_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_overflow_in_idle_head_does_not_propagate():
    mask = MultiMask(8, 4)
    torch.nn.init.constant_(mask.mask_conv1x1[2].weight, torch.inf)
    masked, *_ = apply_mask(mask, 2)
    sum(masked).sum().backward()
    assert all(output.isfinite().all() for output in masked)
    assert all(weight.grad.isfinite().all() for weight in mask.parameters())


@pytest.mark.parametrize("optimizer", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
def test_weight_decay_does_not_change_idle_head(optimizer):
    mask = copy.deepcopy(MultiMask(8, 4))
    optimizer = optimizer(mask.parameters(), lr=0.01, weight_decay=0.1)
    for speakers in (3, 1, 1):
        before = [weight.clone() for weight in mask.parameters()]
        sum(apply_mask(mask, speakers)[0]).sum().backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)
        is_changed = [
            not torch.equal(*pair) for pair in zip(before, mask.parameters(), strict=True)
        ]
        assert is_changed == [count == speakers for count in (1, 2, 3)]


def test_gradient_accumulation_equals_skipping_idle_heads():
    mask, stock = MultiMask(8, 4), StockMask(8, 4)
    stock.load_state_dict(mask.state_dict())
    optimizers = [
        torch.optim.Adam(module.parameters(), weight_decay=0.1) for module in (mask, stock)
    ]
    for speaker_counts in [(1, 2), (3,), (2, 3), (1,)]:
        for speakers in speaker_counts:
            sum(apply_mask(mask, speakers)[0]).sum().backward()
        for speakers in speaker_counts:
            gradient = mask.mask_conv1x1[speakers - 1].weight.grad
            stock.mask_conv1x1[speakers - 1].weight.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        assert_close(mask.state_dict(), stock.state_dict(), atol=0, rtol=0)


def test_two_ranks_with_different_speaker_counts_agree(tmp_path):
    run_on_two_ranks(TESTS / "ddp_multi_mask.py", tmp_path)
    (before, first), (_, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert_close(first, second, atol=0, rtol=0)
    assert [torch.equal(before[key], first[key]) for key in first] == [False, False, True]


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match=r"one of .*softmax.*found 'elu'"):
        MultiMask(8, mask_nonlinear="elu")
    with pytest.raises(ValueError, match="max_num_spk must be a positive integer, found 0"):
        MultiMask(8, max_num_spk=0)
    for speakers in (0, 4, -1, 1.5):
        with pytest.raises(ValueError, match=f"from 1 to max_num_spk=3, found {speakers}"):
            apply_mask(MultiMask(8, 4), speakers)
    with pytest.raises(ValueError, match=r"\[batch, time, 5\], found \[2, 9, 4\]"):
        apply_mask(MultiMask(8, 5), 1)
    with pytest.raises(ValueError, match=r"\[2, 9, 6\], found \[2, 9, 8\]"):
        apply_mask(MultiMask(6, 4), 1)
