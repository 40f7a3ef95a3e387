"""Train the bundled model `commands`, and export it.

python benchmarks/commands_model.py CORPORA OUTPUT_DIRECTORY [--key value ...]

CORPORA contains speech_commands, LibriSpeech/dev-clean and LibriSpeech/train-clean-100. Of every
four dev-clean speakers in numerical order, one is for training, one for validation and two for the
test, because measuring 0.5 false alarms per hour needs hours of audio.
"""

import sys
from pathlib import Path

from recipe_runs import Variant, train_variant

from sb_espnet_ext.api import export

SPLIT_CYCLE = ("test", "train", "test", "valid")


def list_speaker_directories(subset_directory):
    return sorted(subset_directory.glob("[0-9]*/"), key=lambda path: int(path.name))


def link_speech_corpus(librispeech, corpus_directory):
    """Create split directories of symbolic links to LibriSpeech's speakers."""
    splits = dict.fromkeys(list_speaker_directories(librispeech / "train-clean-100"), "train")
    for index, path in enumerate(list_speaker_directories(librispeech / "dev-clean")):
        splits[path] = SPLIT_CYCLE[index % len(SPLIT_CYCLE)]
    for path, split in splits.items():
        (corpus_directory / split).mkdir(parents=True, exist_ok=True)
        (corpus_directory / split / path.name).symlink_to(path.absolute())


def main(corpora, output_directory, *overrides):
    speech, run_directory = Path(output_directory, "speech"), Path(output_directory, "run")
    link_speech_corpus(Path(corpora, "LibriSpeech"), speech)
    arguments = ["--data_folder", Path(corpora, "speech_commands"), "--speech_folders", speech]
    run = train_variant(Variant("kws/tenet12_stream"), run_directory, *arguments, *overrides)
    print(f"{run.cpu_minutes:.1f} CPU minutes")
    print(export(run_directory, Path(output_directory, "commands.onnx")))


if __name__ == "__main__":
    main(*sys.argv[1:])
