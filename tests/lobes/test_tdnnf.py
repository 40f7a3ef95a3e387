from collections import Counter

import numpy as np
import pytest
import torch
from helpers import REFERENCE, pad_batch, randomize_norms
from hyperpyyaml import load_hyperpyyaml
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from sb_espnet_ext import lobes

CLOSE = {"atol": 1e-4, "rtol": 1e-4}
RENAMED = {
    "input_layer.weight": "input_layer.conv.weight",
    "input_layer.bias": "input_layer.conv.bias",
    "prefinal.factor1": "prefinal.narrow",
    "prefinal.factor2": "prefinal.project",
    "factor1": "factors.0",
    "factor2": "factors.1",
    "factor3": "expand",
    **{f"layer{index}": f"layers.{index}" for index in range(3)},
}


def test_the_three_stage_form_equals_the_reference_layer_by_layer():
    values = {
        k: torch.from_numpy(v) for k, v in np.load(REFERENCE / "tdnnf_three_stage.npz").items()
    }
    model = lobes.TDNNF(
        80, 24, stages=3, hidden_size=48, bottleneck=12, time_strides=[1] * 3
    ).eval()
    state = {key: value for key, value in model.state_dict().items() if value.dim() == 0}
    for key, value in values.items():
        if not key.startswith("case."):
            for old, new in RENAMED.items():
                key = key.replace(old, new)
            state[key] = value.transpose(1, 2).flatten(1) if value.dim() == 3 else value
    model.load_state_dict(state)
    x = model.input_layer(values["case.input"])
    assert_close(x, values["case.input_layer"], **CLOSE)
    for index, layer in enumerate(model.layers):
        assert_close(layer.bottleneck(x), values[f"case.layer{index}.bottleneck"], **CLOSE)
        assert_close(x := layer(x), values[f"case.layer{index}"], **CLOSE)
    assert_close(model(values["case.input"]), values["case.output"], **CLOSE)


def test_the_defaults_are_kaldis_7q():
    with torch.device("meta"):
        chain = lobes.ChainModel(40, ivector_size=100)
    sizes = Counter()
    for name, parameter in chain.named_parameters():
        is_head = name.startswith(("output", "tdnnf.prefinal.hidden", "tdnnf.prefinal.project"))
        sizes[is_head] += parameter.numel() * parameter.requires_grad
    assert sizes[False] + 2 * sizes[True] == 18_702_628  # nnet3-info counts the xent head too


@pytest.mark.parametrize("stages", [2, 3])
@pytest.mark.parametrize("time_strides", [(1, 0, 3, 3), (3, 6), (2, 1), (3, 1, 0), ()])
@pytest.mark.parametrize("subsampling", [2, 3])
def test_subsampling_early_gives_the_frames_of_subsampling_last(stages, time_strides, subsampling):
    size = {"stages": stages, "hidden_size": 12, "bottleneck": 4, "time_strides": time_strides}
    dense = randomize_norms(lobes.TDNNF(5, 6, **size)).eval()
    sparse = lobes.TDNNF(5, 6, subsampling=subsampling, **size).eval()
    sparse.load_state_dict(dense.state_dict())
    batch = pad_batch([torch.randn(length, 5) for length in (32, 31, 30, 4, 1)])
    assert_close(sparse(*batch), dense(*batch)[:, ::subsampling], **CLOSE)


def test_subsampling_halves_flops():
    def count_flops(subsampling):
        with torch.device("meta"), FlopCounterMode(display=False) as counter:
            lobes.TDNNF(40, subsampling=subsampling).eval()(torch.zeros(1, 900, 40))
        return counter.get_total_flops()

    assert count_flops(3) < count_flops(1) / 2


LAYERS_YAML = """
model: !new:speechbrain.nnet.containers.LengthsCapableSequential
  - !new:sb_espnet_ext.lobes.TDNNLayer {input_size: 5, output_size: 8, dilation: 2, dropout: 0.1}
  - !new:sb_espnet_ext.lobes.FactorizedLayer {size: 8, bottleneck: 3, time_stride: 2}
  - !new:sb_espnet_ext.lobes.FactorizedLayer
    size: 8
    bottleneck: 3
    stages: 3
    width: 3
    dilations: [1, 2, 1]
    paddings: [1, 2, 1]
  - !new:sb_espnet_ext.lobes.SemiOrthogonalConv
    {input_size: 8, output_size: 4, width: 3, padding: 1}
  - !new:sb_espnet_ext.lobes.SemiOrthogonalLinear {input_size: 4, output_size: 8, scale: 0.5}
  - !new:sb_espnet_ext.lobes.TimeSharedDropout [0.2]
  - !new:sb_espnet_ext.lobes.Prefinal [8, 3, 6]
"""


def test_layers_load_from_yaml_and_ignore_padding():
    model = randomize_norms(load_hyperpyyaml(LAYERS_YAML)["model"]).eval()
    items = [torch.randn(length, 5) for length in (20, 7)]
    batched = model(*pad_batch(items, torch.nan))
    assert batched.shape == (2, 20, 6)
    assert_close(batched[1, :7], model(items[1][None])[0], **CLOSE)
    model.train()(*pad_batch(items, torch.nan))[1, :7].sin().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_tdnn_layer_equals_conv1d():
    layer = lobes.TDNNLayer(5, 8, 4, stride=2, dilation=3, padding=2, norm=False)
    weight, x = layer.conv.weight.view(8, 4, 5).transpose(1, 2), torch.randn(2, 30, 5)
    expected = torch.conv1d(x.mT, weight, layer.conv.bias, 2, 2, 3).relu().mT
    assert_close(layer(x), expected, **CLOSE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"stages": 4}, "stages must be 2 or 3, found 4"),
        ({"time_strides": (1, -1)}, r"at least 0, found \(1, -1\)"),
        ({"input_width": 4}, "must be odd, found 4"),
        ({"dropout": 0.6}, r"\[0, 0.5\].*found 0.6"),
        ({"dropout": "0,0.2@0.7,0.1@0.3,0", "dropout_steps": 9}, "fractions increase"),
        ({"dropout": "0,0.2@0.5,0"}, "dropout_steps.*found None"),
        ({"constraint_scale": -1}, "above 0, or None to float, found -1"),
        ({"constraint_interval": -4}, "found -4"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        lobes.TDNNF(5, hidden_size=8, **arguments)


def test_misaligned_bypass_raises():
    with pytest.raises(ValueError, match="loses 3 in total"):
        lobes.FactorizedLayer(8, 4, stages=3, dilations=[1, 1, 1], paddings=[0, 0, 0])
