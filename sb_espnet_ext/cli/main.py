"""``sb-espnet``. Each command imports what it needs, so that ``--help`` is fast."""

import argparse
import os
import sys
from collections.abc import Sequence

from sb_espnet_ext.cli import evaluation_command, inference_commands, training_commands
from sb_espnet_ext.cli.printing import print_error
from sb_espnet_ext.errors import InputError, MissingPackageError
from sb_espnet_ext.version import __version__

SIGINT_STATUS, SIGPIPE_STATUS = 130, 141  # as a shell reports the signals


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "sb-espnet", description="Speech networks and recipes for SpeechBrain and ESPnet."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    training_commands.add_commands(commands)
    evaluation_command.add_command(commands)
    inference_commands.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None, *, brain_classes: Sequence[type] = ()) -> int:
    """Run ``sb-espnet``.

    Arguments
    ---------
    argv : sequence of str, optional
        The command and its arguments; by default those of the process.
    brain_classes : sequence of type
        The Brains for the command ``train``, as in ``sb_espnet_ext.train``.

    Returns
    -------
    int
        The exit status.
    """
    parser = _create_parser()
    arguments, remaining = parser.parse_known_args(argv)
    if "overrides" in arguments:
        arguments.overrides, arguments.brain_classes = remaining, brain_classes
    elif remaining:
        parser.error(f"unrecognized arguments: {' '.join(remaining)}")
    try:
        return int(arguments.run(arguments) or 0)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return SIGPIPE_STATUS
    except (InputError, MissingPackageError, OSError) as error:
        print_error(error)
        return 1
    except KeyboardInterrupt:
        hint = "; the same command resumes" if arguments.command in ("train", "demo") else ""
        print(f"sb-espnet: interrupted{hint}", file=sys.stderr)
        return SIGINT_STATUS


def run_training_script(*brain_classes: type) -> int:
    """Run ``sb-espnet train`` with the process's arguments, as ``train.py RECIPE --key value``.

    Arguments
    ---------
    *brain_classes : type
        Subclasses of the tasks' Brains. The recipe trains with the one for its task.

    Returns
    -------
    int
        The exit status.
    """
    return main(["train", *sys.argv[1:]], brain_classes=brain_classes)
