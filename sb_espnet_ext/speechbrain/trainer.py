"""Train a task in ``Brain.fit``."""

import copy
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import speechbrain as sb
import torch
from speechbrain.dataio.batch import PaddedBatch
from speechbrain.utils.distributed import (
    MainProcessContext,
    ddp_init_group,
    if_main_process,
    infer_device,
)
from speechbrain.utils.run_opts import RunOptions

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.options import Options, format_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_editor import RecipeEditor
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.nnet.precision import uses_bf16
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.runtime.torch_network import TorchNetwork
from sb_espnet_ext.speechbrain import fine_tuning
from sb_espnet_ext.speechbrain.brain import RecipeBrain
from sb_espnet_ext.speechbrain.checkpoints import has_complete_checkpoint
from sb_espnet_ext.speechbrain.loading import read_modules
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY
from sb_espnet_ext.speechbrain.pretrained import append_threshold, write_pretrained
from sb_espnet_ext.speechbrain.recipe_modules import check_modules
from sb_espnet_ext.training.initial_model import Architecture
from sb_espnet_ext.training.outputs import CURVES_FILE
from sb_espnet_ext.training.plots import plot_training_curves
from sb_espnet_ext.training.ranks import broadcast_result
from sb_espnet_ext.training.recipe_keys import check_keys_are_read
from sb_espnet_ext.training.run_directory import RunDirectory
from sb_espnet_ext.training.trainer import EpochCallback, Trainer
from sb_espnet_ext.training.user_code import find_mentioned_names
from sb_espnet_ext.training.verification import reproduces_output
from sb_espnet_ext.training.workers import fork_loader_workers

# The run options that change what is trained.
TRAINING_OPTIONS = (
    "debug",
    "grad_accumulation_factor",
    "max_grad_norm",
    "optimizer_step_limit",
    "precision",
    "remove_vector_weight_decay",
)
# Brains read these keys, although the shipped recipes refer to them or lack them.
BRAIN_KEYS = (
    "number_of_epochs",
    "epoch_counter",
    "noise_bank",
    "pretrainer",
    "sorting",
    NORMALIZER_KEY,
)


