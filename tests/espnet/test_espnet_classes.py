"""The adapters and EEND-SS's classes, against ESPnet's own classes."""

import pytest
import torch
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from espnet2.diar.attractor.rnn_attractor import RnnAttractor
from espnet2.diar.separator.tcn_separator_nomask import TCNSeparatorNomask
from espnet2.tasks.asr import ASRTask
from helpers import pad_batch, randomize_norms
from torch.testing import assert_close

from sb_espnet_ext.espnet import (
    BoundedAttractor,
    FastTransformerEncoder,
    MFCCFrontend,
    TCNSeparator,
    TENetEncoder,
    tcn,
    transformer,
)

TCN_SIZE = {"input_dim": 6, "layer": 3, "stack": 2, "bottleneck_dim": 5, "hidden_dim": 7}
each_tcn = pytest.mark.parametrize(
    "options",
    [{}, {"kernel": 5}, {"causal": True, "kernel": 2}, {"norm_type": "cLN"}, {"norm_type": "BN"}],
    ids=str,
)


def compute_results(module, x, lengths):
    x = x.double().requires_grad_()
    y = module.double()(x, lengths)[0]
    return y, torch.autograd.grad(y.sin().sum(), [x, *module.parameters()]), module.state_dict()


@each_tcn
@pytest.mark.parametrize("time", [2, 16, 37])
@pytest.mark.parametrize("training", [False, True])
def test_tcn_equals_stock_class(options, time, training):
    stock = randomize_norms(TCNSeparatorNomask(**TCN_SIZE, **options)).train(training)
    stock.tcn.network[2][0][0].net[1].weight.data.fill_(-0.3)  # a trained slope can be negative
    ours = TCNSeparator(**TCN_SIZE, **options).train(training)
    ours.load_state_dict(stock.state_dict(), strict=True)
    batch = torch.randn(3, time, 6), torch.full((3,), time)
    assert_close(compute_results(ours, *batch), compute_results(stock, *batch))


@each_tcn
@pytest.mark.parametrize("values_per_group", [1, 2**19])
def test_tcn_is_padding_invariant(options, values_per_group, monkeypatch):
    monkeypatch.setattr(tcn, "VALUES_PER_GROUP", values_per_group)
    separator = randomize_norms(TCNSeparator(**TCN_SIZE, **options)).eval()
    items = [torch.randn(length, 6) for length in (9, 37, 1)]
    lengths = torch.tensor([len(item) for item in items])
    batch = pad_batch(items, torch.nan)[0]
    y, (_, *gradients), _ = compute_results(separator, batch, lengths)
    unbatched = [compute_results(separator, x[None], torch.tensor([len(x)])) for x in items]
    assert_close(y, pad_batch([result[0][0] for result in unbatched])[0])
    assert_close(
        gradients, [sum(terms) for terms in zip(*(row[1][1:] for row in unbatched), strict=True)]
    )


def test_tcn_accepts_complex_input_silence_and_bf16():
    exact, mixed = TCNSeparator(**TCN_SIZE), TCNSeparator(**TCN_SIZE, bf16=True)
    mixed.load_state_dict(exact.state_dict())
    x, lengths = torch.randn(2, 50, 6, dtype=torch.complex64), torch.tensor([50, 31])
    expected, actual = exact(x.abs(), lengths)[0], mixed(x, lengths)[0]
    assert actual.dtype == torch.float32
    assert 0 < (actual - expected).norm() < 0.05 * expected.norm()
    for separator in (exact, mixed):
        separator(torch.zeros(2, 50, 6), lengths)[0].sum().backward()
        assert all(weight.grad.isfinite().all() for weight in separator.parameters())


@pytest.mark.parametrize("time", [15, 142, 143, 300])
def test_transformer_equals_stock_class(time, monkeypatch):
    monkeypatch.setattr(transformer, "VALUES_PER_CHUNK", 1)
    size = {"output_size": 8, "linear_units": 8, "num_blocks": 1, "input_layer": "conv2d8"}
    stock, ours = TransformerEncoder(20, **size).eval(), FastTransformerEncoder(20, **size).eval()
    ours.load_state_dict(stock.state_dict(), strict=True)
    batch = torch.randn(2, time, 20), torch.tensor([time, 15])
    assert_close(compute_results(ours, *batch), compute_results(stock, *batch))


@pytest.mark.parametrize(("bias", "count"), [(-100, 1), (100, 2)])
def test_attractor_trains_as_stock_class_and_counts_within_bounds(bias, count):
    stock, ours = RnnAttractor(8, unit=8, dropout=0), BoundedAttractor(8, 2, unit=8, dropout=0)
    stock.linear_projection.bias.data.fill_(bias)
    ours.load_state_dict(stock.state_dict(), strict=True)
    inputs = torch.randn(2, 20, 8), torch.tensor([20, 11]), torch.zeros(2, 16, 8)
    assert_close(ours(*inputs), stock(*inputs))
    attractors, logits = ours.eval()(*inputs)
    assert (logits[0, :, 0] > 0).tolist() == [index < count for index in range(16)]
    assert torch.equal(attractors, ours(*inputs)[0])


def test_front_end_and_encoder_give_a_clip_the_same_frames_in_any_batch():
    frontend, encoder = MFCCFrontend(fs="8k"), randomize_norms(TENetEncoder(40, "TENet6")).eval()

    def encode_clips(clips):
        lengths = torch.tensor([len(clip) for clip in clips])
        return encoder(*frontend(pad_batch(clips, 1.0)[0], lengths))[:2]

    clips = [torch.randn(length) for length in (80_000, 8000, 7919, 10)]
    for clip, frames, length in zip(clips, *encode_clips(clips), strict=True):
        assert_close(frames[:length], encode_clips([clip])[0][0], atol=1e-4, rtol=1e-4)


def test_tenet_trains_in_the_asr_task():
    options = (
        "--encoder tenet --frontend ext_log_mel --model_conf ctc_weight=1.0 --init xavier_uniform"
    )
    settings = ASRTask.get_parser().parse_args(options.split())
    settings.token_list = ["<blank>", "<unk>", "a", "<sos/eos>"]
    model = ASRTask.build_model(settings)
    text = torch.full((2, 1), 2), torch.tensor([1, 1])
    model(torch.randn(2, 8000), torch.tensor([8000, 5000]), *text)[0].backward()
    assert model.encoder.tenet.stem.weight.grad.any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: TENetEncoder(40, "TENet7"), "TENet6.*found 'TENet7'"),
        (lambda: TENetEncoder(40, classes=12), "belong to the head"),
        (lambda: TENetEncoder(40, chanels=12), "chanels"),
        (lambda: MFCCFrontend(n_mel=12), "n_mel"),
        (lambda: TCNSeparator(6, kernel=4), "odd unless causal, found 4"),
        (lambda: TCNSeparator(6, norm_type="LN"), "found 'LN'"),
        (lambda: TCNSeparator(**TCN_SIZE)(torch.zeros(1, 5, 6), torch.tensor([6])), r"found \[6\]"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
