"""The errors of the test for speech, and the effect of silence and gain on trained models.

python benchmarks/silence.py CORPORA [MODEL ...]

CORPORA contains LibriSpeech/dev-clean, other_words, fsdd, ESC-10 and speech_commands. A MODEL is
a recognizer of FSDD's digit strings, a speaker model or a separation model.
"""

import sys
from pathlib import Path

import jiwer
import numpy as np

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import find_audio_files, read_audio
from sb_espnet_ext.data.speech_activity import find_sound, measure_speech_seconds
from sb_espnet_ext.tasks.speaker.inference import MIN_SPEECH_SECONDS, normalize_embeddings

RATE = 16000
rng = np.random.default_rng(0)


def read_clips(directory, count):
    paths = find_audio_files(directory)
    return [read_audio(paths[index], RATE) for index in rng.permutation(len(paths))[:count]]


def add_noise(samples, snr_db, padding_seconds=0):
    padded = np.pad(samples, padding_seconds * RATE)
    return (padded + rng.normal(0, samples.std() * 10 ** (-snr_db / 20), len(padded))).astype("f")


def surround_with_noise(samples, snr_db):
    before, after = rng.normal(0, samples.std() * 10 ** (-snr_db / 20), (2, 2 * RATE))
    return np.concatenate([before, samples, after])


VARIANTS = {
    "-40 dB": lambda samples: samples / 100,
    "-40 dB, in 16 bits": lambda samples: np.round(samples / 100 * 2**15) / 2**15,
    "0.4 s of zeros": lambda samples: np.pad(samples, RATE // 5),
    "5 s of zeros": lambda samples: np.pad(samples, 5 * RATE // 2),
    "4 s of noise at -50 dB": lambda samples: surround_with_noise(samples, 50),
    "4 s of noise at -30 dB": lambda samples: surround_with_noise(samples, 30),
}


def measure_detection(corpora):
    sentences = read_clips(corpora / "LibriSpeech/dev-clean", 200)
    words = read_clips(corpora / "other_words", 1000)
    conditions = {
        "sentences": sentences,
        "sentences in white noise at 0 dB": [add_noise(item, 0) for item in sentences],
        "words": words,
        "words in 11 s of white noise at 10 dB": [add_noise(item, 10, 5) for item in words[:200]],
        "environmental sounds": read_clips(corpora / "ESC-10", 400),
        "noise recordings": read_clips(corpora / "speech_commands/_background_noise_", 6),
    }
    for name, clips in conditions.items():
        seconds = np.array([measure_speech_seconds(x[find_sound(x, RATE)], RATE) for x in clips])
        short_count = np.sum((seconds > 0) & (seconds < MIN_SPEECH_SECONDS))
        print(f"{name}: {np.sum(seconds == 0)} no speech, {short_count} too short, of {len(clips)}")


def measure_recognizer(model, corpora):
    digits = read_clips(corpora / "fsdd", 500)
    strings = [np.concatenate([np.pad(x, 800) for x in digits[i::100]]) for i in range(100)]
    expected = model.transcribe(strings, RATE)
    for name, change in VARIANTS.items():
        rate = jiwer.cer(expected, model.transcribe(map(change, strings), RATE))
        print(f"{name}: {rate:.2%} of the characters change")
    texts = model.transcribe(read_clips(corpora / "speech_commands/_background_noise_", 6), RATE)
    print(f"noise recordings: {texts}")


def measure_verifier(model, corpora):
    clips = [x[: 4 * RATE] for x in read_clips(corpora / "LibriSpeech/dev-clean", 100)]
    expected = normalize_embeddings(model.embed(clips, RATE))
    for name, change in VARIANTS.items():
        cosines = (expected * normalize_embeddings(model.embed(map(change, clips), RATE))).sum(1)
        print(f"{name}: cosine {cosines.mean():.4f}, at least {cosines.min():.4f}")


def measure_separator(model, corpora):
    paths = [
        sorted(corpora.glob(f"fsdd/recordings/*_{speaker}_[0-4].wav"))
        for speaker in ("jackson", "theo")
    ]

    def sample_source(paths):
        source = np.concatenate([read_audio(path, RATE) for path in rng.choice(paths, 5)])
        return np.resize(source, 3 * RATE) / source.std() / 30

    mixtures = [sum(map(sample_source, paths)) for _ in range(20)]
    for name, change in {"unchanged": np.asarray, **VARIANTS}.items():
        counts = [len(result.sources) for result in model.separate(map(change, mixtures), RATE)]
        print(f"{name}: two speakers in {counts.count(2)} of {len(counts)}")


def main(corpora, *models):
    if not models:
        measure_detection(Path(corpora))
    measures = {"asr": measure_recognizer, "speaker": measure_verifier}
    for model in map(load, models):
        measures.get(model.info.task, measure_separator)(model, Path(corpora))


if __name__ == "__main__":
    main(*sys.argv[1:])
