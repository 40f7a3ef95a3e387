"""Time EEND-SS, MultiMask and the TCN's norm on a GPU, beside stock ESPnet and torch.

python benchmarks/gpu_separation.py
"""

from functools import partial

import torch
import torch.nn.functional as F
from espnet2.diar.layers.multi_mask import MultiMask as StockMask
from espnet2.tasks.enh_s2t import EnhS2TTask
from gpu_timing import LocalRunner, print_comparison

from sb_espnet_ext.espnet import MultiMask, register
from sb_espnet_ext.nnet.global_norm import prelu_global_norm
from sb_espnet_ext.nnet.padding import Padding

SAMPLE_COUNTS = [48_000, 44_000, 40_000, 36_000]  # up to 6 s at 8 kHz
SPEAKER_COUNT = 2
enable_amp = partial(torch.autocast, "cuda", torch.bfloat16)


def build_model(is_stock):
    """Return EEND-SS in the published size, from ESPnet's classes or from this package's."""
    prefix = "" if is_stock else "ext_"
    filterbank = {"channel": 512, "kernel_size": 16, "stride": 8}
    loss = {"name": f"{prefix}si_snr", "conf": {"clamp_db": 30}, "wrapper": "pit"}
    diarizer = {"input_layer": "conv2d8", "linear_units": 512, "num_blocks": 4}
    settings = EnhS2TTask.get_parser().parse_args([])
    vars(settings).update(
        subtask_series=["enh", "diar"],
        frontend=None,
        normalize=None,
        enh_encoder=f"{prefix}conv",
        enh_encoder_conf=filterbank,
        enh_separator=f"{prefix}tcn_nomask",
        enh_mask_module=f"{prefix}multi_mask",
        enh_decoder="conv",
        enh_decoder_conf=filterbank,
        enh_criterions=[loss | {"wrapper_conf": {"flexible_numspk": True}}],
        diar_frontend=None,
        diar_normalize=None,
        diar_input_size=128,
        diar_num_spk=3,
        diar_encoder=f"{prefix}transformer",
        diar_encoder_conf=diarizer,
        diar_attractor=f"{prefix}rnn",
        diar_attractor_conf={"unit": 256, "dropout": 0.0},
        label_aggregator_conf={"win_length": 128, "hop_length": 64},
        diar_model_conf={"diar_weight": 0.2, "attractor_weight": 0.2},
    )
    torch.manual_seed(0)
    return EnhS2TTask.build_model(settings).cuda()


def add_float32_casts(model):
    """Add the two casts without which the stock model raises under autocast."""
    model.enh_model.separator.register_forward_hook(lambda _, __, out: (out[0].float(), out[1]))
    compute_error = model.s2t_model.calc_diarization_error
    model.s2t_model.calc_diarization_error = lambda pred, *rest: compute_error(pred.float(), *rest)


def optimize_stock_model(model):
    """Compile the TCN's PReLU and norm pairs, and give the diarizer channels last and SDPA."""

    @torch.compile(dynamic=False)
    def apply_layers(prelu, norm, x):
        return norm(prelu(x)).to(x.dtype)

    def run_block(block, x):
        expansion, first_prelu, first_norm, separable = block.net
        depthwise, second_prelu, second_norm, projection = separable.net
        y = depthwise(apply_layers(first_prelu, first_norm, expansion(x)))
        return x + projection(apply_layers(second_prelu, second_norm, y))

    for stack in model.enh_model.separator.tcn.network[2]:
        for block in stack:
            block.forward = partial(run_block, block)
    encoder = model.s2t_model.encoder
    encoder.embed.conv.to(memory_format=torch.channels_last)
    encoder.forward = enable_amp()(encoder.forward)
    for layer in encoder.encoders:
        layer.self_attn.use_sdpa = True


