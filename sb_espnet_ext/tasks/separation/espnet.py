"""EEND-SS in ESPnet's enh_s2t task."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from espnet2.tasks.enh_s2t import EnhS2TTask
from tqdm import tqdm

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.librimix import Mixture
from sb_espnet_ext.espnet.manifests import (
    Manifest,
    format_row_key,
    prepare_audio_file,
    write_column,
    write_speech,
)
from sb_espnet_ext.espnet.task import EspnetTask, TaskInputs, extend_trainer
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.tasks.separation.chunks import ReferencePadding, SpeakerCountBatches
from sb_espnet_ext.tasks.separation.data import select_mixtures


class ExtendedEnhS2TTask(EnhS2TTask):
    trainer = extend_trainer(EnhS2TTask.trainer)

    @classmethod
    def build_chunk_iter_factory(cls, args: Any, iter_options: Any, mode: str) -> Any:
        # For chunks ESPnet would count num_iters_per_epoch in mixtures, and the schedule in steps.
        one_pass = replace(
            iter_options,
            num_iters_per_epoch=None,
            preprocess_fn=ReferencePadding(iter_options.preprocess_fn),
        )
        chunks = super().build_chunk_iter_factory(args, one_pass, mode)
        return SpeakerCountBatches(chunks, iter_options.num_iters_per_epoch)


class SeparationTask(EspnetTask[list[Mixture]]):
    TASK_CLASS = ExtendedEnhS2TTask

    def write_inputs(self, data: list[Mixture], recipe: Recipe, directory: Path) -> TaskInputs:
        rate = recipe.load_value("sample_rate")
        return TaskInputs(
            write_mixtures(directory / "train", select_mixtures(data, "train"), rate),
            write_mixtures(directory / "valid", select_mixtures(data, "valid"), rate),
        )

    def adjust_arguments(self, arguments: argparse.Namespace) -> None:
        if isinstance(arguments.chunk_length, float):  # the product of seconds and a rate
            arguments.chunk_length = round(arguments.chunk_length)
        if arguments.use_amp and arguments.diar_encoder == "ext_transformer":
            # ESPnet disables autocast around this encoder.
            arguments.diar_encoder_conf = {"bf16": True, **arguments.diar_encoder_conf}


def write_mixtures(directory: Path, mixtures: Sequence[Mixture], sample_rate: int) -> Manifest:
    """Write one split. ``utt2category`` restricts each batch to one speaker count."""
    manifest = write_speech(directory, [mixture.audio for mixture in mixtures], sample_rate)
    speaker_counts = [len(mixture.sources) for mixture in mixtures]
    write_column(directory / "utt2category", speaker_counts)

    placeholder = (directory / "absent_speaker.wav").absolute()  # ESPnet loads it, and ignores it
    soundfile.write(placeholder, np.zeros(1), sample_rate)
    references = [[placeholder] * len(mixtures) for _ in range(max(speaker_counts))]
    rttm_lines = []
    for row, mixture in enumerate(tqdm(mixtures, "Finding turns", delay=2)):
        key = format_row_key(row)
        for speaker, source in enumerate(mixture.sources):
            copy = directory / "converted" / f"{key}-{speaker + 1}.wav"
            references[speaker][row], length = prepare_audio_file(source, sample_rate, copy)
        rttm_lines += _format_sample_rttm(key, mixture, sample_rate, length)
    manifest.inputs.append((write_lines(directory / "espnet_rttm", rttm_lines), "text", "rttm"))
    for number, paths in enumerate(references, 1):
        table = write_column(directory / f"spk{number}.scp", paths)
        manifest.inputs.append((table, f"speech_ref{number}", "sound"))
    return manifest


def _format_sample_rttm(key: str, mixture: Mixture, sample_rate: int, length: int) -> list[str]:
    """ESPnet's RTTM has nine fields, the first and last sample, and a line for the length."""
    lines = [
        f"SPEAKER {key} 1 {round(start * sample_rate)} {round(end * sample_rate) - 1} "
        f"<NA> <NA> {speaker} <NA>"
        for speaker, start, end in mixture.find_turns(sample_rate)
    ]
    return [*lines, f"END {key} <NA> <NA> {length} <NA> <NA> <NA> <NA>"]
