"""Keyword classification in ESPnet's cls task."""

import argparse
import random
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch
from espnet2.cls.decoder.linear_decoder import LinearDecoder
from espnet2.tasks.cls import CLSTask
from torch import Tensor, nn

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import Utterance, select_split
from sb_espnet_ext.espnet.augmentation import write_augmentation_arguments
from sb_espnet_ext.espnet.encoders import TENetEncoder
from sb_espnet_ext.espnet.manifests import Manifest, write_column, write_speech
from sb_espnet_ext.espnet.task import EspnetTask, TaskInputs, extend_trainer
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.runtime.modules import EncoderWithHead
from sb_espnet_ext.tasks.kws.clips.data import KeywordData


class ExtendedCLSTask(CLSTask):
    trainer = extend_trainer(CLSTask.trainer)

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        """Add options of ``CommonPreprocessor``, which ESPnet passes on but does not declare."""
        super().add_task_arguments(parser)
        for name in ("rir_scp", "noise_scp", "noise_db_range"):
            parser.add_argument(f"--{name}", default=argparse.SUPPRESS)
        for name in ("rir_apply_prob", "noise_apply_prob", "short_noise_thres"):
            parser.add_argument(f"--{name}", type=float, default=argparse.SUPPRESS)


class KeywordTask(EspnetTask[KeywordData]):
    TASK_CLASS = ExtendedCLSTask

    def get_labels(self, data: KeywordData) -> list[str]:
        return data.labels

    def write_inputs(self, data: KeywordData, recipe: Recipe, directory: Path) -> TaskInputs:
        rate = recipe.load_value("sample_rate")
        tokens = write_lines(directory / "tokens.txt", [*map(escape_label, data.labels), "<unk>"])
        return TaskInputs(
            write_clips(directory / "train", select_split(data.clips, "train"), rate),
            write_clips(directory / "valid", select_split(data.clips, "valid"), rate),
            [
                f"--token_list={tokens}",
                *write_augmentation_arguments(recipe, data.noise, directory),
            ],
        )

    def adjust_arguments(self, arguments: argparse.Namespace) -> None:
        if arguments.use_amp and arguments.encoder == "tenet":
            # ESPnet disables autocast around this encoder.
            arguments.encoder_conf = {"bf16": True, **arguments.encoder_conf}

    def extract_network(self, model: Any) -> nn.Module | None:
        encoder, decoder = model.encoder, model.decoder
        if not isinstance(encoder, TENetEncoder) or encoder.tenet.causal:
            return None
        is_mean_pooled = isinstance(decoder, LinearDecoder) and decoder.pooling == "mean"
        return EncoderWithHead(encoder.tenet, decoder.linear_out) if is_mean_pooled else None

    def run_model(self, model: Any, waveforms: Tensor, sample_counts: Tensor) -> Tensor:
        return torch.cat([model.score(waveform[None]) for waveform in waveforms]).log()


def escape_label(label: str) -> str:
    """Percent-encode a label as one token that differs from ESPnet's own, such as ``<unk>``."""
    return re.sub(r"[\s%<]", lambda match: quote(match[0]), label)


def write_clips(directory: Path, clips: list[Utterance], sample_rate: int) -> Manifest:
    # ESPnet batches adjacent rows, and a batch of one class breaks batch normalization.
    clips = random.Random(0).sample(clips, len(clips))
    manifest = write_speech(directory, clips, sample_rate)
    labels = write_column(directory / "text", (escape_label(str(clip.label)) for clip in clips))
    manifest.inputs.append((labels, "label", "text"))
    return manifest
