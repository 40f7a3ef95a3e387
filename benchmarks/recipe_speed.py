"""Time a whole recipe's training step against its network's step, and ``load`` on a GPU.

python benchmarks/recipe_speed.py training [RECIPE ...] [--device cuda] [--steps 60]
python benchmarks/recipe_speed.py inference [--device cuda]

The corpora are 16-bit WAV files of a voiced sound, written to a temporary directory.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import speechbrain as sb
import torch
from speechbrain.inference import EncoderClassifier
from speechbrain.lobes.features import Fbank
from speechbrain.lobes.models.ResNet import ResNet
from speechbrain.processing.features import InputNormalization
from workloads import create_voiced_audio

import sb_espnet_ext
from sb_espnet_ext.cli.allocator import retain_freed_memory
from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.speechbrain.pretrained import EMBEDDING_YAML, write_pretrained
from sb_espnet_ext.tasks.registry import get_task_spec

SAMPLE_RATE = 16000
SPEAKER_COUNT = 40
# The training files that make one step, and the range of their seconds.
CORPUS_SHAPES = {
    "kws/tenet12": (100, (1, 1)),
    "kws/tenet12_stream": (60, (1, 1)),
    "asr/tdnnf": (20, (8, 12)),
    "speaker/se_resnet": (32, (2, 5)),
}
# The published batches would need a corpus several times as large.
BATCH_OPTIONS = {
    "asr/tdnnf": "--batch_seconds 200 --grad_accumulation_factor 1 --token_type char",
    "speaker/se_resnet": "--batch_size 32",
}
WARMUP_EPOCHS, TIMED_EPOCHS = 2, 3


def write_corpus(directory, file_count, seconds_range):
    """Write the files and a manifest that serves every task. Return the training paths."""
    rng, rows = np.random.default_rng(0), ["path,label,speaker,text,split"]
    audio = create_voiced_audio(60 * SAMPLE_RATE)
    for split, count in {"train": file_count, "valid": 48, "test": 48}.items():
        for index in range(count):
            length = round(rng.uniform(*seconds_range) * SAMPLE_RATE)
            path, start = directory / f"{split}{index}.wav", rng.integers(len(audio) - length)
            soundfile.write(path, audio[start : start + length], SAMPLE_RATE)
            text = " ".join(rng.choice(["one", "seven", "six"], max(1, length // 6000)))
            speaker = f"{split}{index % (SPEAKER_COUNT if split == 'train' else 4)}"
            rows.append(f"{path.name},word{index % 12},{speaker},{text},{split}")
    (directory / "manifest.csv").write_text("\n".join(rows))
    return sorted(map(str, directory.glob("train*.wav")))


def read_clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class MeasurementFinished(Exception):
    """Ends a run before its export and test."""


def create_timing_brain(base_class, timings):
    """After each epoch, replay its steps from the features that it left on the device."""

    class TimingBrain(base_class):
        is_replaying = False

        def on_stage_start(self, stage, epoch=None):
            super().on_stage_start(stage, epoch)
            self.recorded, self.start_time = [], read_clock()

        def compute_features(self, batch, stage):
            if not self.is_replaying:
                self.features = super().compute_features(batch, stage)
                self.recorded.append((batch, self.features))
            return self.features

        def on_fit_batch_end(self, *arguments):
            if not self.is_replaying:
                super().on_fit_batch_end(*arguments)

        def on_stage_end(self, stage, stage_loss, epoch=None):
            if stage == sb.Stage.TRAIN:
                end_time, self.is_replaying = read_clock(), True
                for batch, features in self.recorded:
                    self.features = features
                    self.fit_batch(batch)
                seconds = end_time - self.start_time, read_clock() - end_time
                timings.append([1000 * value / len(self.recorded) for value in seconds])
                self.is_replaying = False
                if epoch == WARMUP_EPOCHS + TIMED_EPOCHS:
                    raise MeasurementFinished
            super().on_stage_end(stage, stage_loss, epoch)

    return TimingBrain


def time_training(name, directory, options):
    files_per_step, seconds_range = CORPUS_SHAPES[name]
    (directory / "data").mkdir()
    write_corpus(directory / "data", files_per_step * options.steps, seconds_range)
    spec, timings = get_task_spec(Recipe(name).task, "speechbrain", name), []
    brain_class = create_timing_brain(spec.import_member("brain", spec.brain_class), timings)
    arguments = ["--data_folder", directory / "data", "--output_folder", directory / "out"]
    arguments += ["--device", options.device, *BATCH_OPTIONS.get(name, "").split()]
    if spec.is_streaming:
        arguments += ["--keywords", ",".join(f"word{index}" for index in range(11))]
    with suppress(MeasurementFinished):
        sb_espnet_ext.train(name, [*map(str, arguments)], brain_classes=[brain_class], quiet=True)
    recipe_ms, network_ms = np.median(timings[WARMUP_EPOCHS:], axis=0)
    print(
        f"{name:20} recipe {recipe_ms:7.1f} ms  network {network_ms:7.1f} ms  "
        f"{recipe_ms / network_ms:.2f}x",
        flush=True,
    )


def write_speaker_model(directory):
    """Write the full-size SE-ResNet with random weights, and return its stock equivalent."""
    recipe = Recipe("speaker/se_resnet", {"data_folder": ["data"]})
    network = recipe.load_value("embedding_model")
    write_pretrained(directory, recipe, EMBEDDING_YAML, {"embedding_model": network}, {})
    info = ModelInfo("speaker", "speechbrain", SAMPLE_RATE, threshold=0.5)
    (directory / INFO_FILE).write_text(info.to_json())
    stock = ResNet(80)
    stock.load_state_dict(network.state_dict())
    return {
        "compute_features": Fbank(n_mels=80),
        "mean_var_norm": InputNormalization(norm_type="sentence", std_norm=False),
        "embedding_model": stock,
    }


def time_inference(directory, options):
    (directory / "model").mkdir()
    modules = write_speaker_model(directory / "model")
    peer = EncoderClassifier(modules, {}, run_opts={"device": options.device})

    def run_peer(paths, batch_size, use_bf16):
        waveforms = sorted(map(peer.load_audio, paths), key=len)
        for start in range(0, len(waveforms), batch_size):
            batch = sb.utils.data_utils.batch_pad_right(waveforms[start : start + batch_size])
            with torch.no_grad(), torch.autocast(options.device, torch.bfloat16, use_bf16):
                peer.encode_batch(*batch).cpu()

    contenders = {
        f"load, {precision}": sb_espnet_ext.load(
            directory / "model", device=options.device, precision=precision
        ).embed
        for precision in ("fp32", "bf16")
    }
    contenders |= {
        "EncoderClassifier, file by file": lambda paths: run_peer(paths, 1, False),
        "EncoderClassifier, sorted batches of 32": lambda paths: run_peer(paths, 32, False),
        "the same in bf16": lambda paths: run_peer(paths, 32, True),
    }
    rates = {name: [] for name in contenders}
    for round_index in range(4):  # the first is a warm-up; each has lengths of its own
        (directory / str(round_index)).mkdir()
        seconds_range = (2 + round_index / 100, 8)
        paths = write_corpus(directory / str(round_index), options.files, seconds_range)
        for name, embed in contenders.items():
            subset, start = paths[:: 8 if "file by file" in name else 1], read_clock()
            embed(subset)
            rates[name].append(len(subset) / (read_clock() - start))
    for name, values in rates.items():
        print(f"{name:42}{statistics.median(values[1:]):8.1f} files/s", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["training", "inference"])
    parser.add_argument("recipes", nargs="*", help=f"default: {', '.join(CORPUS_SHAPES)}")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=60, help="in an epoch")
    parser.add_argument("--files", type=int, default=400, help="in a round of inference")
    options = parser.parse_args(arguments)
    retain_freed_memory()  # as the command line does
    for name in (options.recipes or CORPUS_SHAPES) if options.part == "training" else [None]:
        with tempfile.TemporaryDirectory() as directory:
            if name:
                time_training(name, Path(directory), options)
            else:
                time_inference(Path(directory), options)


if __name__ == "__main__":
    main()
