"""Time and memory of the commands on up to an hour of audio, and of preparing many files.

python benchmarks/scaling.py audio [SEPARATION_MODEL]
python benchmarks/scaling.py files
python benchmarks/scaling.py speakers [FILE_COUNT]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from side_by_side import compare_commands
from speaker_corpus import measure_speaker_corpus
from workloads import SAMPLE_RATE, create_voiced_audio, write_untrained_model

RECORDING_MINUTES = (6, 60)
PREPARED_FILE_COUNTS = (10_000, 100_000)
TRAINED_FILE_COUNTS = (2000, 20_000)
# It avoids ESPnet's task class, whose import would dominate the time.
PREPARE_SCRIPT = """
import sys
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.espnet.manifests import write_column, write_speech
from sb_espnet_ext.tasks.kws.clips.data import prepare_data
from sb_espnet_ext.training.run_directory import RunDirectory

recipe = Recipe("kws/tenet12_espnet")
run = RunDirectory(recipe.apply_overrides(data_folder=sys.argv[1], output_folder=sys.argv[2]), {})
clips = prepare_data(run.recipe, run).clips
write_speech(run.cache_directory, clips, 16000)
write_column(run.cache_directory / "text", (clip.label for clip in clips))
"""


def measure_long_audio(directory, separation_model=None):
    paths = {minutes: directory / f"{minutes}.wav" for minutes in RECORDING_MINUTES}
    minute = create_voiced_audio(60 * SAMPLE_RATE)
    for minutes, path in paths.items():
        with soundfile.SoundFile(path, "w", SAMPLE_RATE, 1) as file:
            for _ in range(minutes):
                file.write(minute)
    subcommands = {
        "spot": ["commands"],
        "classify": ["commands"],
        "transcribe": [write_untrained_model("asr/tdnnf_small", directory / "asr")],
        "embed": [write_untrained_model("speaker/se_resnet_small", directory / "speaker")],
    }
    if separation_model:
        subcommands["separate"] = ["--output_folder", directory / "separated", separation_model]
    for name, arguments in subcommands.items():
        commands = {
            f"{minutes} minutes": ["-m", "sb_espnet_ext", name, *arguments, path]
            for minutes, path in paths.items()
        }
        compare_commands(f"sb-espnet {name}", commands)


def write_corpus(directory, file_count, seconds):
    """Write noise clips in the layout of Speech Commands, and return the corpus's directory."""
    noise = np.random.default_rng(0).normal(0, 0.05, round(seconds * SAMPLE_RATE))
    soundfile.write(directory / "clip.wav", noise, SAMPLE_RATE)
    content, corpus = (directory / "clip.wav").read_bytes(), directory / f"{file_count}x{seconds}"
    for index in range(file_count):
        path = corpus / f"word{index % 35}/{index // 40}_nohash_{index}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return corpus


def measure_many_files(directory):
    commands = {}
    for count in PREPARED_FILE_COUNTS:
        corpus = write_corpus(directory, count, 0.1)
        commands[f"{count} files"] = ["-c", PREPARE_SCRIPT, corpus, f"{corpus}.out"]
    compare_commands("Reading and validating a corpus, and writing ESPnet's manifests", commands)
    commands = {}
    arguments = ["-m", "sb_espnet_ext", "train", "kws/tenet6_narrow", "--number_of_epochs", "1"]
    for count in TRAINED_FILE_COUNTS:
        corpus = write_corpus(directory, count, 1)
        directories = ["--data_folder", corpus, "--output_folder", f"{corpus}.out"]
        commands[f"{count} s"] = arguments + directories
    compare_commands("Training for one epoch", commands)


def main(part, *arguments):
    parts = {
        "audio": measure_long_audio,
        "files": measure_many_files,
        "speakers": measure_speaker_corpus,
    }
    with tempfile.TemporaryDirectory() as directory:
        parts[part](Path(directory), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
