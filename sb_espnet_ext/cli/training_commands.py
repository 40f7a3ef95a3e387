"""The commands that train and convert models, and those that handle recipes."""

import argparse
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb_espnet_ext.cli.allocator import retain_freed_memory
from sb_espnet_ext.demo import CORPUS, DEMOS, NOTICE
from sb_espnet_ext.errors import InputError, require_packages

RECIPE_HELP = "a name from 'sb-espnet list', or a YAML file"
OVERRIDES_HELP = "Any key of the recipe can follow as --key value."


def _train_and_print(recipe: str, overrides: list[str], **options: Any) -> Path | None:
    """Return the model directory, in the main process."""
    from sb_espnet_ext.api import train

    retain_freed_memory()
    result = train(recipe, overrides, **options)
    if result is None:
        return None
    print(f"{result.summary}\nModel: {result.model_directory}")
    return result.model_directory


def _run_train(arguments: argparse.Namespace) -> None:
    if arguments.help:
        _print_train_help(arguments)
    elif arguments.recipe is None:
        arguments.parser.error("the following arguments are required: recipe")
    else:
        _train_and_print(
            arguments.recipe, arguments.overrides, brain_classes=arguments.brain_classes
        )


def _print_train_help(arguments: argparse.Namespace) -> None:
    if arguments.recipe is None:
        arguments.parser.print_help()
        return
    from sb_espnet_ext.config.recipe_source import format_recipe_help, read_recipe_source

    print(arguments.parser.format_usage())
    print(format_recipe_help(read_recipe_source(arguments.recipe).text))
    print(
        "\n--init_from MODEL fine-tunes a trained model, and --freeze_encoder only its last layers."
    )
    print("The toolkit's own options work too: SpeechBrain's --device, or ESPnet's --ngpu.")


def _run_demo(arguments: argparse.Namespace) -> None:
    overrides = arguments.overrides
    task = overrides.pop(0) if overrides and not overrides[0].startswith("--") else "kws"
    if task not in DEMOS:
        raise InputError(f"the demos are {', '.join(DEMOS)}; found {task!r}")
    demo = DEMOS[task]
    toolkit = arguments.toolkit or next(iter(demo.recipes))
    if toolkit not in demo.recipes:
        raise InputError(f"{task} trains only in {' and '.join(demo.recipes)}")
    recipe, *defaults = demo.recipes[toolkit].split()
    name = "demo" if recipe == "kws/tenet12" else f"demo_{task}_{toolkit}"
    defaults += ["--data_folder", str(CORPUS), "--output_folder", f"results/{name}"]
    print(NOTICE.format(recipe=recipe), flush=True)
    if model_directory := _train_and_print(recipe, defaults + overrides, quiet=True):
        paths = map(_shorten_path, [model_directory, *(CORPUS / file for file in demo.files)])
        print(f"Next, try: {shlex.join([_find_program(), demo.command, *paths])}")


def _shorten_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _find_program() -> str:
    """Return a name for this program that also works in a shell where it is not on the PATH."""
    program = Path(sys.executable).with_name("sb-espnet")
    return _shorten_path(program) if program.exists() else "sb-espnet"


