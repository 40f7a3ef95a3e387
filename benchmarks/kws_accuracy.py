"""Keyword accuracy of TENet12's variants and of SpeechBrain's x-vector, in about equal time.

python benchmarks/kws_accuracy.py SPEECH_COMMANDS OUTPUT_DIRECTORY [NAME ...]

All use the recipe kws/tenet12, with its data, features and augmentation, on one thread. Except for
"default", each trains for about five to seven minutes on the machine that docs/figures.md names.
The training time is printed.
"""

import re
import sys
from pathlib import Path

from recipe_runs import Variant, train_variant

RECIPE = "kws/tenet12"
XVECTOR = """embedding_model: !new:speechbrain.lobes.models.Xvector.Xvector
  in_channels: !ref <n_mfcc>
  tdnn_channels: [{width}, {width}, {width}, {width}, {pooled_width}]
  lin_neurons: {width}

classifier: !new:speechbrain.lobes.models.Xvector.Classifier
  input_shape: [null, null, {width}]
  lin_neurons: {width}
  out_neurons: !ref <classes>
"""
VARIANTS = {
    "default": Variant(RECIPE),
    "plain": Variant(RECIPE, "--number_of_epochs 20 --mtconv false"),
    "mtconv": Variant(RECIPE, "--number_of_epochs 20"),
    "branch_norm": Variant(RECIPE, "--number_of_epochs 11 --branch_norm true"),
    "xvector": Variant(
        RECIPE,
        "--number_of_epochs 1 --batch_size 32 --lr 0.001",
        XVECTOR.format(width=512, pooled_width=1500),
    ),
    "xvector_small": Variant(
        RECIPE,
        "--number_of_epochs 10 --batch_size 32 --lr 0.003",
        XVECTOR.format(width=96, pooled_width=288),
    ),
}


def read_best_validation_accuracy(run_directory):
    log = (run_directory / "train_log.txt").read_text()
    return max(map(float, re.findall("valid accuracy: ([0-9.e+-]+)", log)))


def main(corpus, output_directory, *names):
    for name in names or VARIANTS:
        run_directory = Path(output_directory, name)
        run = train_variant(VARIANTS[name], run_directory, "--data_folder", corpus)
        print(
            f"{name:14} {run.cpu_minutes:5.1f} CPU minutes",
            f"valid {read_best_validation_accuracy(run_directory):.2f}%",
            f"test {run.results['accuracy']:.2%}",
            sep="  ",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
