"""Run Kaldi's programs on random networks and features."""

import re
import subprocess
from pathlib import Path

import numpy as np

EMPTY_STATISTICS = re.compile(r"<Count> 0 <StatsMean> +\[([^\]]*)\]\s*<StatsVar> +\[[^\]]*\]")


def run_program(kaldi_directory, program, *arguments):
    """Run a program of ``kaldi_directory``, and return its log."""
    command = [Path(kaldi_directory, program), *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stderr


def write_random_network(kaldi_directory, config, path):
    """Write a raw binary network with random norm statistics, which ``nnet3-init`` omits."""
    run_program(kaldi_directory, "nnet3-init", "--binary=false", "--srand=1", config, path)
    rng = np.random.default_rng(0)

    def format_statistics(match):
        size = len(match[1].split())
        mean, variance = (" ".join(map(str, rng.uniform(0.5, 1.5, size))) for _ in range(2))
        return f"<Count> 1000 <StatsMean> [ {mean} ]\n<StatsVar> [ {variance} ]"

    path.write_text(EMPTY_STATISTICS.sub(format_statistics, path.read_text()))
    run_program(kaldi_directory, "nnet3-copy", path, path.with_suffix(".binary"))
    path.with_suffix(".binary").replace(path)


def write_archive(path, arrays):
    """Write vectors or matrices as a binary archive, keyed by their indices."""
    with open(path, "wb") as file:
        for index, array in enumerate(arrays):
            array_type = "FV" if array.ndim == 1 else "FM"
            file.write(f"{index} \0B{array_type} ".encode())
            file.writelines(b"\4" + size.to_bytes(4, "little") for size in array.shape)
            file.write(array.astype("<f4").tobytes())