def create_training_step(variant):
    """Return a function that runs forward, backward and fused Adam on a ragged batch."""
    model = build_model(is_stock=variant.startswith("stock"))
    if variant.startswith("stock"):
        add_float32_casts(model)
    if variant == "stock, compiled":
        optimize_stock_model(model)
    if variant == "ours, bf16 diarizer":
        model.s2t_model.encoder.bf16 = True
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    lengths = torch.tensor(SAMPLE_COUNTS, device="cuda")
    is_valid = torch.arange(max(SAMPLE_COUNTS), device="cuda") < lengths[:, None]
    sources = torch.randn(SPEAKER_COUNT, *is_valid.shape, device="cuda") / 10 * is_valid
    batch = {f"speech_ref{index}": source for index, source in enumerate(sources, 1)}
    batch |= {"text": is_valid[..., None].repeat(1, 1, SPEAKER_COUNT).float()}
    mixture = sources.sum(0)

    def run_step():
        # ESPnet rejects use_tf32 together with use_amp.
        torch.backends.cuda.matmul.allow_tf32 = variant == "stock, TF32"
        optimizer.zero_grad()
        with enable_amp(enabled=variant != "stock, TF32"):
            loss = model(mixture, lengths, text_lengths=lengths, **batch)[0]
        loss.backward()
        optimizer.step()

    return run_step


def create_mask_step(variant):
    """Return a forward and backward pass, on the layouts that each class gets in its model."""
    is_stock = variant.startswith("stock")
    mask = (StockMask if is_stock else MultiMask)(512, 128, 3).cuda()
    encoded = torch.rand(8, 512, 6000, device="cuda", dtype=torch.bfloat16).transpose(1, 2)
    features = torch.randn(8, 128, 6000, device="cuda").transpose(1, 2)
    features = features if is_stock else features.contiguous()
    leaves = [encoded.requires_grad_(), features.requires_grad_(), *mask.parameters()]
    lengths = torch.full((8,), 6000, device="cuda")
    output_grads = [torch.rand_like(encoded) for _ in range(SPEAKER_COUNT)]
    if variant == "stock, compiled":
        mask = torch.compile(mask, dynamic=False)

    def run_step():
        with enable_amp():
            masked, *_ = mask(encoded, lengths, features, SPEAKER_COUNT)
        torch.autograd.grad(masked, leaves, output_grads)

    return run_step


def create_norm_step(variant):
    """Return a forward and backward pass of one norm. torch's has no PReLU and no mask."""
    shape = (4, 6000, 512) if variant == "ours" else (4, 512, 6000)
    x = torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    dtype = torch.float32 if variant == "ours" else x.dtype
    slope, gain, bias = (
        torch.rand(size, device="cuda", dtype=dtype, requires_grad=True) for size in (1, 512, 512)
    )
    padding = Padding.from_counts(torch.tensor(SAMPLE_COUNTS, device="cuda") // 8, 6000)
    output_grad = torch.randn_like(x)
    normalize = F.group_norm
    if variant == "F.group_norm, compiled":
        normalize = torch.compile(normalize, dynamic=False)

    def run_step():
        if variant == "ours":
            y = prelu_global_norm(x, slope, gain, bias, padding, 1e-8)
        else:
            y = normalize(x, 1, gain, bias, 1e-8)
        torch.autograd.grad(y, [x, slope, gain, bias], output_grad, allow_unused=True)

    return run_step


# The name, the step's factory, and the variants with the baseline first.
CASES = [
    (
        "EEND-SS, 4 x 6 s, training step",
        create_training_step,
        ["stock", "stock, TF32", "stock, compiled", "ours", "ours, bf16 diarizer"],
    ),
    ("MultiMask, 8 x 6,000 frames", create_mask_step, ["stock", "stock, compiled", "ours"]),
    ("norm, 4 x 6,000 x 512", create_norm_step, ["F.group_norm", "F.group_norm, compiled", "ours"]),
]


def main():
    register()
    for name, create_step, variants in CASES:
        runners = {variant: LocalRunner(partial(create_step, variant)) for variant in variants}
        print_comparison(f"{name}, bf16 unless stated", runners)


if __name__ == "__main__":
    main()
