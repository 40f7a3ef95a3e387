"""Speed of the full-size SE-ResNet against SpeechBrain's ``ResNet``, and of trial scoring.

python benchmarks/speaker_speed.py embedding|published|training|scoring
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from side_by_side import Contender, compare_contenders
from speechbrain.lobes.models.ResNet import ResNet
from workloads import SAMPLE_RATE, create_clip_sampler, create_encoder_step, create_onnx_session

from sb_espnet_ext import load, lobes
from sb_espnet_ext.api import export
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.nnet.precision import cpu_precisions

# The architecture of speechbrain/spkrec-resnet-voxceleb.
PUBLISHED_YAML = """
embedding_model: !new:speechbrain.lobes.models.ResNet.ResNet
modules:
  compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 80}
  mean_var_norm: !new:speechbrain.processing.features.InputNormalization
    {norm_type: sentence, std_norm: False}
  embedding_model: !ref <embedding_model>
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables: {embedding_model: !ref <embedding_model>}
"""


def export_to_onnx_runtime(model):
    axes = {"x": {1: torch.export.Dim.DYNAMIC}}
    program = torch.onnx.export(model, (torch.randn(1, 200, 80),), dynamic_shapes=axes, dynamo=True)
    session = create_onnx_session(program.model_proto, torch.get_num_threads())
    return lambda features: session.run(None, {"x": features.numpy()})


def create_embedding(implementation, frames):
    if implementation in cpu_precisions():
        model = lobes.Accelerated(lobes.SEResNet(), implementation)
    elif implementation == "lobe":
        model = lobes.SEResNet().eval()
    elif implementation == "onnx":
        model = export_to_onnx_runtime(ResNet().eval())
    else:
        model = ResNet().eval()
    # A new length in each call, so that no shape is cached; all contenders get the same ones.
    length_offsets = iter(np.random.default_rng(0).permutation(np.arange(-8, 9)))

    @torch.no_grad()
    def embed_clip():
        model(torch.randn(1, frames + next(length_offsets), 80))

    return embed_clip


def create_published_embedding(path, seconds, precision="fp32", is_peer=False):
    sample_clips = create_clip_sampler((0.95 * seconds, 1.05 * seconds), 1)
    if not is_peer:
        verifier = load(path, precision=precision)
        return lambda: verifier.embed(*sample_clips(), SAMPLE_RATE)
    from speechbrain.inference import EncoderClassifier

    classifier = EncoderClassifier.from_hparams(path)
    return lambda: classifier.encode_batch(torch.from_numpy(*sample_clips()))


def create_training_step(bf16, is_peer=False, is_padded=False):
    model = ResNet() if is_peer else lobes.SEResNet()
    lengths = torch.linspace(0.5, 1, 4) if is_padded else None
    return create_encoder_step(model, torch.randn(4, 200, 80), lengths, bf16)


def create_scoring(trials_path, file_count):
    from sb_espnet_ext.data.utterance import Utterance
    from sb_espnet_ext.tasks.speaker import metrics
    from sb_espnet_ext.tasks.speaker.trials import read_trials

    utterances = [Utterance(f"id/{index}.wav", Path(), 1, "test") for index in range(file_count)]
    embeddings, cohort = torch.randn(file_count, 256), torch.randn(2000, 256)

    def score_trials():
        trials = read_trials(Path(trials_path), utterances)
        cosines = metrics.compute_cosine_scores(embeddings, trials.pairs)
        normalized = metrics.normalize_scores(cosines, embeddings, trials.pairs, cohort, 200)
        for scores in (cosines, normalized):
            metrics.compute_detection_metrics(scores, trials.is_target)

    return score_trials


def compare_embedding():
    implementations = {f"Accelerated, {name}": name for name in reversed(cpu_precisions())}
    implementations |= {"SEResNet": "lobe", "ResNet in ONNX Runtime": "onnx", "ResNet": "peer"}
    for frames, rounds in ((100, 9), (300, 9), (1000, 3)):
        contenders = {
            name: Contender(
                "speaker_speed.create_embedding",
                {"implementation": implementation, "frames": frames},
            )
            for name, implementation in implementations.items()
        }
        compare_contenders(f"Embedding {frames / 100:g} s", contenders, rounds=rounds)


def compare_published_model():
    """Time a SpeechBrain pretrained directory with random weights, from the waveform on."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "hyperparams.yaml").write_text(PUBLISHED_YAML)
        torch.save(ResNet().state_dict(), Path(directory, "embedding_model.ckpt"))
        fp32_path, int8_path = f"{directory}/fp32.onnx", f"{directory}/int8.onnx"
        export(directory, fp32_path)
        export(fp32_path, int8_path, sorted(CORPUS.glob("one/m*_0.ogg")))
        variants = {
            f"load, {precision}": {"path": directory, "precision": precision}
            for precision in cpu_precisions()
        }
        variants["export, fp32"], variants["export, int8"] = (
            {"path": fp32_path},
            {"path": int8_path},
        )
        variants["EncoderClassifier"] = {"path": directory, "is_peer": True}
        for seconds, rounds in ((1, 9), (3, 9), (10, 3)):
            contenders = {
                name: Contender(
                    "speaker_speed.create_published_embedding", arguments | {"seconds": seconds}
                )
                for name, arguments in variants.items()
            }
            for threads in sorted({1, os.cpu_count()}):
                title = f"A published ResNet, {seconds} s, {threads} thread(s)"
                compare_contenders(title, contenders, threads, rounds)


def compare_training():
    variants = {
        "SEResNet": {},
        "SEResNet, padded": {"is_padded": True},
        "ResNet": {"is_peer": True},
    }
    for bf16 in (False, True):
        contenders = {
            name: Contender("speaker_speed.create_training_step", arguments | {"bf16": bf16})
            for name, arguments in variants.items()
        }
        compare_contenders(f"Training step, 4 x 2 s, bf16={bf16}", contenders, rounds=3)


def measure_scoring(file_count=100_000, trial_count=1_000_000):
    rows = np.random.default_rng(0).integers([2, file_count, file_count], size=(trial_count, 3))
    with tempfile.NamedTemporaryFile() as file:
        np.savetxt(file.name, rows, "%d id/%d.wav id/%d.wav")
        arguments = {"trials_path": file.name, "file_count": file_count}
        contenders = {
            "read, score, normalize": Contender("speaker_speed.create_scoring", arguments)
        }
        compare_contenders(f"{trial_count} trials of {file_count} files", contenders, rounds=3)


PARTS = {
    "embedding": compare_embedding,
    "published": compare_published_model,
    "training": compare_training,
    "scoring": measure_scoring,
}

if __name__ == "__main__":
    PARTS[sys.argv[1]]()