def _run_copy(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.config.recipe_source import read_recipe_source
    from sb_espnet_ext.filesystem import check_absent, write_text_atomically

    source, output = read_recipe_source(arguments.recipe), arguments.output
    if output.is_dir():
        output /= source.path.name
    check_absent(output)
    write_text_atomically(output, source.text)
    print(f"Wrote {output}. Train it with: sb-espnet train {shlex.quote(str(output))} ...")


def _run_compile(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.config.options import parse_options
    from sb_espnet_ext.config.recipe import Recipe
    from sb_espnet_ext.espnet.config import compile_egs2_config

    print(compile_egs2_config(Recipe(arguments.recipe, parse_options(arguments.overrides))), end="")


def _run_convert(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext import convert
    from sb_espnet_ext.filesystem import check_absent

    model, output, subsampling = arguments.model, arguments.output, arguments.subsampling
    check_absent(output)
    if model.suffix.lower() in (".h5", ".hdf5"):
        if subsampling is not None:
            raise InputError("--subsampling is for Kaldi's models")
        convert.save(convert.from_keras(model), output)
    elif subsampling is not None and subsampling < 1:
        raise InputError(f"--subsampling must be at least 1, found {subsampling}")
    else:
        convert.save(convert.from_kaldi(model, subsampling or 1), output)
    print(f"Wrote {output}; sb_espnet_ext.convert.load reads it.")


def _run_wav_scp(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.data.corpora.wav_commands import run_wav_commands

    count = run_wav_commands(arguments.directory, arguments.output)
    print(f"Wrote {arguments.output}, with the audio of {count} commands.")


def _run_list(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.config.recipe_source import list_shipped_recipes

    recipes = list_shipped_recipes()
    width = max(map(len, recipes))
    print("Recipes, for sb-espnet train:")
    for name, path in recipes.items():
        title = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"  {name:{width}}  {title}")
    print("\nPresets in sb_espnet_ext.lobes, and their parameters:", flush=True)
    from sb_espnet_ext.cli.presets import count_preset_parameters

    for name, (parameter_count, preset_arguments) in count_preset_parameters().items():
        print(f"  {name:{width}}  {parameter_count:>10,}  {preset_arguments}")


def add_commands(commands: Any) -> None:
    def add_command(
        name: str, run: Callable[[argparse.Namespace], None], summary: str, **options: Any
    ) -> Any:
        def check_and_run(arguments: argparse.Namespace) -> None:
            require_packages("torch", "hyperpyyaml")  # the inference-only install lacks them
            run(arguments)

        parser = commands.add_parser(name, help=summary, allow_abbrev=False, **options)
        parser.set_defaults(run=check_and_run, parser=parser)
        return parser

    demo = add_command(
        "demo",
        _run_demo,
        "train on a bundled synthetic corpus",
        usage=f"%(prog)s [{'|'.join(DEMOS)}] [--toolkit TOOLKIT] [--key value ...]",
        epilog=OVERRIDES_HELP,
    )
    demo.add_argument(
        "--toolkit", choices=["speechbrain", "espnet"], help="default: the first that has the task"
    )
    add_command("list", _run_list, "list the shipped recipes, and the presets with their sizes")

    train = add_command(
        "train",
        _run_train,
        "train a recipe, or resume it",
        usage="%(prog)s RECIPE --data_folder DATA [--output_folder OUT] [--key value ...]",
        epilog=f"{OVERRIDES_HELP} 'sb-espnet train RECIPE --help' lists them.",
        add_help=False,
    )
    train.add_argument("recipe", nargs="?", help=RECIPE_HELP)
    train.add_argument("-h", "--help", action="store_true", help="show this help, or the recipe's")

    copy = add_command("copy", _run_copy, "write a recipe as a self-contained YAML file to edit")
    copy.add_argument("recipe", help=RECIPE_HELP)
    copy.add_argument(
        "output", type=Path, nargs="?", default=".", help="a new file, or a directory"
    )

    summary = "print an ESPnet recipe as the plain YAML that ESPnet takes"
    compiler = add_command("compile", _run_compile, summary, epilog=OVERRIDES_HELP)
    compiler.add_argument("recipe", help=RECIPE_HELP)
    for parser in (demo, train, compiler):
        parser.set_defaults(overrides=[])

    converter = add_command("convert", _run_convert, "convert a Kaldi TDNN-F or a Keras TENet")
    converter.add_argument("model", type=Path, help="final.mdl, a raw nnet3 network, or an .h5")
    converter.add_argument("output", type=Path, help="the file to write, such as model.pt")
    converter.add_argument(
        "--subsampling", type=int, help="Kaldi's frame subsampling factor (default: 1)"
    )
    runner = add_command("run-wav-scp", _run_wav_scp, "run the shell commands in a Kaldi wav.scp")
    runner.add_argument("directory", type=Path, help="a Kaldi data directory that you trust")
    runner.add_argument("output", type=Path, help="its copy, with files in place of the commands")
