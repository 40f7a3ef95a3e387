"""Accuracy on FSDD with 10 training clips a digit, from scratch and from a pretrained TENet12.

python benchmarks/fine_tuning.py FSDD PRETRAINED_MODEL OUTPUT_DIRECTORY

Both methods train kws/tenet12 for the same 400 steps. Each seed draws other training clips from the
takes above 9. Takes 5 and 6 validate, and takes 0 to 4 are FSDD's test. Each method's learning rate
is the one with the lowest validation loss on the first seed.
"""

import json
import random
import re
import sys
from pathlib import Path
from statistics import mean

from sb_espnet_ext import train

SEEDS = (1, 2, 3)
CLIPS_PER_CLASS = 10
OPTIONS = (
    "--number_of_epochs 80 --batch_size 20 --avg_checkpoints 1 --num_workers 0 --noprogressbar"
)
LEARNING_RATES = (0.003, 0.01, 0.03)


def write_manifest(corpus, path, seed):
    rows = ["path,label,split"]
    for digit in range(10):
        clips = sorted(Path(corpus).absolute().rglob(f"{digit}_*.*"))
        takes = {clip: int(clip.stem.rpartition("_")[2]) for clip in clips}
        candidates = [clip for clip in clips if takes[clip] > 9]
        splits = {
            "train": random.Random(f"{seed} {digit}").sample(candidates, CLIPS_PER_CLASS),
            "valid": [clip for clip in clips if takes[clip] in (5, 6)],
            "test": [clip for clip in clips if takes[clip] < 5],
        }
        rows += [f"{clip},{digit},{split}" for split in splits for clip in splits[split]]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(rows))
    return path


def main(corpus, pretrained_model, output_directory):
    methods = {
        "scratch": [],
        "init_from": ["--init_from", pretrained_model],
    }

    def train_once(method, lr, seed):
        """Return the lowest validation loss and the test accuracy."""
        directory = Path(output_directory, f"{method}_{lr}_{seed}")
        if not (directory / "results.json").exists():
            manifest = write_manifest(corpus, Path(output_directory, f"data/{seed}.csv"), seed)
            options = "--data_folder", manifest, "--output_folder", directory, "--lr", lr
            arguments = [*OPTIONS.split(), *methods[method], *options, "--seed", seed]
            train("kws/tenet12", list(map(str, arguments)), quiet=True)
        losses = re.findall("valid loss: ([^,]+)", (directory / "train_log.txt").read_text())
        results = json.loads((directory / "results.json").read_text())
        return min(map(float, losses)), results["accuracy"]

    for method in methods:
        losses = {lr: train_once(method, lr, SEEDS[0])[0] for lr in LEARNING_RATES}
        lr = min(losses, key=losses.get)
        accuracies = [train_once(method, lr, seed)[1] for seed in SEEDS]
        print(
            f"{method:10} validation losses {losses}  lr {lr}",
            f"test {mean(accuracies):.1%} ({', '.join(f'{value:.1%}' for value in accuracies)})",
            sep="  ",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
