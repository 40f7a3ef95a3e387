"""EEND-SS's classes on CUDA, in mixed precision, and without host reads."""

import copy

import pytest
import torch
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from espnet2.diar.attractor.rnn_attractor import RnnAttractor
from espnet2.diar.layers.multi_mask import MultiMask as StockMask
from espnet2.diar.separator.tcn_separator_nomask import TCNSeparatorNomask
from espnet2.enh.loss.criterions.time_domain import SISNRLoss
from espnet2.tasks import diar, enh, enh_s2t
from lobe_cases import forbid_host_reads
from torch.testing import assert_close

from sb_espnet_ext.espnet import (
    BoundedAttractor,
    FastTransformerEncoder,
    Float32SISNRLoss,
    MultiMask,
    TCNSeparator,
    attractor,
    multi_mask,
    tcn,
)
from sb_espnet_ext.espnet.registry import register_in
from sb_espnet_ext.nnet import global_norm
from sb_espnet_ext.nnet.kernels.verification import verify_backend

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
TCN_SIZE = {"layer": 3, "stack": 2, "bottleneck_dim": 16, "hidden_dim": 32}
ENCODER_SIZE = {"input_layer": "conv2d8", "output_size": 16, "linear_units": 8, "num_blocks": 1}
NO_DROPOUT = {"dropout_rate": 0.0, "positional_dropout_rate": 0.0}
# name -> our class, the stock class, their options, and the arguments after frames and lengths
CASES = {
    **{
        norm: (TCNSeparator, TCNSeparatorNomask, TCN_SIZE | {"norm_type": norm}, lambda x: ())
        for norm in ("gLN", "cLN", "BN")
    },
    "encoder": (
        FastTransformerEncoder,
        TransformerEncoder,
        ENCODER_SIZE | NO_DROPOUT,
        lambda x: (),
    ),
    "mask": (MultiMask, StockMask, {"bottleneck_dim": 16}, lambda x: (x.cos(), 2)),
    **{
        f"attractor{layers}": (
            BoundedAttractor,
            RnnAttractor,
            {"unit": 16, "layer": layers, "dropout": 0.0},
            lambda x: (x.new_zeros(len(x), 3, 16),),
        )
        for layers in (1, 2)
    },
}


def run_training_pass(module, name, x, lengths, use_amp=False):
    """Return the output, the gradients and the floating-point buffers as three vectors."""
    x = x.detach().requires_grad_()
    with torch.autocast("cuda", torch.bfloat16, enabled=use_amp):
        y = module(x, lengths, *CASES[name][3](x))[0]
    y = torch.stack(y) if isinstance(y, list) else y
    y.sin().sum().backward()
    grads = [leaf.grad.flatten() for leaf in (x, *module.parameters()) if leaf.grad is not None]
    buffers = [buffer.flatten() for buffer in module.buffers() if buffer.is_floating_point()]
    return y.flatten(), torch.cat(grads), torch.cat([x.new_zeros(1), *buffers])


def assert_relative_error(actual_results, expected_results, tolerance):
    for actual, expected in zip(actual_results, expected_results, strict=True):
        assert (actual.cpu() - expected).norm() <= tolerance * expected.norm()


def build_model(device):
    for task in (diar, enh, enh_s2t):
        register_in(task)
    options = """--subtask_series enh diar --normalize none --enh_encoder ext_conv
    --enh_separator ext_tcn_nomask --enh_mask_module ext_multi_mask --enh_decoder conv
    --diar_frontend none --diar_normalize none --diar_input_size 16 --diar_num_spk 3
    --diar_encoder ext_transformer --diar_attractor ext_rnn"""
    settings = enh_s2t.EnhS2TTask.get_parser().parse_args(options.split())
    filterbank = {"channel": 16, "kernel_size": 16, "stride": 8}
    loss = {"name": "ext_si_snr", "conf": {"clamp_db": 30}, "wrapper": "pit"}
    vars(settings).update(
        frontend=None,
        enh_encoder_conf=filterbank,
        enh_decoder_conf=filterbank,
        enh_separator_conf=TCN_SIZE,
        enh_mask_module_conf={"bottleneck_dim": 16},
        enh_criterions=[loss | {"wrapper_conf": {"flexible_numspk": True}}],
        diar_encoder_conf=ENCODER_SIZE | NO_DROPOUT,
        diar_attractor_conf={"unit": 16, "dropout": 0.0},
        label_aggregator_conf={"win_length": 128, "hop_length": 64},
    )
    return enh_s2t.EnhS2TTask.build_model(settings).to(device)


def create_batch(device):
    lengths = torch.tensor([1600, 1500, 1280, 900], device=device)
    sources = torch.randn(2, 4, 1600, device=device) * torch.rand(2, 4, 1, device=device)
    labels = {"text": torch.ones(4, 1600, 2, device=device), "text_lengths": lengths}
    references = {"speech_ref1": sources[0], "speech_ref2": sources[1]}
    return {"speech": sources.sum(0), "speech_lengths": lengths} | labels | references


