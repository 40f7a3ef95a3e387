"""The commands that run a trained model on audio, and the one that exports it."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sb_espnet_ext.cli.allocator import retain_freed_memory
from sb_espnet_ext.cli.model_arguments import add_device_arguments, add_model_arguments
from sb_espnet_ext.cli.printing import ResultPrinter, print_note
from sb_espnet_ext.errors import InputError


class AudioFile(NamedTuple):
    path: str
    subdirectory: Path  # relative to the directory argument in which it was found


def _find_files(names: Sequence[str]) -> list[AudioFile]:
    from sb_espnet_ext.data.audio_search import list_directory

    files = []
    for name in names:
        paths = []
        if name != "-" and os.path.isdir(name):
            listing = list_directory(Path(name))
            paths = listing.audio_paths
            if listing.skipped_counts:
                print_note(listing.format_skipped())
        files += [AudioFile(str(path), path.parent.relative_to(name)) for path in paths]
        if not paths:  # reading reports a directory without audio
            files.append(AudioFile(name, Path()))
    return files


def _load_model(arguments: argparse.Namespace) -> Any:
    from sb_espnet_ext.api import load
    from sb_espnet_ext.tasks.registry import get_task_spec

    retain_freed_memory()
    model: Any = load(
        arguments.model,
        device=arguments.device,
        precision=arguments.precision,
        trust_remote_code=arguments.trust_remote_code,
    )
    commands = get_task_spec(model.info.task, model.info.toolkit, arguments.model).commands
    if arguments.command not in commands:
        hint = "; kws/tenet12_stream trains a model that spots" if "classify" in commands else ""
        raise InputError(
            f"{arguments.model} is a model for {' and '.join(commands)}, not {arguments.command}"
            + (hint if arguments.command == "spot" else "")
        )
    if arguments.threshold is not None:
        if not hasattr(model, "threshold"):
            raise InputError(
                f"--threshold needs a streaming model, and {arguments.model} classifies clips"
            )
        model.threshold = arguments.threshold
    return model


def _run_on_files(arguments: argparse.Namespace) -> int:
    model, files = _load_model(arguments), _find_files(arguments.files)
    printer = ResultPrinter([file.path for file in files], arguments.json)
    COMMANDS[arguments.command][0](model, files, printer, arguments)
    return printer.close()


def _print_results(
    model: Any, files: list[AudioFile], printer: ResultPrinter, get_cells: Callable[[Any], Any]
) -> None:
    paths = [file.path for file in files]
    for path, result in zip(paths, model.each(paths), strict=True):
        if isinstance(result, InputError):
            printer.finish_file(result)
        else:
            printer.print_row(file=path, **get_cells(result))
            printer.finish_file()


def _classify_files(model: Any, files: list[AudioFile], printer: ResultPrinter, _: Any) -> None:
    _print_results(model, files, printer, lambda best: {"label": best.label, "score": best.score})


def _embed_files(model: Any, files: list[AudioFile], printer: ResultPrinter, _: Any) -> None:
    _print_results(model, files, printer, lambda embedding: {"embedding": embedding.tolist()})


def _transcribe_files(model: Any, files: list[AudioFile], printer: ResultPrinter, _: Any) -> None:
    _print_results(model, files, printer, lambda text: {"text": text})


def _find_enrolment_files(name: str) -> list[str]:
    """Refuse a directory of several speakers, whose mean embedding would be nobody's."""
    from sb_espnet_ext.data.corpora.file_names import parse_speaker_and_recording

    files, speakers = _find_files([name]), set()
    for path, subdirectory in files:
        if parsed := parse_speaker_and_recording(Path(os.path.abspath(path)).as_posix()):
            speakers.add(parsed[0])
        elif subdirectory.parts:
            speakers.add(str(subdirectory))
    if len(speakers) > 1:
        raise InputError(
            f"{name} has subdirectories for {len(speakers)} speakers, such as "
            f"{' and '.join(sorted(speakers)[:2])}, and verify enrols one: name one subdirectory, "
            "or put one speaker's files into one directory. The command identify is planned for "
            "several speakers"
        )
    return [file.path for file in files]


