"""The command that scores a model on a corpus."""

import argparse
import sys
from contextlib import redirect_stdout
from typing import Any

from sb_espnet_ext.cli.allocator import retain_freed_memory
from sb_espnet_ext.cli.model_arguments import add_device_arguments, add_model_arguments

# Each is named as the recipe key with the same meaning, whose value is its default.
DATA_OPTIONS: dict[str, dict[str, Any]] = {
    "speech_folders": {"nargs": "+", "help": "spotting: speech without keywords"},
    "noise_folder": {"help": "keywords: noise (default: the corpus's _background_noise_)"},
    "false_alarms_per_hour": {"type": float, "help": "spotting: for misses_at_target_rate"},
    "unknown_percentage": {"type": float, "help": "classifiers: other words per 100 keywords"},
    "silence_percentage": {"type": float, "help": "classifiers: noise clips per 100 keywords"},
    "test_strings": {"type": int, "help": "recognition: strings to make from single digits"},
    "trials_file": {"help": "speakers: the trial list (default: sampled trials)"},
    "test_trials": {"type": int, "help": "speakers: the maximum number of trials to sample"},
    "librimix_mode": {"choices": ["min", "max"], "help": "separation: if the corpus has both"},
    "librimix_mixture": {"help": "separation: such as mix_both or mix_clean"},
    "test_mixtures": {"type": int, "help": "separation: mixtures to make from single speakers"},
    "mixture_seconds": {"type": float, "help": "separation: their duration"},
    "skip_invalid_audio": {
        "nargs": "?",
        "const": "true",
        "choices": ["true", "false"],
        "help": "list the files that cannot be read, and score the others",
    },
}


def _run_evaluate(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.api import evaluate

    retain_freed_memory()
    options = {key: getattr(arguments, key) for key in DATA_OPTIONS}
    if arguments.skip_invalid_audio:
        options["skip_invalid_audio"] = arguments.skip_invalid_audio == "true"
    with redirect_stdout(sys.stderr):  # ESPnet prints when it is imported
        evaluation = evaluate(
            arguments.model,
            arguments.data,
            test_sets=arguments.test_sets,
            all_data=arguments.all_data,
            run_folder=arguments.run_folder,
            threshold=arguments.threshold,
            output_folder=arguments.output_folder,
            device=arguments.device,
            precision=arguments.precision,
            trust_remote_code=arguments.trust_remote_code,
            **options,
        )
    print(evaluation.format_json() if arguments.json else evaluation.summary)


def add_command(commands: Any) -> None:
    summary = "score a model on a corpus, with 95%% confidence intervals"
    parser = commands.add_parser("evaluate", help=summary, description=summary % ())
    parser.set_defaults(run=_run_evaluate)
    add_model_arguments(parser)
    parser.add_argument("data", help="a corpus in any layout that train reads")
    parser.add_argument("--json", action="store_true", help="print the object of results.json")
    parser.add_argument("--output_folder", help="write results.json and the plots there")
    selection = parser.add_mutually_exclusive_group()
    selection.add_argument(
        "--test_sets", nargs="+", default=[], metavar="NAME", help="the sets to score"
    )
    selection.add_argument(
        "--all_data", action="store_true", help="score all of the corpus, even training data"
    )
    parser.add_argument("--run_folder", help="the run that trained an export or a copied model")
    parser.add_argument("--threshold", type=float, help="default: the model's")
    add_device_arguments(parser)
    group = parser.add_argument_group("options of single tasks")
    for key, settings in DATA_OPTIONS.items():
        group.add_argument(f"--{key}", **settings)
