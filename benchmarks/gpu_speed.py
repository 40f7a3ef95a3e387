"""Speed and peak memory on a GPU, beside each network's peer in eager mode and compiled.

python benchmarks/gpu_speed.py [PART...]
"""

import argparse
import itertools
from concurrent.futures import wait
from functools import partial
from typing import NamedTuple

import recipe_speed
import torch
import torch.nn.functional as F
from gpu_timing import LocalRunner, ProcessRunner, print_comparison
from torch import nn

from sb_espnet_ext import lobes
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.padding import find_padding

MIN_RELATIVE_LENGTH = 0.7
NORM_SHAPES = [(32, 300, 80, 128), (20, 1000, 1536), (100, 49, 96)]  # one of each network


def create_tenet_peer():
    from tenet_peers import branch_by_branch_port

    return branch_by_branch_port()


def create_tdnnf_peer():
    from tdnnf_speed import PlainPort

    return PlainPort()


def create_resnet_peer():
    from speechbrain.lobes.models.ResNet import ResNet

    return ResNet()


class Network(NamedTuple):
    create_lobe: object
    create_peer: object
    shape: tuple[int, int, int]
    peer_layouts: tuple[str, ...]  # in which the peer is compiled


NETWORKS = {
    "tenet": Network(
        partial(lobes.TENet12, 40, 12, mtconv=True),
        create_tenet_peer,
        (100, 98, 40),
        ("channels first", "channels last"),
    ),
    "tdnnf": Network(
        partial(lobes.TDNNF, 40, subsampling=3),
        create_tdnnf_peer,
        (20, 1000, 40),
        ("channels last",),
    ),
    "se_resnet": Network(lobes.SEResNet, create_resnet_peer, (32, 300, 80), ("channels last",)),
}
PARTS = [*NETWORKS, "norm", "inference", "separation", "recipes", "load"]


class ChannelsLastConv1d(nn.Module):
    """A ``Conv1d`` through ``conv2d``, because only images have a channels-last format."""

    def __init__(self, conv):
        super().__init__()
        self.weight, self.bias = nn.Parameter(conv.weight.detach().unsqueeze(2)), conv.bias
        self.geometry = (1, *conv.stride), (0, *conv.padding), (1, *conv.dilation), conv.groups

    def forward(self, x):
        image = x.unsqueeze(2).contiguous(memory_format=torch.channels_last)
        return F.conv2d(image, self.weight, self.bias, *self.geometry).squeeze(2)


def compile_peer(create_peer, layout):
    """Return the peer at its best: compiled, replayed as CUDA graphs, and with cuDNN tuned."""
    torch.backends.cudnn.benchmark = True
    model = create_peer()
    if layout == "channels last":
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Conv1d):
                model.set_submodule(name, ChannelsLastConv1d(module))
        model.to(memory_format=torch.channels_last)
    return torch.compile(model.cuda(), mode="reduce-overhead")


def create_batch(shape):
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return x.cuda(), torch.linspace(1, MIN_RELATIVE_LENGTH, shape[0]).cuda()


def create_training_step(create_model, shape, bf16=True, varies_length=False):
    model, (x, lengths) = create_model().cuda(), create_batch(shape)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    crops = itertools.cycle(range(shape[1] // 10) if varies_length else [0])

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bf16):
            output = model(x[:, : shape[1] - next(crops)], lengths)
        output.float().sin().mean().backward()
        optimizer.step()

    return step


def create_inference_step(create_model, shape, bf16):
    model, batch = create_model().cuda().eval(), create_batch(shape)
    model = model.fused() if hasattr(model, "fused") else model

    def step():
        with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16, enabled=bf16):
            model(*batch)

    return step


def create_norm_step(shape, is_masked):
    x = torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    upstream, padding = torch.randn_like(x), find_padding(x, create_batch(shape[:1])[1])
    norm = (MaskedBatchNorm if is_masked else nn.BatchNorm2d)(shape[-1]).cuda()
    if not is_masked:  # the same memory, as a channels-last image
        x, upstream = (
            tensor.detach().view(*shape[:2], -1, shape[-1]).permute(0, 3, 1, 2)
            for tensor in (x, upstream)
        )
    leaves = [x.requires_grad_(), *norm.parameters()]

    def step():
        y = norm(x, padding, relu=True) if is_masked else norm(x).relu_()
        torch.autograd.grad(y, leaves, upstream)

    return step


def create_eager_runners(create_step, network, **options):
    models = {"peer, eager": network.create_peer, "ours": network.create_lobe}
    return {
        name: LocalRunner(partial(create_step, create_model, network.shape, **options))
        for name, create_model in models.items()
    }


def start_compiled_peers(network):
    return {
        f"peer, compiled, {layout}": ProcessRunner(
            partial(
                create_training_step,
                partial(compile_peer, network.create_peer, layout),
                network.shape,
            )
        )
        for layout in network.peer_layouts
    }


def compare_training(name, compiled_peers):
    create_runners = partial(create_eager_runners, create_training_step, NETWORKS[name])
    title = f"{name} {list(NETWORKS[name].shape)}, training step"
    print_comparison(f"{title}, bf16", create_runners() | compiled_peers)
    if name != "se_resnet":  # whose recipes train on segments of one length
        print_comparison(f"{title}, bf16, varying length", create_runners(varies_length=True))
    print_comparison(f"{title}, fp32", create_runners(bf16=False))


def compare_inference():
    for (name, network), bf16 in itertools.product(NETWORKS.items(), (False, True)):
        title = f"{name} {list(network.shape)}, inference, {'bf16' if bf16 else 'fp32'}"
        print_comparison(title, create_eager_runners(create_inference_step, network, bf16=bf16))


def compare_norms():
    for shape in NORM_SHAPES:
        runners = {
            name: LocalRunner(partial(create_norm_step, shape, is_masked))
            for name, is_masked in {"native, unmasked": False, "ours, masked": True}.items()
        }
        print_comparison(f"batch norm and ReLU {list(shape)}, forward and backward, bf16", runners)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {PARTS}; by default all")
    parts = parser.parse_args().parts or PARTS
    if not set(parts) <= set(PARTS):
        parser.error(f"expected parts of {PARTS}, found {parts}")
    if not torch.cuda.is_available():
        parser.error("expected a CUDA device, found none")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    compiled = {name: start_compiled_peers(NETWORKS[name]) for name in parts if name in NETWORKS}
    wait(runner.ready for runners in compiled.values() for runner in runners.values())
    for name in list(compiled):
        compare_training(name, compiled.pop(name))
    if "norm" in parts:
        compare_norms()
    if "inference" in parts:
        compare_inference()
    if "separation" in parts:
        import gpu_separation

        gpu_separation.main()
    for part, recipe_part in {"recipes": "training", "load": "inference"}.items():
        if part in parts:
            print(f"\n{part}")
            recipe_speed.main([recipe_part, "--device", "cuda"])


if __name__ == "__main__":
    main()
