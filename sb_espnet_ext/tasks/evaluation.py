"""Score a loaded model on a corpus: the test of the run that trained on it, or other data."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import Any, cast

from sb_espnet_ext.config.model_info import MODEL_SUBDIRECTORY
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.stored_graph import GRAPH_FILE
from sb_espnet_ext.tasks.evaluation_corpus import (
    EvaluationCorpus,
    is_same_path,
)
from sb_espnet_ext.tasks.evaluation_request import EvaluationRequest
from sb_espnet_ext.training.cache import read_json_record
from sb_espnet_ext.training.evaluation import Evaluation
from sb_espnet_ext.training.finished_run import read_plain_recipe
from sb_espnet_ext.training.run_directory import (
    CACHE_SUBDIRECTORY,
    DATA_KEY,
    SETTINGS_FILE,
    RunDirectory,
)
from sb_espnet_ext.training.stored_recipe import RECIPE_FILE

COMMON_OPTIONS = ("skip_invalid_audio",)
# The training and validation data that a run synthesizes do not affect its test data.
SYNTHESIS_OVERRIDES = {
    "train_strings": 100,
    "valid_strings": 1,
    "train_mixtures": 1,
    "valid_mixtures": 1,
}

logger = logging.getLogger(__name__)


def find_run_directory(model_path: Path) -> Path | None:
    """Return the output directory that contains a model directory or its ``graph.onnx``."""
    path = model_path.resolve()
    directory = path.parent if path.name == GRAPH_FILE else path
    is_run = directory.name == MODEL_SUBDIRECTORY and _read_data_digest(directory.parent)
    return directory.parent if is_run else None


def _read_data_digest(run_directory: Path) -> str | None:
    return read_json_record(run_directory / SETTINGS_FILE).get(DATA_KEY)


def evaluate_model(
    spec: TaskSpec,
    model: Any,
    request: EvaluationRequest,
    run_directory: Path | None,
    is_external_model: bool,
) -> Evaluation:
    """Score ``model``, which the run in ``run_directory`` trained, if that is known."""
    supported = *spec.import_member("evaluation", "OPTIONS"), *COMMON_OPTIONS
    if unsupported := [key for key in request.options if key not in supported]:
        raise InputError(
            f"--{unsupported[0]} does not apply to a model with task={spec.name!r}; expected "
            f"{', '.join(f'--{key}' for key in supported)}"
        )
    defaults = Recipe(spec.import_member("evaluation", "DEFAULT_RECIPE"))
    recipes = [defaults.apply_overrides(data_folder=".", output_folder=".")]
    run_recipe = None
    if run_directory:
        recipe = read_plain_recipe(run_directory).apply_overrides(output_folder=str(run_directory))
        if recipe.task != spec.name:
            raise InputError(f"{run_directory} has task={recipe.task!r}; expected {spec.name!r}")
        if evaluation := _repeat_run_test(spec, model, request, recipe):
            return evaluation
        recipes.insert(0, recipe)
        run_recipe = recipe if recipe.get_path("data_folder").exists() else None
    corpus = EvaluationCorpus(request, recipes, run_recipe, is_external_model)
    return cast(Evaluation, spec.import_member("evaluation", "evaluate_corpus")(model, corpus))


def _repeat_run_test(
    spec: TaskSpec, model: Any, request: EvaluationRequest, recipe: Recipe
) -> Evaluation | None:
    """Read the corpus as the run did, and score its test. Return ``None`` for other data."""
    corpus, run_directory = recipe.get_path("data_folder"), recipe.get_path("output_folder")
    test_directory = (
        recipe.get_optional_path("test_folder") if "test_folder" in recipe.keys else None
    )
    is_run_corpus = is_same_path(request.data, corpus)
    overrides = {**SYNTHESIS_OVERRIDES, "download": False, **request.options}
    if request.test_sets or request.all_data:
        return None
    if not is_same_path(request.data, test_directory):
        if corpus.exists() and not is_run_corpus:
            return None
        overrides["data_folder"] = str(request.data.absolute())  # it may have been moved
        if "trials_file" in request.options:
            overrides["test_folder"] = test_directory = None
    elif not corpus.exists():
        return None

    with tempfile.TemporaryDirectory() as directory:
        overrides["output_folder"] = directory
        recipe = recipe.apply_overrides(
            **{key: value for key, value in overrides.items() if key in recipe.keys}
        )
        try:
            data = _prepare_run_data(spec, recipe, run_directory)
        except InputError:
            if is_run_corpus and not request.options:
                raise
            return None
        if _read_data_digest(Path(directory)) != _read_data_digest(run_directory):
            if is_run_corpus and not request.options:
                raise InputError(
                    f"{request.data} has changed since {run_directory} trained on it, so its test "
                    "split may contain training data now: select data with --test_sets or "
                    "--all_data, or pass a directory with only test data"
                )
            return None
        if test_directory and not is_same_path(request.data, test_directory):
            logger.warning("Scoring the run's test data, %s", test_directory)
        _restore_labels(model, data, run_directory)
        evaluator = spec.import_member("metrics", spec.evaluator_class)(recipe, data)
        return cast(Evaluation, evaluator.evaluate_model(model))


def _prepare_run_data(spec: TaskSpec, recipe: Recipe, run_directory: Path) -> Any:
    """Prepare the data in the recipe's temporary output directory, with the run's records."""
    run = RunDirectory(recipe, {})
    run.is_resumed = True
    run.cache_directory.mkdir()
    records = (run_directory / CACHE_SUBDIRECTORY).glob("*.json")
    for path in (run_directory / SETTINGS_FILE, run_directory / RECIPE_FILE, *records):
        shutil.copyfile(path, run.path / path.relative_to(run_directory))
    return spec.import_member("data", "prepare_data")(recipe, run)


def _restore_labels(model: Any, data: Any, run_directory: Path) -> None:
    """Users may edit the text of the labels, and the corpus has the original text."""
    labels = getattr(data, "labels", None)
    if labels is None or labels == model.labels:
        return
    if len(labels) != len(model.labels) or any(
        new in labels and new != old for old, new in zip(labels, model.labels, strict=True)
    ):
        raise InputError(f"{run_directory} has the labels {labels}, and the model {model.labels}")
    model.labels = labels