class SpeechBrainTrainer(Trainer):
    """Runs a task's Brain.

    Arguments
    ---------
    spec : TaskSpec
        The recipe's task.
    recipe : Recipe
        The recipe, without overrides.
    options : mapping
        Overrides of the recipe's keys, and SpeechBrain's run options such as ``--device``.
    brain_classes : sequence of type
        The user's Brains. The one that derives from the task's Brain replaces it.
    """

    brain: RecipeBrain[Any]

    def __init__(
        self, spec: TaskSpec, recipe: Recipe, options: Options, brain_classes: Sequence[type] = ()
    ) -> None:
        self.spec, self.brain_class = spec, _select_brain_class(spec, brain_classes)
        run_keys = RunOptions().keys()
        self.options = {key: values for key, values in options.items() if key in run_keys}
        recipe = recipe.apply_options({key: options[key] for key in options if key not in run_keys})
        self.run_options = _parse_run_options(self.options)
        self.device = str(self.run_options.device or infer_device())
        ddp_init_group(self.run_options)
        self.is_main_process = bool(if_main_process())
        self.world_size = 1
        settings = {key: self.options[key] for key in TRAINING_OPTIONS if key in self.options}
        if torch.distributed.is_initialized():
            self.world_size = torch.distributed.get_world_size()
        if self.world_size > 1:  # it decides the number of steps of the schedules
            settings["nproc"] = [str(self.world_size)]
        self.run = RunDirectory(recipe, settings)
        self.user_names = find_mentioned_names(self.brain_class)
        if not self.run.is_resumed:
            check_keys_are_read(
                recipe, {*run_keys, *BRAIN_KEYS, *spec.list_module_keys(), *self.user_names}
            )

    def adopt_architecture(self, editor: RecipeEditor, architecture: Architecture) -> None:
        if self.has_pretrained_weights():
            raise InputError("the recipe's pretrainer would replace the weights of --init_from")
        fine_tuning.adopt_architecture(self.spec, editor, architecture)

    def has_pretrained_weights(self) -> bool:
        return "pretrainer" in self.run.recipe.keys

    def count_optimizer_steps(self) -> int:
        return self._step_count

    def prepare_data(self, read_data: Callable[[], Any]) -> Any:
        with MainProcessContext():  # SpeechBrain's functions then do not wait for other ranks
            return broadcast_result(read_data)

    def _apply_data_overrides(self, data: Any) -> Recipe:
        recipe = self.run.recipe
        overrides = self.brain_class.get_data_overrides(data, recipe, self._count_steps)
        for key, value in recipe.overrides.items():
            if (expected := overrides.get(key, value)) != value and not self.run.is_resumed:
                raise InputError(f"--{key} is {value}, and the data needs {expected}: omit it")
        return recipe.apply_overrides(**overrides)

    def _create_brain(self, data: Any) -> RecipeBrain[Any]:
        hparams = self._load_hparams()
        if not self.run.is_resumed:
            check_modules(self.spec, hparams, self.user_names)
        if self.recipe.load_optional_value("freeze_encoder"):
            fine_tuning.freeze_encoder(self.spec, hparams)
        brain = self.brain_class(hparams, self.run_options, data)
        has_checkpoint = has_complete_checkpoint(brain.checkpointer.checkpoints_dir)
        if self.read_initial_model and not has_checkpoint:
            source = self.read_initial_model()
            brain.modules.cpu()
            fine_tuning.load_initial_weights(self.spec, source, hparams, brain.get_labels())
            for module in brain.modules.values():  # InputNormalization has its own method
                module.to(brain.device)
        return brain

    def fit(self, data: Any, on_epoch_start: EpochCallback) -> None:
        self.recipe = self._apply_data_overrides(data)
        if self.is_main_process:
            self.run.store_recipe(self.recipe)
        self.brain = brain = self._create_brain(data)

        def start_epoch(finished_epochs: int, epoch_count: int, step_count: int | None) -> None:
            if finished_epochs == 1 and self.user_names:
                self._verify_current_model()
            on_epoch_start(finished_epochs, epoch_count, step_count)

        brain.on_epoch_start = start_epoch
        train_set, valid_set = brain.create_dataset("train"), brain.create_dataset("valid")
        valid_options = brain.get_loader_options(valid_set, "valid")
        self.sample_batch = valid_options.get("collate_fn", PaddedBatch)([valid_set[0]])
        with fork_loader_workers():
            brain.fit(
                brain.hparams.epoch_counter,
                train_set,
                valid_set,
                train_loader_kwargs=brain.get_loader_options(train_set, "train"),
                valid_loader_kwargs=valid_options,
            )
            self._step_count = int(brain.optimizer_step)
            brain.load_best_checkpoint()
        brain.on_stage_start(sb.Stage.VALID, len(brain.history))
        self._compute_sample_outputs()  # on all ranks, while their group exists

    def write_reports(self) -> None:
        plot_training_curves(self.run.path / CURVES_FILE, self.brain.history)

    def get_labels(self, data: Any) -> list[str]:
        return self.brain.get_labels()

    def write_model(self, directory: Path) -> None:
        brain = self.brain
        names = [*self.spec.speechbrain_modules, *{NORMALIZER_KEY} & brain.modules.keys()]
        modules = {name: getattr(brain.hparams, name) for name in names}
        encoders = brain.create_label_encoders()
        write_pretrained(directory, self.recipe, brain.INFERENCE_YAML, modules, encoders)

    def verify_model(self, directory: Path, info: ModelInfo, modules: ModelModules) -> None:
        network = TorchNetwork(info, modules, torch.device(self.device))
        if not reproduces_output(
            self.spec, network, self.sample_batch.wav.data, self.sample_outputs
        ):
            names = ", ".join(("compute_features", *self.spec.speechbrain_modules))
            raise InputError(
                f"in validation {self.brain_class.__name__}.compute_forward gives another output "
                f"than the stored model, which runs only {names} and any {NORMALIZER_KEY}: "
                "move what inference needs into one of those modules"
            )

    @torch.no_grad()
    def _compute_sample_outputs(self) -> None:
        self.brain.modules.eval()
        self.sample_outputs = self.brain.compute_forward(
            copy.deepcopy(self.sample_batch), sb.Stage.VALID
        )

    def _verify_current_model(self) -> None:
        """Refuse a Brain whose model cannot be stored, before the time for training is spent."""
        self._compute_sample_outputs()
        info = ModelInfo(self.spec.name, "speechbrain", self.brain.hparams.sample_rate)
        with tempfile.TemporaryDirectory() as directory:
            self.write_model(Path(directory))
            self.verify_model(Path(directory), info, read_modules(self.spec, Path(directory), True))

    def write_info(self, directory: Path, info: ModelInfo) -> None:
        super().write_info(directory, info)
        if info.threshold is not None:
            append_threshold(directory, info.threshold)

    def _count_steps(self, batch_count: int) -> int:
        factor = self.run_options.grad_accumulation_factor
        if "grad_accumulation_factor" in self.run.recipe.keys - self.options.keys():
            factor = self.run.recipe.load_value("grad_accumulation_factor")
        return int(math.ceil(batch_count / self.world_size) // factor)

    def _load_hparams(self) -> dict[str, Any]:
        hparams = self.recipe.load_values()
        if epoch_count := self.run.extended_epoch_count:
            hparams["number_of_epochs"] = hparams["epoch_counter"].limit = epoch_count
        if self.run_options.ckpt_interval_steps:  # SpeechBrain refuses both intervals
            hparams.pop("ckpt_interval_minutes", None)
        try:
            if uses_bf16(hparams.get("bf16", False), torch.device(self.device)):
                hparams.setdefault("precision", "bf16")  # --precision still overrides it
        except ValueError as error:
            raise InputError(str(error)) from None
        return hparams


def _parse_run_options(options: Options) -> RunOptions:
    run_options: RunOptions = sb.parse_arguments(["-", *format_options(options)])[1]
    if (limit := run_options.optimizer_step_limit) is None:
        return run_options
    if not (limit.isdecimal() and int(limit) > 0):  # SpeechBrain's parser leaves it as text
        raise InputError(f"--optimizer_step_limit takes a positive integer, found {limit!r}")
    return replace(run_options, optimizer_step_limit=int(limit))


def _select_brain_class(spec: TaskSpec, brain_classes: Sequence[type]) -> type[RecipeBrain[Any]]:
    base_class: type[RecipeBrain[Any]] = spec.import_member("brain", spec.brain_class)
    for brain_class in brain_classes or [base_class]:
        if issubclass(brain_class, base_class):
            return brain_class
    raise InputError(
        f"a recipe with task={spec.name!r} needs a subclass of {base_class.__name__}, found "
        f"{[brain_class.__name__ for brain_class in brain_classes]}"
    )
