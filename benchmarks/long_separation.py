"""The consistency of speaker labels in long recordings, for several chunk lengths.

python benchmarks/long_separation.py MODEL FSDD [valid|test] [CHUNK_SECONDS ...]

Two or three speakers take turns of 1 to 3 s that may overlap, for two minutes. The first is silent
in the middle third. Both metrics allow one assignment of labels for an entire recording.
"""

import random
import sys
from pathlib import Path

import numpy as np
from pyannote.metrics.diarization import DiarizationErrorRate

from sb_espnet_ext import load
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.turns import Turn, find_speech
from sb_espnet_ext.data.utterance import select_split
from sb_espnet_ext.tasks.separation.metrics import compute_si_snr_improvement, create_annotation

RECORDING_COUNT = 6
RECORDING_SECONDS = 120


def simulate_conversation(clips, speaker_count, sample_rate, rng):
    """Return each speaker's signal, ``[speakers, samples]``."""
    speakers = rng.sample(sorted({clip.speaker for clip in clips}), speaker_count)
    length = RECORDING_SECONDS * sample_rate
    sources = np.zeros((speaker_count, length + 5 * sample_rate), np.float32)
    start, turn_ends = 0, [0] * speaker_count
    while start < length:
        is_middle_third = length < 3 * start < 2 * length
        index = rng.randrange(1 if is_middle_third else 0, speaker_count)
        speaker_clips = [clip for clip in clips if clip.speaker == speakers[index]]
        words = rng.sample(speaker_clips, rng.randint(2, 6))
        turn = np.concatenate([word.read_samples(sample_rate) for word in words])
        start = max(start, turn_ends[index])
        turn = turn[: sources.shape[1] - start]
        sources[index, start : start + len(turn)] = 0.04 * turn / turn.std()
        turn_ends[index] = start + len(turn)
        start += round(len(turn) * rng.uniform(0.5, 1.1))
    return sources[:, :length]


def evaluate_separator(separator, clips):
    """Return one line with the metrics over all conversations."""
    sample_rate = separator.sample_rate
    error_rate, improvements, correct_count = DiarizationErrorRate(), [], 0
    for seed in range(RECORDING_COUNT):
        sources = simulate_conversation(clips, 2 + seed % 2, sample_rate, random.Random(seed))
        noise = np.random.default_rng(seed).normal(0, 1e-4, sources.shape[1])
        mixture = sources.sum(0) + noise.astype(np.float32)
        separation = separator.separate(mixture, separator.sample_rate)
        expected_turns = [
            Turn(speaker, *segment)
            for speaker, source in enumerate(sources)
            for segment in find_speech(source, sample_rate)
        ]
        error_rate(create_annotation(expected_turns), create_annotation(separation.turns))
        improvements.append(compute_si_snr_improvement(mixture, sources, separation.sources))
        correct_count += len(separation.sources) == len(sources)
    confusion = error_rate["confusion"] / error_rate["total"]
    return (
        f"SI-SNRi {np.mean(improvements):5.2f} dB, DER {abs(error_rate):.1%}, speaker confusion "
        f"{confusion:.1%}, correct speaker count in {correct_count} of {RECORDING_COUNT}"
    )


def main(model, fsdd, split="test", *chunk_lengths):
    clips, separator = select_split(read_corpus(Path(fsdd), "speaker"), split), load(model)
    for seconds in map(float, chunk_lengths or [separator.piece_seconds]):
        separator.piece_seconds = seconds
        print(f"chunks of {seconds:2.0f} s: {evaluate_separator(separator, clips)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
