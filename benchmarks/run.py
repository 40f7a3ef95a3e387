"""Run the CPU speed benchmarks, each with its peers. This takes about an hour.

python benchmarks/run.py [PART ...] [--keras_python PYTHON] [--kaldi BIN] [--separation_model DIR]

PYTHON has tensorflow-cpu, tf-keras and ai-edge-litert, and BIN contains Kaldi's programs. A
missing peer is reported as not installed.
"""

import argparse
import subprocess
import sys
from pathlib import Path


def list_commands(options):
    """Return each part's commands: a script's name, followed by its arguments."""
    keras, threads = ["--keras_python", options.keras_python], ("1", "2")
    return {
        "keywords": [["keyword_speed", *keras, "--threads", count] for count in threads],
        "interfaces": [["interface_speed", "--threads", count] for count in threads],
        "scaling": [["scaling", "audio", *options.separation_model], ["scaling", "files"]],
        "tenet": [["tenet_speed", *keras, "--threads", count] for count in threads],
        "recipes": [["recipe_speed", "training", "kws/tenet12", "--device", "cpu"]],
        "tdnnf": [["tdnnf_speed", "inference", *options.kaldi], ["tdnnf_speed", "training"]],
        "resnet": [["speaker_speed", part] for part in ("embedding", "training", "scoring")],
        "separation": [["separation_speed", part] for part in ("mask", "training", "inference")],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="default: all")
    parser.add_argument("--keras_python", default=sys.executable)
    parser.add_argument("--kaldi", nargs=1, default=[])
    parser.add_argument("--separation_model", nargs=1, default=[])
    options = parser.parse_args()
    commands = list_commands(options)
    if options.parts - commands.keys():
        parser.error(f"expected parts among {', '.join(commands)}")
    for part in options.parts or commands:
        for script, *arguments in commands[part]:
            path = Path(__file__).with_name(f"{script}.py")
            subprocess.run([sys.executable, path, *arguments], check=True)


if __name__ == "__main__":
    main()