@pytest.mark.cuda
@pytest.mark.parametrize("use_amp", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_cuda_equals_stock_class(name, use_amp, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    our_class, stock_class, options, _ = CASES[name]
    ours, stock = our_class(16, **options).cuda(), stock_class(16, **options)
    ours.load_state_dict(stock.state_dict())
    # The stock TCN's output depends on padding.
    lengths = torch.tensor([90, 90, 90] if our_class is TCNSeparator else [90, 31, 64])
    x = torch.randn(3, 90, 16)
    actual = run_training_pass(ours, name, x.cuda(), lengths.cuda(), use_amp)
    expected = run_training_pass(stock, name, x, lengths)
    assert_relative_error(actual, expected, 0.15 if use_amp else 1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cuda_mask_equals_stock_class_on_time_last_input(dtype):
    ours, stock = MultiMask(16, 16).cuda(), StockMask(16, 16).cuda()
    ours.load_state_dict(stock.state_dict())
    x, lengths = torch.randn(3, 16, 91, device="cuda", dtype=dtype).mT, torch.full((3,), 91)
    actual, expected = (
        run_training_pass(module, "mask", x, lengths, use_amp=dtype == torch.bfloat16)
        for module in (ours, stock)
    )
    assert_relative_error(actual, [result.cpu() for result in expected], 0.03)


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", ["gLN", "cLN", "BN", "attractor1", "attractor2"])
def test_accelerator_path_equals_cpu_path_on_padded_batch(name, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    our_class, _, options, _ = CASES[name]
    module, x, lengths = our_class(16, **options), torch.randn(3, 37, 16), torch.tensor([9, 37, 1])
    x[0, 9:] = torch.nan
    expected = run_training_pass(copy.deepcopy(module), name, x, lengths)
    for source_module in (tcn, attractor, global_norm):
        monkeypatch.setattr(source_module, "is_eager_on_cpu", lambda _: False)
    actual = run_training_pass(module.to(device), name, x.to(device), lengths.to(device))
    assert_relative_error(actual, expected, 1e-3)


@pytest.mark.parametrize("device", ["meta", CUDA])
@pytest.mark.parametrize("name", CASES)
def test_training_step_makes_no_host_read(name, device):
    our_class, _, options, _ = CASES[name]
    module = our_class(16, **options).to(device)
    optimizer = torch.optim.Adam(module.parameters(), weight_decay=0.1)
    x, lengths = torch.randn(2, 16, 16, device=device), torch.tensor([16, 15], device=device)
    run_training_pass(module, name, x, lengths)  # ESPnet moves its positional encoding once
    with forbid_host_reads(device):
        run_training_pass(module, name, x, lengths)
        optimizer.step()


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("training", [True, False])
def test_model_runs_under_autocast(device, training):
    model, batch = build_model(device).train(training), create_batch(device)
    with torch.set_grad_enabled(training):
        expected = model(**batch)[0]
        model.s2t_model.encoder.bf16 = True
        with torch.autocast(device, torch.bfloat16):
            loss = model(**batch)[0]
    assert_close(loss, expected, rtol=0.05, atol=0.1)
    if training:
        loss.backward()
        assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.cuda
@pytest.mark.parametrize("use_amp", [False, True])
def test_model_trains_under_data_parallel(use_amp):
    model = build_model("cuda")
    optimizer = torch.optim.Adam(model.parameters(), weight_decay=0.1, fused=use_amp)
    scaler, heads = torch.amp.GradScaler(enabled=use_amp), model.enh_model.mask_module.mask_conv1x1
    initial_weights = [head.weight.clone() for head in heads]
    with torch.autocast("cuda", torch.bfloat16, enabled=use_amp):
        losses = torch.nn.DataParallel(model, device_ids=[0, 0])(**create_batch("cuda"))[0]
    assert losses.shape == (2,)
    scaler.scale(losses.mean()).backward()
    scaler.step(optimizer)
    pairs = zip(initial_weights, heads.parameters(), strict=True)
    assert [torch.equal(*pair) for pair in pairs] == [True, False, True]


def test_replica_trains_on_the_shorter_half_of_a_batch():
    def create_replica(module):
        """torch.nn.parallel.replicate requires CUDA; these are its steps for one device."""
        replica = module._replicate_for_data_parallel()
        for name, child in module.named_children():
            setattr(replica, name, create_replica(child))
        for name, weight in module._parameters.items():
            setattr(replica, name, None if weight is None else weight.clone())
        return replica

    model = build_model("cpu")
    batch = {name: values[2:] for name, values in create_batch("cpu").items()}
    create_replica(model)(**batch)[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    assert not any("device_marker" in key for key in model.state_dict())


def test_si_snr_keeps_precision_under_autocast():
    reference = torch.randn(2, 4000)
    estimate = (reference + 0.04 * torch.randn(2, 4000)).bfloat16()
    expected = SISNRLoss(clamp_db=30)(reference, estimate.float())
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(Float32SISNRLoss(clamp_db=30)(reference, estimate), expected)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "probe",
    [
        global_norm._create_global_norm_probe,
        tcn._create_depthwise_probe,
        attractor._create_attractor_probe,
        multi_mask._create_relu_mask_probe,
    ],
)
def test_first_use_comparison_passes(probe):
    assert verify_backend(probe, torch.device("cuda"))
