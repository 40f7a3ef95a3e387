"""Speaker embeddings in ESPnet's spk task."""

import argparse
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from espnet2.layers.augmentation import speed_perturb
from espnet2.tasks.spk import SpeakerTask
from torch import Tensor, nn

from sb_espnet_ext.config.options import format_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.augmentation import list_recordings
from sb_espnet_ext.data.utterance import Utterance, sum_hours
from sb_espnet_ext.espnet.augmentation import write_noise_list, write_response_options
from sb_espnet_ext.espnet.manifests import Manifest, prepare_audio_files, write_column
from sb_espnet_ext.espnet.se_resnet import SEResNetEncoder, SEResNetProjector
from sb_espnet_ext.espnet.segments import SEGMENT_TYPE, write_segments
from sb_espnet_ext.espnet.task import EspnetTask, TaskInputs, extend_trainer
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.lobes import SEResNet
from sb_espnet_ext.runtime.modules import EncoderWithHead
from sb_espnet_ext.tasks.speaker.crop_ranges import CropRanges, count_crops
from sb_espnet_ext.tasks.speaker.data import SpeakerData
from sb_espnet_ext.tasks.speaker.objective import load_speeds, load_warmup, warm_up_margin
from sb_espnet_ext.tasks.speaker.trials import Trials

MAX_COPIED_HOURS = 100  # 23 GB at 16 kHz; a larger corpus is decoded as it is read


class MarginTrainer(SpeakerTask.trainer):
    @classmethod
    def train_one_epoch(cls, **arguments: Any) -> Any:
        options = arguments["options"]
        progress = (arguments["reporter"].get_epoch() - 0.5) / options.max_epoch
        warm_up_margin(arguments["model"], options.margin_warmup, progress)
        return super().train_one_epoch(**arguments)

    @classmethod
    def build_options(cls, args: argparse.Namespace) -> Any:
        options = super().build_options(args)
        options.margin_warmup = args.margin_warmup
        return options


class SpeedPreprocessor:
    """Changes an item's speed before ESPnet's ``preprocess``, and gives it that speed's class."""

    def __init__(self, preprocess: Any, speeds: Sequence[int]) -> None:
        self.preprocess, self.speeds = preprocess, speeds

    def __call__(self, key: str, item: dict[str, Any]) -> dict[str, Any]:
        index = random.randrange(len(self.speeds))
        # With a rate of 100 the filter stays short, whatever the audio's own rate.
        factor = (self.speeds[index] + 0.5) / 100  # ESPnet truncates factor * rate
        item["speech"] = speed_perturb(torch.from_numpy(item["speech"]), 100, factor).numpy()
        item = self.preprocess(key, item)
        item["spk_labels"] += index * self.preprocess.nspk
        return item


class ExtendedSpeakerTask(SpeakerTask):
    trainer = extend_trainer(MarginTrainer)

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        super().add_task_arguments(parser)
        parser.add_argument("--speaker_speeds", type=int, nargs="+", default=[100])
        parser.add_argument("--margin_warmup", type=float, nargs=2, default=[0, 0])

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> Any:
        preprocess = super().build_preprocess_fn(args, train)
        if train and args.speaker_speeds != [100]:
            return SpeedPreprocessor(preprocess, args.speaker_speeds)
        return preprocess