def _verify_files(
    model: Any, files: list[AudioFile], printer: ResultPrinter, arguments: argparse.Namespace
) -> None:
    enrolled = model.embed(_find_enrolment_files(arguments.enrolment))
    _print_results(model, files, printer, lambda trial: model.compare(enrolled, trial)._asdict())


def _iter_stdin_detections(model: Any, raw_rate: int) -> Iterator[Any]:
    from sb_espnet_ext.data.audio_live import iter_live_blocks

    stream = model.stream(model.sample_rate)
    for block in iter_live_blocks(sys.stdin.buffer, raw_rate, model.sample_rate):
        yield from stream.feed(block)
    yield from stream.flush()


def _spot_files(
    model: Any, files: list[AudioFile], printer: ResultPrinter, arguments: argparse.Namespace
) -> None:
    raw_rate = arguments.sample_rate or model.sample_rate
    model.stream(raw_rate)  # refuses an invalid rate or threshold once, before any file
    for path, _ in files:
        if path == "-":
            detections = _iter_stdin_detections(model, raw_rate)
        else:
            detections = model.iter_detections(path)
        try:
            for detection in detections:
                printer.print_row(file=path, **detection._asdict())
            printer.finish_file()
        except InputError as error:
            printer.finish_file(error)
    if printer.row_count == 0 and printer.failure_count < len(files):
        printer.progress.clear()
        print_note(
            f"found no keyword at threshold {model.threshold:g}; the model's keywords "
            f"are {', '.join(model.labels[1:])}"
        )


def _separate_files(
    model: Any, files: list[AudioFile], printer: ResultPrinter, arguments: argparse.Namespace
) -> None:
    for path, subdirectory in files:
        try:
            wavs, rttm = model.write(path, arguments.output_folder / subdirectory)
            printer.print_row(file=path, speakers=len(wavs), rttm=str(rttm), wavs=[*map(str, wavs)])
            printer.finish_file()
        except InputError as error:
            printer.finish_file(error)


def _run_export(arguments: argparse.Namespace) -> None:
    from sb_espnet_ext.api import export

    files = [Path(file.path) for file in _find_files(arguments.int8)]
    print(
        export(
            arguments.model, arguments.output, files, trust_remote_code=arguments.trust_remote_code
        )
    )


COMMANDS = {
    "classify": (_classify_files, "classify the word in each clip"),
    "spot": (_spot_files, "detect keywords in recordings, or live on standard input"),
    "transcribe": (_transcribe_files, "transcribe each recording"),
    "embed": (_embed_files, "print each recording's speaker embedding"),
    "verify": (_verify_files, "verify each recording against an enrolled speaker"),
    "separate": (_separate_files, "write a WAV file for each speaker, and an RTTM file"),
}


def add_commands(commands: Any) -> None:
    for name, (_, summary) in COMMANDS.items():
        parser = commands.add_parser(name, help=summary, description=summary)
        parser.set_defaults(run=_run_on_files, threshold=None)
        add_model_arguments(parser)
        if name == "verify":
            parser.add_argument("enrolment", help="a recording of the speaker, or a directory")
        files_help = "audio files and directories"
        if name == "spot":
            files_help += (
                "; - is standard input: encoded audio, or raw mono 16-bit little-endian PCM"
            )
        parser.add_argument("files", nargs="+", help=files_help)
        parser.add_argument("--json", action="store_true", help="print one JSON object a line")
        add_device_arguments(parser)
        if name in ("classify", "spot", "verify"):
            parser.add_argument("--threshold", type=float, help="default: the model's")
        if name == "spot":
            parser.add_argument("--sample_rate", type=int, help="of raw PCM (default: the model's)")
        if name == "separate":
            parser.add_argument(
                "--output_folder", type=Path, default="separated", help="default: %(default)s"
            )
    parser = commands.add_parser("export", help="write a model as one ONNX file")
    parser.set_defaults(run=_run_export)
    add_model_arguments(parser)
    parser.add_argument("output", type=Path, help="the file to write, such as model.onnx")
    parser.add_argument(
        "--int8",
        nargs="+",
        default=[],
        metavar="AUDIO",
        help="quantize; some of these files calibrate, and the others measure what changes",
    )
