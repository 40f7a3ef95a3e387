"""``load``, ``train``, ``evaluate`` and ``export`` look up the ``TaskSpec`` and pass it down.

The functions import on demand, so that running an export needs neither torch nor a toolkit.
"""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sb_espnet_ext.config.model_info import INFO_FILE
from sb_espnet_ext.errors import InputError, require_packages
from sb_espnet_ext.filesystem import check_absent, write_bytes_atomically
from sb_espnet_ext.runtime.onnx_network import OnnxNetwork, get_thread_count
from sb_espnet_ext.tasks import loading
from sb_espnet_ext.tasks.registry import TASK_SPECS, Model, get_task_spec

if TYPE_CHECKING:
    from sb_espnet_ext.training.evaluation import Evaluation
    from sb_espnet_ext.training.pipeline import TrainingResult
    from sb_espnet_ext.training.trainer import Trainer

logger = logging.getLogger(__name__)


def load(
    model: str | Path,
    *,
    device: str = "cpu",
    precision: str = "fp32",
    trust_remote_code: bool = False,
) -> Model:
    """Open a trained model.

    Arguments
    ---------
    model : str or Path
        A model directory of either toolkit, the output directory that contains it, an export, a
        directory that SpeechBrain or ESPnet wrote, a Hugging Face repository name, or the name of
        a bundled model: ``"commands"``.
    device : str
        Where a directory's network runs, such as ``cuda``. An export runs on the CPU.
    precision : str
        ``fp32``; ``bf16`` on a GPU; ``bf16`` or ``int8`` for TDNN-F and SE-ResNet on a CPU.
    trust_remote_code : bool
        Whether a directory may construct classes beyond the allowlist, such as your own network.
        Its files can then run any code.

    Returns
    -------
    Classifier, Spotter, Recognizer, Verifier or Separator
        The inference class of the model's task.
    """
    path = loading.locate_model(model)
    if not path.is_file():
        spec, info = loading.read_model_info(path)
        return loading.open_model(spec, path, info, device, precision, trust_remote_code)
    if precision != "fp32":
        raise InputError(
            f"{model} is an export, which runs in the precision that it was exported in; found "
            f"precision={precision!r}"
        )
    spec, network = loading.read_export(path)
    if device != "cpu":
        logger.warning("%s is an export, which runs on the CPU and not on device=%r", model, device)
    return spec.import_member("inference", spec.model_class)(network)


def train(
    recipe: str | Path,
    arguments: Sequence[str] = (),
    *,
    brain_classes: Sequence[type] = (),
    quiet: bool = False,
) -> "TrainingResult | None":
    """Train a recipe or resume it, write the model, and test it.

    Arguments
    ---------
    recipe : str or Path
        A shipped recipe's name, or the path of a YAML file.
    arguments : sequence of str
        ``--key value`` overrides of the recipe's keys, and the toolkit's own options.
    brain_classes : sequence of type
        Subclasses of the tasks' Brains. A SpeechBrain recipe trains with the one for its task.
    quiet : bool
        Whether to show one progress bar instead of the toolkit's output. ``log.txt`` has the log.

    Returns
    -------
    TrainingResult or None
        The test's ``summary`` and the ``model_directory``; ``None`` on all ranks but the first.
    """
    require_packages("torch", "speechbrain", "hyperpyyaml")
    from sb_espnet_ext.config.options import parse_options
    from sb_espnet_ext.config.recipe import Recipe
    from sb_espnet_ext.training.console import open_console
    from sb_espnet_ext.training.pipeline import run_training

    defaults, options = Recipe(recipe), parse_options(arguments)
    spec = get_task_spec(defaults.task, defaults.toolkit, recipe)
    trainer: Trainer
    with open_console(quiet) as console:
        if defaults.toolkit == "espnet":
            # An ESPnet that was installed on its own lacks the others.
            require_packages("espnet2", "fast_bss_eval", "pyannote", "torcheval", extra="espnet")
            from sb_espnet_ext.espnet.trainer import EspnetTrainer

            if brain_classes:
                logger.warning("%s has toolkit: espnet, which does not use a Brain", recipe)
            trainer = EspnetTrainer(spec, defaults, options)
        else:
            from sb_espnet_ext.speechbrain.trainer import SpeechBrainTrainer

            trainer = SpeechBrainTrainer(spec, defaults, options, brain_classes)
        # The model directory is written from the user's own recipe.
        read_modules = partial(loading.read_modules, trust_remote_code=True)
        open_model = partial(loading.open_model, trust_remote_code=True)
        with trainer.run.lock_output_directory() if trainer.is_main_process else nullcontext():
            return run_training(
                spec, trainer, console, read_modules, open_model, loading.load_modules
            )


