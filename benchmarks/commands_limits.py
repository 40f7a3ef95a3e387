"""The bundled model's accuracy at 8 kHz and in int8, and its detection rates on isolated words.

python benchmarks/commands_limits.py CORPORA

CORPORA contains speech_commands and fsdd.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soxr

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.utterance import select_split


def main(corpora):
    model, corpus = load("commands"), read_corpus(Path(corpora, "speech_commands"), "word")
    clips = select_split(corpus, "test")
    waveforms = [clip.read_samples(16000) for clip in clips]

    def print_accuracy(name, results):
        pairs = zip(results, clips, strict=True)
        print(f"{name}: {np.mean([result.label == clip.label for result, clip in pairs]):.2%}")

    print_accuracy("fp32", model.classify(waveforms, 16000))
    narrowband = [soxr.resample(waveform, 16000, 8000) for waveform in waveforms]
    print_accuracy("8 kHz", model.classify(narrowband, 8000))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "int8.onnx")
        print(export("commands", path, [clip.path for clip in select_split(corpus, "valid")]))
        print_accuracy("int8", load(path).classify(waveforms, 16000))

    digits = select_split(read_corpus(Path(corpora, "fsdd"), "word"), "test")
    for threshold in (model.threshold, 0.5):
        model.threshold = threshold
        false_alarm_rate = np.mean([bool(model.spot(digit.path)) for digit in digits])
        is_detected = [
            any(detection.label == clip.label for detection in detections)
            for clip, detections in zip(clips, model.spot(waveforms, 16000), strict=True)
        ]
        print(
            f"threshold {threshold}: detections in {np.mean(is_detected):.1%} of isolated "
            f"keywords and {false_alarm_rate:.1%} of isolated digits"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
