"""Mixtures of partly overlapping speakers, simulated from single-speaker utterances."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
from tqdm import trange

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.synthesis.output_sets import OutputSet
from sb_espnet_ext.data.utterance import SPLITS, Split, Utterance, group_by_speaker
from sb_espnet_ext.errors import InputError

MIXTURE_TYPE = "mix_both"  # LibriMix's name for speech with noise
SPEECH_FRACTION = (0.4, 0.85)  # of the mixture, for each speaker
PAUSE_SECONDS = (0.0, 0.1)  # between the utterances of a turn
SPEAKER_LEVEL_DB = (-2.5, 2.5)
PEAK_DB = (-25, -1)
NOISE_DB = (-70, -35)  # white noise, so that the model learns a quiet room as silence
CACHED_UTTERANCES = 4096
MAX_CACHED_SECONDS = 3

_read_cached_samples = lru_cache(CACHED_UTTERANCES)(Utterance.read_samples)


@dataclass(frozen=True)
class MixtureSimulator:
    """Writes a simulated corpus. The same settings and utterances give the same files."""

    sample_rate: int
    seconds: float
    max_speakers: int
    counts: dict[Split, int]
    seed: int

    def write_corpus(self, sets: Mapping[str, OutputSet], directory: Path) -> None:
        """Write the mixtures in LibriMix's layout, with one corpus for each speaker count."""
        shutil.rmtree(directory, ignore_errors=True)
        set_groups = {
            name: self._group_utterances(source)
            for name, source in sets.items()
            if self.counts[source.split]
        }
        for set_name, groups in set_groups.items():
            split = sets[set_name].split
            for index in trange(self.counts[split], desc=f"Mixing {split}", delay=2):
                # One generator for each mixture, which then depends on no other mixture.
                rng = np.random.default_rng([self.seed, SPLITS.index(split), index])
                speaker_count = index % self.max_speakers + 1
                speakers = rng.choice(len(groups), speaker_count, replace=False)
                signals = self._mix_sources([groups[speaker] for speaker in speakers], rng)
                names = [MIXTURE_TYPE, *(f"s{number + 1}" for number in range(speaker_count))]
                for name, signal in zip(names, signals, strict=True):
                    path = directory / f"{speaker_count}speakers/{set_name}/{name}/{index:06}.wav"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    soundfile.write(path, signal, self.sample_rate, subtype="PCM_16")
        _read_cached_samples.cache_clear()

    def _group_utterances(self, source: OutputSet) -> list[list[Utterance]]:
        groups = group_by_speaker(source.utterances)
        if len(groups) < self.max_speakers:
            raise InputError(
                f"max_speakers={self.max_speakers} needs as many speakers in each split, found "
                f"{len(groups)} in the {source.name} split: add speakers or clips, or lower "
                "max_speakers"
            )
        return groups

    def _mix_sources(
        self, groups: Sequence[Sequence[Utterance]], rng: np.random.Generator
    ) -> Samples:
        """Return the mixture, followed by its sources."""
        sources = np.stack([self._sample_source(group, rng) for group in groups])
        noise = rng.standard_normal(sources.shape[1], dtype=np.float32)
        signals = np.vstack([sources.sum(axis=0) + noise * _sample_gain(NOISE_DB, rng), sources])
        return signals * (_sample_gain(PEAK_DB, rng) / np.abs(signals).max())

    def _sample_source(self, utterances: Sequence[Utterance], rng: np.random.Generator) -> Samples:
        """Return one or two turns at random offsets, with an RMS of about 1 while active."""
        source = np.zeros(round(self.seconds * self.sample_rate), dtype=np.float32)
        speech_length = round(len(source) * rng.uniform(*SPEECH_FRACTION))
        segments: list[Samples] = []
        while (remaining := speech_length - sum(map(len, segments))) > 0:
            utterance = utterances[int(rng.integers(len(utterances)))]
            is_short = utterance.seconds <= MAX_CACHED_SECONDS
            read_samples = _read_cached_samples if is_short else Utterance.read_samples
            samples = read_samples(utterance, self.sample_rate)
            if len(samples) > remaining and segments:
                break  # a word is not truncated to fill the turn
            start = rng.integers(max(0, len(samples) - remaining) + 1)
            pause = round(rng.uniform(*PAUSE_SECONDS) * self.sample_rate)
            segments.append(np.pad(samples[start : start + remaining], (0, pause))[:remaining])
        speech = np.concatenate(segments)
        if not speech.any():
            raise InputError(f"{utterance.path}: is silent; expected a speaker's signal")
        speech *= _sample_gain(SPEAKER_LEVEL_DB, rng) / np.sqrt(np.square(speech).mean())

        boundary = sum(map(len, segments[: rng.integers(1, 2 * len(segments))]))  # between turns
        offsets = np.sort(rng.integers(len(source) - len(speech) + 1, size=2))
        first_offset, second_offset = offsets
        if boundary == len(speech):
            first_offset = rng.choice(offsets)
        source[first_offset : first_offset + boundary] = speech[:boundary]
        source[second_offset + boundary : second_offset + len(speech)] = speech[boundary:]
        return source


def _sample_gain(range_db: tuple[float, float], rng: np.random.Generator) -> float:
    return float(10 ** (rng.uniform(*range_db) / 20))