class VerificationTask(EspnetTask[SpeakerData]):
    TASK_CLASS = ExtendedSpeakerTask
    SUPPORTS_DISTRIBUTED_CPU = False

    def write_inputs(self, data: SpeakerData, recipe: Recipe, directory: Path) -> TaskInputs:
        settings = recipe.load_values("sample_rate", "crop_seconds", "snr_low", "snr_high")
        rate, snr_range = settings["sample_rate"], [settings["snr_low"], settings["snr_high"]]
        noise = list_recordings(item.path for item in data.noise)  # no trial contains noise
        noise_list = write_noise_list(
            noise or [_write_white_noise(directory, rate)], rate, directory
        )
        speeds = load_speeds(recipe)
        options: dict[str, Sequence[object]] = {
            "spk2utt": [directory / "train" / "spk2utt"],
            "spk_num": [len(data.speakers) * len(speeds)],
            "speaker_speeds": speeds,
            "margin_warmup": load_warmup(recipe),
        }
        return TaskInputs(
            write_speakers(directory / "train", data, settings["crop_seconds"], rate),
            write_trials(directory / "valid", data.valid, rate),
            format_options({key: list(map(str, values)) for key, values in options.items()}),
            {"noise_info": [[1.0, noise_list, [1, 1], snr_range]]}
            | write_response_options(recipe, directory),
        )

    def extract_network(self, model: Any) -> nn.Module | None:
        encoder, projector = model.encoder, model.projector
        if not (isinstance(encoder, SEResNetEncoder) and isinstance(projector, SEResNetProjector)):
            return None
        lobe = SEResNet(**encoder.arguments, lin_neurons=projector.output_size())
        lobe.load_state_dict(
            encoder.trunk.state_dict() | model.pooling.state_dict() | projector.state_dict(),
            assign=True,  # shares the tensors, so that init_from can write through the lobe
        )
        return EncoderWithHead(lobe)

    def run_model(self, model: Any, waveforms: Tensor, sample_counts: Tensor) -> Tensor:
        return model(waveforms, speech_lengths=sample_counts, extract_embd=True)


def write_speakers(
    directory: Path, data: SpeakerData, crop_seconds: float, sample_rate: int
) -> Manifest:
    """Write a row for each crop of an epoch. ESPnet crops the files itself."""
    table = directory / "wav.scp"
    if sum_hours(data.train) > MAX_COPIED_HOURS:
        rows = list(CropRanges(data.train, crop_seconds))
        random.Random(0).shuffle(rows)
        speech = write_segments(table, rows, sample_rate), "speech", SEGMENT_TYPE
    else:
        paths = dict(
            zip(data.train, prepare_audio_files(directory, data.train, sample_rate)[0], strict=True)
        )
        rows = [item for item in data.train for _ in range(count_crops(item, crop_seconds))]
        random.Random(0).shuffle(rows)
        speech = write_column(table, (paths[row] for row in rows)), "speech", "sound"
    indices = {speaker: index for index, speaker in enumerate(data.speakers)}
    write_lines(directory / "spk2utt", map(str, indices.values()))  # ESPnet reads only its keys
    labels = write_column(directory / "utt2spk", (indices[str(row.speaker)] for row in rows))
    shapes = [round(crop_seconds * sample_rate)] * len(rows)
    inputs = [speech, (labels, "spk_labels", "text")]
    return Manifest(inputs, write_column(directory / "speech_shape", shapes))


def write_trials(directory: Path, trials: Trials, sample_rate: int) -> Manifest:
    """Write the validation files, whose keys name both sides of a trial."""
    paths, lengths = prepare_audio_files(directory, trials.utterances, sample_rate)
    pairs = trials.pairs.tolist()

    def write_table(name: str, values: Iterable[object]) -> str:
        rows = zip(pairs, values, strict=True)
        return write_lines(directory / name, (f"{a}*{b} {value}" for (a, b), value in rows))

    inputs = [
        (write_table("trial.scp", (paths[first] for first, _ in pairs)), "speech", "sound"),
        (write_table("trial2.scp", (paths[second] for _, second in pairs)), "speech2", "sound"),
        (write_table("trial_label", map(int, trials.is_target)), "spk_labels", "text"),
    ]
    return Manifest(inputs, write_table("speech_shape", (lengths[first] for first, _ in pairs)))


def _write_white_noise(directory: Path, sample_rate: int, seconds: int = 60) -> Utterance:
    path = directory / "white.wav"
    directory.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(0).normal(0, 0.1, seconds * sample_rate)
    soundfile.write(path, samples, sample_rate)
    return Utterance(path.name, path, seconds, "train")
