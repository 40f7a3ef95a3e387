import json
import os
import re
import shutil
import subprocess
import sys
import zlib
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch

from sb_espnet_ext.cli.main import main
from sb_espnet_ext.config.options import parse_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.onnx_network import onnxruntime  # with its telemetry disabled
from sb_espnet_ext.training.run_directory import RunDirectory

TESTS = Path(__file__).parent
ROOT = TESTS.parent
REFERENCE = TESTS / "reference"
STORED = TESTS / "stored/1"
CHIRP = (np.sin(np.arange(6000) ** 2 / 5000) * np.hanning(6000) / 4).astype(np.float32)
NOISE = np.random.default_rng(0).uniform(-0.3, 0.3, 80_000)
CLIP = CORPUS / "one/m1_nohash_0.ogg"
SPEECH_COMMANDS = ROOT.parent / "shared/corpora/speech_commands.zip"

# Three short epochs. The stored runs were begun with these commands.
KWS_SPEECHBRAIN = "kws/tenet6_narrow --number_of_epochs 3 --batch_size 48 --noprogressbar"
KWS_ESPNET = (
    "kws/tenet12_espnet --preset TENet6Narrow --max_epoch 3 --steps_per_epoch 3 --batch_size 8 "
    "--use_matplotlib false"
)


def pad_batch(items, fill=0.0):
    """A padded batch and its relative lengths."""
    batch = torch.nn.utils.rnn.pad_sequence(items, batch_first=True, padding_value=fill)
    return batch, torch.tensor([len(item) for item in items]) / batch.shape[1]


def randomize_norms(model):
    """Fresh norms are the identity and fresh biases zero, which would hide most mistakes."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith(("running_mean", "bias", "beta")):
                tensor.normal_(0, 0.2)
            elif name.endswith(("running_var", "gamma")) or (
                tensor.dim() == 1 and name.endswith("weight")
            ):
                tensor.uniform_(0.7, 1.3)
    return model


def export_to_onnx_runtime(model, *example):
    """The model as ONNX Runtime runs it, exported with free batch and time axes."""
    free = torch.export.Dim.DYNAMIC
    axes = ({0: free, 1: free}, {0: free}, {0: free})[: len(example)]
    program = torch.onnx.export(
        model, example, dynamic_shapes=axes, dynamo=True, optimize=False, verbose=False
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())

    def run(*inputs):
        feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def run_python(*arguments, cwd=None, check=True, **environment):
    """Run Python in a new process."""
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=os.environ | environment,
        timeout=600,
    )
    return check_exit_status(result) if check else result


def check_exit_status(result):
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result


def run_on_two_ranks(*arguments):
    return run_python(
        "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", *arguments
    )


def create_small_corpus(directory, words):
    """Part of the bundled corpus, each digit under the name that ``words`` gives it."""
    for digit, word in words.items():
        shutil.copytree(CORPUS / digit, directory / word)
    for name in ("validation_list.txt", "testing_list.txt"):
        lines = [line.split("/") for line in (CORPUS / name).read_text().splitlines()]
        kept = [f"{words[digit]}/{file}\n" for digit, file in lines if digit in words]
        (directory / name).write_text("".join(kept), encoding="utf-8")
    shutil.copytree(CORPUS / "_background_noise_", directory / "_background_noise_")
    return directory


def run_cli(*arguments):
    """Run the command in this process, and return its exit status."""
    return main([str(argument) for argument in arguments])


def read_code_blocks(page, language):
    """The examples of a page of the manual."""
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def read_yaml_blocks(page):
    return read_code_blocks(page, "yaml")


def create_fsdd_corpus(directory):
    """Three digits of the bundled corpus under FSDD's names, a voice for each take."""
    directory.mkdir(parents=True)
    for digit, word in {1: "one", 2: "two", 6: "six"}.items():
        for take, path in enumerate(sorted((CORPUS / word).glob("*_0.ogg"))):
            shutil.copy(path, directory / f"{digit}_voice_{take}.ogg")
    return directory


