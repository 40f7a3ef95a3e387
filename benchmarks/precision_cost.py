"""The effect of bf16 and int8 on the output of a trained ASR or speaker model.

python benchmarks/precision_cost.py RUN_DIRECTORY ...
"""

import sys
from pathlib import Path

from sb_espnet_ext import evaluate, load
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import iter_samples
from sb_espnet_ext.nnet.precision import cpu_precisions
from sb_espnet_ext.tasks.speaker.data import read_speaker_data
from sb_espnet_ext.tasks.speaker.inference import normalize_embeddings

EMBEDDED_FILE_COUNT = 100


def compute_outputs(run_directory, precision, utterances):
    model = load(run_directory, precision=precision)
    return model.compute_results(iter_samples(utterances, model.sample_rate), model.sample_rate)


def compare_error_rates(run_directory, recipe):
    for precision in cpu_precisions():
        evaluation = evaluate(run_directory, recipe.get_path("data_folder"), precision=precision)
        print(f"  {precision}  {evaluation.summary}", flush=True)


def compare_embeddings(run_directory, recipe):
    utterances = read_speaker_data(recipe).test.utterances[:EMBEDDED_FILE_COUNT]
    embeddings = {
        precision: normalize_embeddings(compute_outputs(run_directory, precision, utterances))
        for precision in cpu_precisions()
    }
    reference = embeddings.pop("fp32")
    for precision, approximation in embeddings.items():
        cosines = (approximation * reference).sum(1)
        print(f"  {precision}  cosine: minimum {cosines.min():.5f}, mean {cosines.mean():.5f}")


def main(*run_directories):
    comparisons = {"asr": compare_error_rates, "speaker": compare_embeddings}
    for run_directory in map(Path, run_directories):
        print(run_directory)
        recipe = Recipe(run_directory / "hyperparams.yaml")
        comparisons[recipe.task](run_directory, recipe)


if __name__ == "__main__":
    main(*sys.argv[1:])
