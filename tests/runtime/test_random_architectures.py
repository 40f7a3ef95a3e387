"""Seeded random architectures and inputs: padding, fusing, and streams against entire files."""

import random

import numpy as np
import pytest
import torch
from helpers import pad_batch, randomize_norms
from torch.testing import assert_close

from sb_espnet_ext import lobes
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.export.graph import build_graph, find_tenet_head
from sb_espnet_ext.runtime.modules import EncoderWithHead, ModelModules
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork
from sb_espnet_ext.runtime.torch_network import TorchNetwork
from sb_espnet_ext.tasks.kws.streams.inference import ScoreStream
from sb_espnet_ext.tasks.registry import get_task_spec

SEEDS = range(12)
TOLERANCE = {"atol": 2e-3, "rtol": 2e-3}
RATE = 8000


def sample_front_end(rng, **options):
    window = rng.choice([20, 25, 30, 32, 31.375])  # the last gives a prime number of samples
    options |= {"window_ms": window, "hop_ms": rng.choice([7, 10, window])}
    if rng.random() < 0.5:
        return lobes.LogMel(RATE, rng.randint(1, 20), **options)
    return lobes.MFCC(RATE, 20, n_mfcc=rng.randint(1, 20), **options)


def sample_tenet(rng, size, causal):
    return lobes.TENet(
        size,
        rng.randint(2, 5),
        channels=rng.randint(2, 20),
        blocks=rng.randint(1, 3),
        block_depth=rng.randint(1, 3),
        scales=rng.sample([3, 5, 7, 9], rng.randint(1, 4)),
        channel_increase=rng.choice([0, 0.3]),
        stem_norm=rng.random() < 0.5,
        branch_norm=rng.random() < 0.5,
        causal=causal,
        window=rng.choice([1, 4, 13]),
    )


def sample_tdnnf(rng, size):
    return lobes.TDNNF(
        size,
        rng.randint(1, 8),
        stages=rng.choice([2, 3]),
        hidden_size=rng.randint(4, 16),
        bottleneck=rng.randint(1, 4),
        time_strides=rng.choices([0, 1, 2, 3, 6], k=rng.randint(1, 5)),
        subsampling=rng.randint(1, 4),
    )


def sample_resnet(rng, size):
    ranges = {"channels": (2, 7), "block_sizes": (1, 3), "strides": (1, 3)}
    sizes = {key: rng.choices(range(*limits), k=4) for key, limits in ranges.items()}
    return lobes.SEResNet(size, lin_neurons=5, window_frames=rng.choice([None, 20]), **sizes)


def sample_noise(rng, max_length=6000):
    return torch.randn(rng.randint(1, max_length)) * 10 ** rng.uniform(-2, 0)


def create_onnx_network(info, modules):
    spec = get_task_spec(info.task, info.toolkit, "the model")
    return OnnxNetwork(build_graph(spec, info, modules), "the graph")


@torch.no_grad()
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "sample_lobe",
    [lambda rng, size: sample_tenet(rng, size, rng.random() < 0.5), sample_tdnnf, sample_resnet],
)
def test_neither_padding_nor_fusing_changes_an_output_from_the_waveform_on(sample_lobe, seed):
    rng = random.Random(seed)
    features = sample_front_end(rng, subtract_mean=rng.random() < 0.5)
    lobe = randomize_norms(sample_lobe(rng, features.output_size)).eval()
    items = [sample_noise(rng) for _ in range(rng.randint(2, 5))]
    batch = pad_batch(items, rng.choice([0.0, 1e4, float("nan")]))
    variants = [lobe, lobe.fused()]
    if not isinstance(lobe, lobes.TENet):
        variants.append(lobes.Accelerated(lobe, "fp32"))
    for variant in variants:
        for item, output in zip(items, lobes.WaveformModel(features, variant)(*batch), strict=True):
            expected = lobe(features(item[None]))[0]
            assert_close(output[: len(expected)], expected, **TOLERANCE)
            assert not output[len(expected) :].any()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_graph_of_a_classifier_equals_its_modules(seed):
    rng = random.Random(seed)
    options = {"subtract_mean": rng.random() < 0.5, "min_seconds": rng.choice([0, 0.3])}
    features = sample_front_end(rng, **options)
    tenet = randomize_norms(sample_tenet(rng, features.output_size, causal=False))
    modules = ModelModules(features, EncoderWithHead(tenet, torch.nn.Identity()).eval())
    info = ModelInfo("kws", "speechbrain", RATE)
    items = [sample_noise(rng).numpy() for _ in range(6)]
    assert find_tenet_head(modules) is tenet.head  # so the graph is not traced
    expected = TorchNetwork(info, modules).run_items(items)
    outputs = create_onnx_network(info, modules).run_items(items)
    np.testing.assert_allclose(outputs, expected, **TOLERANCE)


@torch.no_grad()
@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_in_any_chunks_equals_the_lobe_on_the_entire_signal(seed):
    rng = random.Random(seed)
    features = sample_front_end(rng)
    tenet = randomize_norms(sample_tenet(rng, features.output_size, causal=True)).eval()
    info = ModelInfo("spotting", "speechbrain", RATE, [""] * tenet.head.out_features)
    stream = ScoreStream(create_onnx_network(info, ModelModules(features, tenet)))
    chunks = [sample_noise(rng, rng.choice([1, 50, 3000, 90_000])).numpy() for _ in range(20)]
    scores = np.concatenate([stream.feed_samples(chunk) for chunk in chunks])
    samples = np.concatenate(chunks)
    assert len(scores) == len(samples) // (features.hop_samples * tenet.stride) > 0
    padded = np.pad(samples, (features.window_samples - features.hop_samples, 0))
    expected = tenet(features(torch.from_numpy(padded)[None]))[0].softmax(1)
    np.testing.assert_allclose(scores, expected[: len(scores)], **TOLERANCE)