@contextmanager
def skip_slow_outputs(saves_plots=False):
    """Make training store no graph that needs ``torch.onnx``, and by default render no plot.

    Both take longer than a short run. The export tests trace each network family, and the tests
    that train a task to convergence save its plots.
    """
    import matplotlib.pyplot  # noqa: F401  # its import inspects savefig and fails on a mock

    error = InputError("tracing is disabled")
    with (
        mock.patch("sb_espnet_ext.export.graph.build_traced_graph", side_effect=error),
        nullcontext() if saves_plots else mock.patch("matplotlib.figure.Figure.savefig"),
    ):
        yield


def format_train_command(recipe, corpus, output_directory, *options):
    """``recipe`` is a path, or a string with a shipped recipe's name and its options."""
    arguments = recipe.split() if isinstance(recipe, str) else [recipe]
    directories = "--data_folder", corpus, "--output_folder", output_directory
    return "train", *arguments, *directories, *options


def train_recipe(recipe, corpus, output_directory, *options, saves_plots=False):
    """Train in this process under ``skip_slow_outputs``, and return the exit status."""
    with skip_slow_outputs(saves_plots):
        return run_cli(*format_train_command(recipe, corpus, output_directory, *options))


def create_recipe(name, corpus, *options):
    """A recipe with command-line options. Its output directory is beside ``corpus``."""
    _, source, *arguments = format_train_command(name, corpus, corpus.with_name("out"), *options)
    return Recipe(source, parse_options(list(map(str, arguments))))


def read_results(output_directory):
    return json.loads((output_directory / "results.json").read_text())


def read_model_weights(output_directory):
    """The state dicts of a run's model, by file name."""
    paths = (output_directory / "model").iterdir()
    names = ("model.pth", "model.ckpt", "embedding_model.ckpt", "classifier.ckpt")
    weights = {path.name: torch.load(path) for path in paths if path.name in names}
    assert weights
    return weights


def assert_equal_weights(first_directory, second_directory):
    weights = map(read_model_weights, (first_directory, second_directory))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def is_png(path):
    return path.read_bytes().startswith(b"\x89PNG")


def substitute_once(pattern, replacement, text):
    """Replace the one match of a multi-line regular expression."""
    text, count = re.subn(pattern, replacement, text, flags=re.MULTILINE)
    assert count == 1, pattern
    return text


def write_audio(path, samples=None, sample_rate=8000, **options):
    """By default a second of noise, whose last samples differ for each path, so none is a copy."""
    if samples is None:
        rng = np.random.default_rng(zlib.crc32(os.fsencode(path)))
        samples = np.append(NOISE[:7996], rng.uniform(-0.3, 0.3, 4))
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate, **options)
    return path


def write_text(path, text):
    """Write UTF-8, and keep the line endings of ``text``."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def create_librispeech_corpus(directory, speakers, text="HI YOU"):
    for speaker in speakers:
        for chapter in (1, 2):
            prefix = f"{speaker}-{chapter}"
            chapter_directory = directory / f"{speaker}/{chapter}"
            for index in range(2):
                write_audio(chapter_directory / f"{prefix}-000{index}.flac")
            transcripts = f"{prefix}-0000 {text}\n{prefix}-0001 OH\n"
            write_text(chapter_directory / f"{prefix}.trans.txt", transcripts)
    return directory


def read_last_checkpoint(output_directory):
    """The weights of a SpeechBrain recognizer after its last epoch, which may not be its best."""
    return torch.load(max(output_directory.glob("save/*/model.ckpt"), key=os.path.getmtime))


def prepare_task_data(task_module, name, corpus, *options):
    """Return what the ``data`` module of a task prepares for a shipped recipe."""
    recipe = create_recipe(name, corpus, *options)
    return task_module.prepare_data(recipe, RunDirectory(recipe, {}))


def assert_runs_without_torch(model_path):
    """Check in a new process that inference imports no toolkit and disables telemetry."""
    code = """
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
from sb_espnet_ext import load
load(sys.argv[1]).compute_results(sys.argv[2], None)
print(os.environ["ORT_DISABLE_TELEMETRY"], *sys.modules)
"""
    is_telemetry_disabled, *modules = run_python("-c", code, model_path, CLIP).stdout.split()
    assert is_telemetry_disabled == "1"
    assert {"onnxruntime", "torch", "speechbrain", "espnet2"} & set(modules) == {"onnxruntime"}