def evaluate(
    model: str | Path,
    data: str | Path,
    *,
    test_sets: Sequence[str] = (),
    all_data: bool = False,
    run_folder: str | Path | None = None,
    threshold: float | None = None,
    output_folder: str | Path | None = None,
    device: str = "cpu",
    precision: str = "fp32",
    trust_remote_code: bool = False,
    **options: Any,
) -> "Evaluation":
    """Score a model on a corpus, as ``train`` scores its test data.

    Arguments
    ---------
    model : str or Path
        What ``load`` takes.
    data : str or Path
        A corpus in any layout that ``train`` reads. By default, what the model may have trained
        on is not scored.
    test_sets : sequence of str
        The names of the sets to score.
    all_data : bool
        Whether to score all of the corpus.
    run_folder : str or Path, optional
        The output directory of the run that trained ``model``, if that is not inside it.
    threshold : float, optional
        Replaces that of a spotter or a speaker model.
    output_folder : str or Path, optional
        Receives ``results.json`` and the plots. No file is overwritten.
    device, precision, trust_remote_code
        As in ``load``.
    **options
        The recipe keys that shape the task's test, such as ``trials_file``, ``speech_folders`` and
        ``noise_folder``. docs/evaluation.md lists them.

    Returns
    -------
    Evaluation
        The ``summary``, and ``results`` with the fields of ``results.json``.
    """
    require_packages("torch", "hyperpyyaml", "jiwer", "matplotlib", "sklearn")
    from sb_espnet_ext.tasks import evaluation
    from sb_espnet_ext.tasks.evaluation_request import EvaluationRequest

    request = EvaluationRequest.from_arguments(data, test_sets, all_data, options)
    path = loading.locate_model(model)
    output = Path(output_folder).expanduser() if output_folder else None
    if output:
        request.check_output_directory(output, path)
    loaded = load(path, device=device, precision=precision, trust_remote_code=trust_remote_code)
    spec = get_task_spec(loaded.info.task, loaded.info.toolkit, model)
    if threshold is not None:
        if not spec.has_threshold:
            raise InputError(f"{model} has task={spec.name!r}, which has no threshold")
        loaded.threshold = threshold  # type: ignore[union-attr]
    run = Path(run_folder).expanduser() if run_folder else evaluation.find_run_directory(path)
    is_stock = path.is_dir() and not (path / INFO_FILE).exists()
    is_external = is_stock or path.parent == loading.BUNDLED_DIRECTORY
    result = evaluation.evaluate_model(spec, loaded, request, run, is_external)
    if output:
        request.check_output_directory(output, path)
        result.write_files(output)
    return result


def export(
    model: str | Path,
    output: str | Path,
    int8_audio: Sequence[Path] = (),
    *,
    trust_remote_code: bool = False,
) -> str:
    """Write a model as one ONNX file, after verifying the graph against the modules.

    Arguments
    ---------
    model : str or Path
        What ``load`` takes.
    output : str or Path
        The file to write. It must not exist.
    int8_audio : sequence of Path
        Audio files. With them the export is in int8: half of them calibrate it, and the others
        measure what changes.
    trust_remote_code : bool
        As in ``load``.

    Returns
    -------
    str
        A report for the user.
    """
    source, output = loading.locate_model(model), Path(output)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output}: the extension selects the format; expected .onnx")
    check_absent(output)
    if not output.parent.is_dir():
        raise InputError(f"{output.parent}: no such directory")
    report = []
    if source.is_file():
        spec, graph = loading.read_export(source)[0], source.read_bytes()
    else:
        spec, info = loading.read_model_info(source)
        if spec.graph_output is None:
            supported = ", ".join(other.name for other in TASK_SPECS if other.graph_output)
            raise InputError(
                f"cannot export {model}: task={spec.name!r} is unsupported; expected {supported}"
            )
        modules = loading.read_modules(spec, source, info, trust_remote_code)
        from sb_espnet_ext.export.graph import build_graph, verify_graph

        try:
            graph = build_graph(spec, info, modules)
            deviation = verify_graph(OnnxNetwork(graph, source, get_thread_count(spec)), modules)
        except InputError as error:
            raise InputError(f"cannot export {model}: {error}") from None
        report.append(
            f"Its fp32 output differs from the model's by {deviation:.1e} of the largest value."
        )
    if int8_audio:
        require_packages("torch", "onnx")
        from sb_espnet_ext.export.int8 import compare_graphs, quantize_graph

        fp32_graph, graph = graph, quantize_graph(graph, int8_audio)
        report += compare_graphs(spec, fp32_graph, graph, int8_audio)
    write_bytes_atomically(output, graph)
    return "\n".join([f"Wrote {output}, {len(graph) / 1000:,.0f} kB.", *report])
