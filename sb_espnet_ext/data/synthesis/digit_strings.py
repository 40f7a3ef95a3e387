"""Digit strings with transcripts, concatenated from single digits such as FSDD's."""

import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from tqdm import trange

from sb_espnet_ext.data.synthesis.output_sets import OutputSet
from sb_espnet_ext.data.utterance import SPLITS, Split, group_by_speaker
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import write_lines

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGIT_WORDS = {name: word for digit, word in enumerate(WORDS) for name in (str(digit), word)}
DIGITS_PER_STRING = (1, 7)
PAUSE_SECONDS = (0.0, 0.2)  # before, between and after the digits
NOISE_DB = (-65, -35)  # white noise below the peak, so that digital silence marks no boundary


def write_digit_strings(
    sets: Mapping[str, OutputSet], counts: Mapping[Split, int], sample_rate: int, directory: Path
) -> None:
    """Write a Kaldi data directory for each set. A string has one speaker, and one set's clips.

    The strings do not depend on the recipe's seed, so that all runs are scored on the same data.
    """
    shutil.rmtree(directory, ignore_errors=True)
    read_clip = cache(lambda clip: clip.read_samples(sample_rate))
    for directory_name, (_, split, digits) in sets.items():
        if not counts[split]:
            continue
        speaker_groups = group_by_speaker(digits)
        if not speaker_groups:
            raise InputError(f"the {split} split contains no digit")
        split_directory = directory / directory_name
        split_directory.mkdir(parents=True)
        texts, speakers = {}, {}
        for index in trange(counts[split], desc=f"Concatenating {split}", delay=2):
            rng = np.random.default_rng([SPLITS.index(split), index])
            candidates = speaker_groups[index % len(speaker_groups)]
            length = rng.integers(*DIGITS_PER_STRING, endpoint=True)
            clips = [candidates[choice] for choice in rng.integers(len(candidates), size=length)]
            lead, *pauses = (rng.uniform(*PAUSE_SECONDS, length + 1) * sample_rate).astype(int)
            segments = [
                np.pad(read_clip(clip), (0, pause))
                for clip, pause in zip(clips, pauses, strict=True)
            ]
            speech = np.pad(np.concatenate(segments), (lead, 0))
            noise_level = np.abs(speech).max() * 10 ** (rng.uniform(*NOISE_DB) / 20)
            signal = speech + noise_level * rng.standard_normal(len(speech))
            key = f"{directory_name}-{index:06}"
            soundfile.write(split_directory / f"{key}.wav", signal.clip(-1, 1), sample_rate)
            texts[key] = " ".join(DIGIT_WORDS[str(clip.label)] for clip in clips)
            speakers[key] = clips[0].speaker
        if all(speakers.values()):
            write_lines(split_directory / "utt2spk", (f"{key} {speakers[key]}" for key in texts))
        write_lines(split_directory / "text", (f"{key} {text}" for key, text in texts.items()))
        write_lines(split_directory / "wav.scp", (f"{key} {key}.wav" for key in texts))
