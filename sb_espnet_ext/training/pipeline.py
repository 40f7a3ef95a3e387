"""Recipe, validated data, the toolkit's loop, model directory, test: once for all tasks."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import distributed

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.graph import store_graph
from sb_espnet_ext.filesystem import write_atomically
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.training.console import Console
from sb_espnet_ext.training.fine_tuning import prepare_fine_tuning
from sb_espnet_ext.training.initial_model import ModelLoader
from sb_espnet_ext.training.outputs import report_full_disk
from sb_espnet_ext.training.run_directory import LOG_FILE
from sb_espnet_ext.training.trainer import Trainer

type ModuleReader = Callable[[TaskSpec, Path, ModelInfo], ModelModules]
type ModelOpener = Callable[[TaskSpec, Path, ModelInfo, str], Any]


class TrainingResult(NamedTuple):
    summary: str  # of the test
    model_directory: Path


def run_training(
    spec: TaskSpec,
    trainer: Trainer,
    console: Console,
    read_modules: ModuleReader,
    open_model: ModelOpener,
    load_modules: ModelLoader,
) -> TrainingResult | None:
    """Train or resume, write the model, and test it. Only the main process returns a result."""
    run = trainer.run
    read_data = spec.import_member("data", "prepare_data")
    count = run.recipe.load_optional_value("avg_checkpoints")
    if not isinstance(count, int) or count < 1:
        raise InputError(f"avg_checkpoints takes a positive integer, found {count!r}")
    prepare_fine_tuning(trainer, load_modules)
    with report_full_disk(run.path):
        data = trainer.prepare_data(lambda: read_data(run.recipe, run))
        if trainer.is_main_process:
            console.open_log_file(run.path / LOG_FILE)
        trainer.fit(data, console.show_epoch)
        _destroy_process_group()
        if not trainer.is_main_process:
            return None
        with run.outputs.track_writes():
            return _store_and_test(spec, trainer, data, console, read_modules, open_model)


def _store_and_test(
    spec: TaskSpec,
    trainer: Trainer,
    data: Any,
    console: Console,
    read_modules: ModuleReader,
    open_model: ModelOpener,
) -> TrainingResult:
    run = trainer.run
    trainer.write_reports()
    console.show_stage("Exporting")
    # A stream's steps are too small for a GPU.
    device = "cpu" if spec.is_streaming else trainer.device
    evaluator = spec.import_member("metrics", spec.evaluator_class)(run.recipe, data)
    sample_rate = run.recipe.load_value("sample_rate")
    info = ModelInfo(spec.name, run.recipe.toolkit, sample_rate, trainer.get_labels(data))
    with write_atomically(run.model_directory) as directory:
        directory.mkdir()
        trainer.write_model(directory)
        trainer.write_info(directory, info)
        if spec.graph_output:
            trainer.verify_model(directory, info, read_modules(spec, directory, info))
        model = open_model(spec, directory, info, device)
        evaluator.check_model(model, trainer.count_optimizer_steps())
        if spec.has_threshold:
            info = replace(info, threshold=evaluator.select_threshold(model))
        edited_info = run.outputs.apply_user_edits(info)
        trainer.write_info(directory, edited_info)
        run.outputs.add_model_files(directory, info)
    if spec.graph_output:
        modules = read_modules(spec, run.model_directory, info)
        store_graph(spec, edited_info, modules, run.model_directory)

    console.show_stage("Testing")
    model = open_model(spec, run.model_directory, info, device)
    return TrainingResult(evaluator.run_test(model), run.model_directory)


def _destroy_process_group() -> None:
    """No rank waits for the test, and a rank that exits with its group open can abort all."""
    if distributed.is_initialized():
        distributed.barrier()
        distributed.destroy_process_group()
