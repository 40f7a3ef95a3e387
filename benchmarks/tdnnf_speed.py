"""Speed of the 7q TDNN-F at subsampling 3: inference against Kaldi, training against a plain port.

python benchmarks/tdnnf_speed.py inference [KALDI_BIN_DIRECTORY]
python benchmarks/tdnnf_speed.py training
"""

import argparse
import os
import re
import tempfile
from pathlib import Path

import kaldi_tools
import numpy as np
import torch
import torch.nn.functional as F
from side_by_side import Contender, NotInstalledError, ReportedSeconds, compare_contenders
from torch import nn
from workloads import create_encoder_step

from sb_espnet_ext import convert, lobes
from sb_espnet_ext.nnet.precision import cpu_precisions

KALDI_CONFIG = Path(__file__).parents[1] / "tests/reference/kaldi_7q.config"
TIME_STRIDES = (1, 1, 1, 0) + (3,) * 10
FRAMES_PER_CALL = 6000


def sample_utterances(rng, count):
    """Return features of random lengths, so that no shape is cached, and their i-vectors."""
    relative_lengths = rng.uniform(0.5, 1.5, count)
    ends = relative_lengths.cumsum() / relative_lengths.sum() * FRAMES_PER_CALL
    frames = rng.standard_normal((FRAMES_PER_CALL, 40), dtype=np.float32)
    features = np.split(frames, ends[:-1].round().astype(int))
    return features, rng.standard_normal((count, 100), dtype=np.float32)


def create_inference(model_path, count, precision):
    rng = np.random.default_rng(0)
    if os.path.exists(model_path):
        model = convert.from_kaldi(model_path, 3)
    else:
        model = lobes.ChainModel(40, ivector_size=100, tdnnf={"subsampling": 3}).eval()
    if precision:
        model = lobes.Accelerated(model, precision)

    @torch.no_grad()
    def run_inference():
        for features, ivector in zip(*sample_utterances(rng, count), strict=True):
            model(torch.from_numpy(features)[None], ivectors=torch.from_numpy(ivector)[None])

    return run_inference


def create_kaldi_inference(model_path, count, kaldi_directory, chunk_frames):
    if kaldi_directory is None:
        raise NotInstalledError
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"  # not detected in virtual machines
    rng = np.random.default_rng(0)
    features_path = f"{model_path}.{chunk_frames}.features"
    ivectors_path = f"{model_path}.{chunk_frames}.ivectors"
    arguments = ["--frame-subsampling-factor=3", f"--frames-per-chunk={chunk_frames}"]
    arguments += [f"--ivectors=ark:{ivectors_path}", model_path]
    arguments += [f"ark:{features_path}", "ark:/dev/null"]

    def run_inference():
        features, ivectors = sample_utterances(rng, count)
        kaldi_tools.write_archive(features_path, features)
        kaldi_tools.write_archive(ivectors_path, ivectors)
        log = kaldi_tools.run_program(kaldi_directory, "nnet3-compute", *arguments)
        return ReportedSeconds(re.search(r"Time taken ([\d.]+)s", log)[1])  # excludes loading

    return run_inference


class PlainPort(nn.Module):
    """TDNN-F from ``Conv1d`` and ``BatchNorm1d``. It subsamples before its pre-final block."""

    def __init__(
        self,
        input_size=40,
        hidden_size=1536,
        bottleneck=160,
        output_size=256,
        time_strides=TIME_STRIDES,
    ):
        super().__init__()
        self.time_strides = time_strides

        def create_block(*convs):
            return nn.Sequential(*convs, nn.ReLU(), nn.BatchNorm1d(hidden_size, 1e-3, affine=False))

        def create_factorized_layer(stride):
            geometry = {"kernel_size": 2 if stride else 1, "dilation": stride or 1}
            return create_block(
                nn.Conv1d(hidden_size, bottleneck, bias=False, **geometry),
                nn.Conv1d(bottleneck, hidden_size, **geometry),
            )

        self.input_layer = create_block(nn.Conv1d(input_size, hidden_size, 3))
        self.layers = nn.ModuleList(map(create_factorized_layer, time_strides))
        self.prefinal = nn.Sequential(
            create_block(
                nn.Conv1d(hidden_size, output_size, 1, bias=False),
                nn.Conv1d(output_size, hidden_size, 1),
            ),
            nn.Conv1d(hidden_size, output_size, 1, bias=False),
            nn.BatchNorm1d(output_size, 1e-3, affine=False),
        )

    def forward(self, x, lengths=None):
        x = self.input_layer(F.pad(x.mT, [1 + sum(self.time_strides)] * 2, "replicate"))
        for layer, stride in zip(self.layers, self.time_strides, strict=True):
            x = layer(x) + 0.66 * x[..., stride : x.shape[2] - stride]
        return self.prefinal(x[..., ::3]).mT


def create_training_step(batch_size, frames, bf16, is_peer=False, is_padded=False):
    model = PlainPort() if is_peer else lobes.TDNNF(40, subsampling=3, constraint_interval=0)
    lengths = torch.linspace(0.7, 1, batch_size) if is_padded else None
    return create_encoder_step(model, torch.randn(batch_size, frames, 40), lengths, bf16)


def create_constraint_step():
    model = lobes.TDNNF(40)
    return lambda: lobes.constrain(model)


def compare_inference(kaldi_directory):
    precisions = {f"Accelerated, {name}": name for name in reversed(cpu_precisions())}
    precisions["ChainModel"] = None
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "7q.raw")
        if kaldi_directory:
            kaldi_tools.write_random_network(kaldi_directory, KALDI_CONFIG, model_path)
        for count in (30, 6):
            inputs = {"model_path": str(model_path), "count": count}
            contenders = {
                name: Contender("tdnnf_speed.create_inference", inputs | {"precision": precision})
                for name, precision in precisions.items()
            }
            for chunk_frames in (150, 600):
                contenders[f"nnet3-compute, chunks of {chunk_frames}"] = Contender(
                    "tdnnf_speed.create_kaldi_inference",
                    inputs | {"kaldi_directory": kaldi_directory, "chunk_frames": chunk_frames},
                )
            compare_contenders(f"60 s in {count} utterances", contenders, rounds=7)


def compare_training(batch_size, frames):
    variants = {"TDNNF": {}, "TDNNF, padded": {"is_padded": True}, "plain port": {"is_peer": True}}
    for bf16 in (False, True):
        size = {"batch_size": batch_size, "frames": frames, "bf16": bf16}
        contenders = {
            name: Contender("tdnnf_speed.create_training_step", size | arguments)
            for name, arguments in variants.items()
        }
        contenders["constraint, every 4th step"] = Contender(
            "tdnnf_speed.create_constraint_step", {}
        )
        compare_contenders(f"Training step, {size}", contenders, rounds=5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["inference", "training"])
    parser.add_argument("kaldi", nargs="?", help="the directory of Kaldi's programs")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--frames", type=int, default=300)
    options = parser.parse_args()
    if options.part == "inference":
        compare_inference(options.kaldi)
    else:
        compare_training(options.batch, options.frames)


if __name__ == "__main__":
    main()
