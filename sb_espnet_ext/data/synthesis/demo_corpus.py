"""Synthesize the bundled corpus.

    python -m sb_espnet_ext.data.synthesis.demo_corpus DIRECTORY

It needs espeak-ng. The layout is Speech Commands', and the splits share no voice.
"""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile

from sb_espnet_ext.data.audio import Samples, read_audio
from sb_espnet_ext.data.corpora.file_names import NOISE_SUBDIRECTORY
from sb_espnet_ext.data.corpora.splits import LIST_FILES
from sb_espnet_ext.data.synthesis.digit_strings import WORDS

SAMPLE_RATE = 16000
TAKES = 2
ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029")
VOICES = {
    "train": "m1 m2 m3 m4 m5 f1 f2 f3 klatt klatt2 Andrea Andy Annie aunty belinda boris david "
    "edward iven john linda max paul steph",
    "valid": "m6 f4 klatt3 Alicia benjamin robert",
    "test": "m7 f5 klatt4 anika Michael quincy",
}


def synthesize_word(word: str, voice: str, speed: int, pitch: int) -> Samples:
    """Return the word without trailing silence."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "word.wav")
        options = ["-v", voice, "-s", str(speed), "-p", str(pitch), "-w", str(path)]
        subprocess.run(["espeak-ng", *options, word], check=True)
        samples = read_audio(path, SAMPLE_RATE)
    samples /= np.abs(samples).max()
    return samples[: np.flatnonzero(np.abs(samples) > 0.01)[-1] + 1]


def write_opus(path: Path, samples: Samples) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, SAMPLE_RATE, subtype="OPUS", compression_level=0.92)


def write_corpus(directory: Path) -> None:
    rng = random.Random(0)
    names: dict[str, list[str]] = {split: [] for split in VOICES}
    for split, voices in VOICES.items():
        for voice in voices.split():
            accent = rng.choice(ACCENTS)
            for word, take in ((word, take) for word in WORDS for take in range(TAKES)):
                speed, pitch = rng.randint(130, 190), rng.randint(35, 65)
                samples = synthesize_word(word, f"{accent}+{voice}", speed, pitch)
                names[split].append(f"{word}/{voice.lower()}_nohash_{take}.ogg")
                write_opus(directory / names[split][-1], samples * rng.uniform(0.2, 0.8))
    for split, list_name in LIST_FILES.items():
        (directory / list_name).write_text("\n".join(sorted(names[split])) + "\n", encoding="utf-8")
    noise = np.random.default_rng(0).standard_normal(12 * SAMPLE_RATE, dtype=np.float32)
    write_opus(directory / NOISE_SUBDIRECTORY / "white_noise.ogg", 0.1 * noise)


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]))
