"""Train a variant of a shipped recipe on one thread, and measure its CPU time."""

import json
import os
import resource
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Variant(NamedTuple):
    base_recipe: str
    options: str = ""  # for the command line
    yaml_overrides: str = ""  # keys that replace those of the base recipe


class RunResult(NamedTuple):
    cpu_minutes: float  # of the entire command
    results: dict


def _get_child_cpu_minutes():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (usage.ru_utime + usage.ru_stime) / 60


def train_variant(variant, output_directory, *arguments):
    """Train in ``output_directory``, which must not exist: a resumed run would take less time."""
    output_directory.mkdir(parents=True)
    recipe_path = Path(output_directory, "recipe.yaml")
    recipe_path.write_text(f"base_recipe: {variant.base_recipe}\n{variant.yaml_overrides}")
    command = [sys.executable, "-m", "sb_espnet_ext", "train", recipe_path]
    command += ["--output_folder", output_directory, *arguments, *shlex.split(variant.options)]
    start = _get_child_cpu_minutes()
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, check=True, stdout=sys.stderr, env=environment)
    results = json.loads((output_directory / "results.json").read_text())
    return RunResult(_get_child_cpu_minutes() - start, results)
