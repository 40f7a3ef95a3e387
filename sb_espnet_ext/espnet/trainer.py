"""Train a task in ESPnet's own ``Trainer``."""

import argparse
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from espnet2.torch_utils.set_all_random_seed import set_all_random_seed
from espnet2.train.distributed_utils import (
    get_master_addr,
    get_master_port,
    get_node_rank,
    get_world_size,
)

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.options import Options, format_options
from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.config.recipe_editor import RecipeEditor
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet import fine_tuning
from sb_espnet_ext.espnet.allowlist import check_config
from sb_espnet_ext.espnet.averaging import SELECTED_FILE
from sb_espnet_ext.espnet.checkpoints import (
    BACKUP_FILE,
    CHECKPOINT_FILE,
    read_history,
    restore_checkpoint,
)
from sb_espnet_ext.espnet.config import compile_config
from sb_espnet_ext.espnet.loading import CONFIG_FILE, STATISTICS_FILE, WEIGHTS_FILE, load_model
from sb_espnet_ext.espnet.registry import register
from sb_espnet_ext.espnet.task import EspnetTask, TaskInputs
from sb_espnet_ext.filesystem import write_atomically, write_text_atomically
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.runtime.torch_network import TorchNetwork
from sb_espnet_ext.training.cache import prepare_once
from sb_espnet_ext.training.initial_model import Architecture
from sb_espnet_ext.training.ranks import Rendezvous
from sb_espnet_ext.training.recipe_keys import check_keys_are_read
from sb_espnet_ext.training.run_directory import RunDirectory
from sb_espnet_ext.training.trainer import EpochCallback, Trainer
from sb_espnet_ext.training.verification import create_probe_signal, reproduces_output
from sb_espnet_ext.training.workers import count_loader_workers, fork_loader_workers

TRAIN_CONFIG_FILE = "train.yaml"
INITIAL_WEIGHTS_FILE = "initial.pth"
RESERVED_OPTIONS = (
    "config",
    "output_dir",
    "token_list",
    "spk2utt",
    "spk_num",
    "collect_stats",
    "token_type",
    "bpemodel",
    "speaker_speeds",
    "margin_warmup",
)
# Options that set where and how verbosely a run executes, and not what it trains.
RESUME_IGNORED_PREFIXES = (
    "ngpu",
    "num_workers",
    "dist_",
    "local_rank",
    "multiprocessing_",
    "log_",
    "use_matplotlib",
)
# Inference needs none of the training machine's paths, and a shared model should not reveal them.
PATH_KEYS = re.compile(
    r"config|output_dir|init_param|initial_weights|spk2utt|dist_(init_method|master_addr)"
    r"|rir_scp|noise_scp|bpemodel|\w+_(shape_file|data_path_and_name_and_type)"
)


class EspnetTrainer(Trainer):
    """Runs the ESPnet task of a recipe.

    Arguments
    ---------
    spec : TaskSpec
        The recipe's task.
    recipe : Recipe
        The recipe, without overrides.
    options : mapping
        Overrides of the recipe's keys, and ESPnet's own options.
    """

    def __init__(self, spec: TaskSpec, recipe: Recipe, options: Options) -> None:
        self.spec = spec
        register()  # the import hook may be disabled
        self.task: EspnetTask[Any] = spec.import_member("espnet", spec.espnet_class)()
        espnet_keys = vars(self.task.TASK_CLASS.get_parser().parse_args([])).keys()
        own_keys = espnet_keys - set(RESERVED_OPTIONS) - recipe.read_defaults().keys()
        self.options = {key: values for key, values in options.items() if key in own_keys}
        recipe = recipe.apply_options({key: options[key] for key in options if key not in own_keys})
        settings = {
            key: values
            for key, values in self.options.items()
            if not key.startswith(RESUME_IGNORED_PREFIXES)
        }
        self.run = RunDirectory(recipe, settings)
        if not self.run.is_resumed:
            check_keys_are_read(recipe, ("snr_low", "snr_high"))
        config = yaml.safe_load(compile_config(self.run.recipe))
        if self.run.recipe.source is not recipe.source:  # it is the output directory's
            check_config(self.task.TASK_CLASS, config, self.run.recipe.path)
        self.statistics_path: Path | None = None

        launch = self._parse_arguments([], config)
        self._has_init_param = bool(launch.init_param)
        self.device = "cuda" if launch.ngpu else "cpu"
        self._world_size = get_world_size(launch.dist_world_size, launch.dist_launcher)
        self._rank = get_node_rank(launch.dist_rank, launch.dist_launcher) or 0
        self.is_main_process = self._rank == 0
        if self._world_size > 1 and not (launch.ngpu or self.task.SUPPORTS_DISTRIBUTED_CPU):
            raise InputError(
                f"ESPnet validates task={spec.name!r} in several processes only with CUDA"
            )
        self._launch_url = _get_launch_url(launch) if self._world_size > 1 else None

    def adopt_architecture(self, editor: RecipeEditor, architecture: Architecture) -> None:
        fine_tuning.adopt_architecture(editor, architecture)

    def has_pretrained_weights(self) -> bool:
        return self._has_init_param

    def count_optimizer_steps(self) -> int:
        history = read_history(self.run.checkpoint_directory)
        return int(history.get_value("train", "total_count") // self.arguments.accum_grad)

    def prepare_data(self, read_data: Callable[[], Any]) -> Any:
        data = None

        def prepare_inputs() -> Any:
            nonlocal data
            data = read_data()
            return self._write_inputs(data)

        if self._launch_url is None:
            fields, initial_weights = prepare_inputs()
        else:
            self._rendezvous = Rendezvous(self._launch_url, self._rank, self._world_size)
            fields, initial_weights = self._rendezvous.broadcast_json(prepare_inputs)
        self.arguments = self._build_training_arguments(TaskInputs(*fields))
        self.arguments.init_param, self.arguments.initial_weights = [], initial_weights
        return data

    def _write_inputs(self, data: Any) -> tuple[Any, str | None]:
        """Write all that ESPnet reads. Return ``TaskInputs``' fields, and any initial weights."""
        run = self.run
        run.store_recipe(run.recipe)
        write_text_atomically(run.path / TRAIN_CONFIG_FILE, compile_config(run.recipe))
        fields = prepare_once(
            run.cache_directory,
            run.get_cache_key(),
            lambda: self.task.write_inputs(data, run.recipe, run.cache_directory),
        )
        arguments = self._build_training_arguments(TaskInputs(*fields))
        restore_checkpoint(run.checkpoint_directory)
        resumes = arguments.resume and (run.checkpoint_directory / CHECKPOINT_FILE).exists()
        if resumes or not (self.read_initial_model or arguments.init_param):
            return fields, None
        return fields, str(self._write_initial_weights(arguments, self.get_labels(data)))

    def _write_initial_weights(self, arguments: argparse.Namespace, labels: list[str]) -> Path:
        """ESPnet builds its model itself, possibly in other processes, so they get a file."""
        set_all_random_seed(arguments.seed)
        model = self.task.TASK_CLASS.build_model(arguments)
        if self.read_initial_model:
            network = self.task.extract_network(model)
            fine_tuning.load_initial_weights(self.read_initial_model(), model, network, labels)
        fine_tuning.load_init_params(model, arguments)
        path = self.run.cache_directory / INITIAL_WEIGHTS_FILE
        with write_atomically(path) as temporary_path:
            torch.save(model.state_dict(), temporary_path)
        return path

    def _build_training_arguments(self, inputs: TaskInputs) -> argparse.Namespace:
        run = self.run
        arguments = self._build_arguments(inputs, run.checkpoint_directory)
        if arguments.normalize == "global_mvn" and "stats_file" not in arguments.normalize_conf:
            directory = run.cache_directory / "statistics"
            if self.is_main_process:
                self._collect_statistics(inputs, directory)
            self.statistics_path = directory / "train" / STATISTICS_FILE
            arguments.normalize_conf = arguments.normalize_conf | {
                "stats_file": str(self.statistics_path)
            }
        arguments.freeze_encoder = run.recipe.load_optional_value("freeze_encoder")
        if "avg_checkpoints" in run.recipe.overrides and "keep_nbest_models" not in self.options:
            arguments.keep_nbest_models = run.recipe.load_value("avg_checkpoints")
        if epoch_count := run.extended_epoch_count:
            if total_steps := arguments.scheduler_conf.get("total_steps"):
                total_steps = (total_steps - 1) * epoch_count // arguments.max_epoch + 1
                arguments.scheduler_conf = arguments.scheduler_conf | {"total_steps": total_steps}
            arguments.max_epoch = epoch_count
        return arguments

    def fit(self, data: Any, on_epoch_start: EpochCallback) -> None:
        arguments = self.arguments
        self.task.TASK_CLASS.trainer.on_epoch_start = lambda finished_epochs: on_epoch_start(
            finished_epochs, arguments.max_epoch, arguments.num_iters_per_epoch
        )
        allows_tf32 = torch.backends.cuda.matmul.allow_tf32
        if arguments.use_amp:  # ESPnet refuses use_tf32 beside it
            torch.backends.cuda.matmul.allow_tf32, arguments.use_tf32 = True, False
        try:
            with fork_loader_workers():
                self.task.TASK_CLASS.main(arguments)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        if self.is_main_process:
            (self.run.checkpoint_directory / BACKUP_FILE).unlink(missing_ok=True)

    def get_labels(self, data: Any) -> list[str]:
        return self.task.get_labels(data)

    def write_model(self, directory: Path) -> None:
        checkpoints = self.run.checkpoint_directory
        shutil.copyfile(checkpoints / SELECTED_FILE, directory / WEIGHTS_FILE)
        config = yaml.safe_load((checkpoints / CONFIG_FILE).read_text(encoding="utf-8"))
        config = {key: value for key, value in config.items() if not PATH_KEYS.fullmatch(key)}
        for key in ("noise_info", "noise_scp", "rir_scp"):
            config.get("preprocessor_conf", {}).pop(key, None)
        if self.statistics_path:
            shutil.copyfile(self.statistics_path, directory / STATISTICS_FILE)
            config["normalize_conf"]["stats_file"] = str(self.run.model_directory / STATISTICS_FILE)
        self.task.adjust_stored_config(config)
        (directory / CONFIG_FILE).write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")

    @torch.no_grad()
    def verify_model(self, directory: Path, info: ModelInfo, modules: ModelModules) -> None:
        model = load_model(self.task.TASK_CLASS, directory, trust_remote_code=True)
        signal = create_probe_signal(info.sample_rate)
        output = self.task.run_model(model, signal, torch.tensor([signal.shape[1]]))
        if not reproduces_output(self.spec, TorchNetwork(info, modules), signal, output):
            raise InputError(
                f"load would give another output than the ESPnet model of {self.run.recipe.path}, "
                f"so no model is written; ESPnet's inference opens {self.run.checkpoint_directory}"
            )

    def _parse_arguments(
        self, arguments: Sequence[str], defaults: Mapping[str, Any] = {}
    ) -> argparse.Namespace:
        parser = self.task.TASK_CLASS.get_parser()
        parser.set_defaults(**{"ngpu": int(torch.cuda.is_available()), "resume": True, **defaults})
        parsed: argparse.Namespace = parser.parse_args([*arguments, *format_options(self.options)])
        if parsed.ngpu == 0:
            parsed.use_amp = parsed.use_tf32 = False  # both are for CUDA
            if parsed.dist_backend == "nccl":
                parsed.dist_backend = "gloo"
        return parsed

    def _build_arguments(self, inputs: TaskInputs, output_directory: Path) -> argparse.Namespace:
        paths = ["--config", self.run.path / TRAIN_CONFIG_FILE, "--output_dir", output_directory]
        defaults = {"num_workers": count_loader_workers(self.device)}
        parsed = self._parse_arguments([*map(str, paths), *inputs.arguments], defaults)
        # Set directly, because the parser would split a path at its commas.
        for split, (files, shape_file) in (("train", inputs.train), ("valid", inputs.valid)):
            setattr(parsed, f"{split}_data_path_and_name_and_type", list(map(tuple, files)))
            setattr(parsed, f"{split}_shape_file", [shape_file])
        if inputs.preprocessor_defaults:
            parsed.preprocessor_conf = {**inputs.preprocessor_defaults, **parsed.preprocessor_conf}
        self.task.adjust_arguments(parsed)
        return parsed

    def _collect_statistics(self, inputs: TaskInputs, directory: Path) -> None:
        """Run ESPnet's pass over the features. The shape files were written with the data."""
        arguments = self._build_arguments(inputs, directory)
        vars(arguments).update(collect_stats=True, ngpu=0, normalize=None, normalize_conf={})
        vars(arguments).update(dist_world_size=1, dist_rank=None, dist_launcher=None)
        cache_key = self.run.get_cache_key()
        prepare_once(directory, cache_key, lambda: self.task.TASK_CLASS.main(arguments))


def _get_launch_url(arguments: argparse.Namespace) -> str:
    """Return where ESPnet's ranks meet."""
    if arguments.dist_init_method != "env://":
        return str(arguments.dist_init_method)
    address = get_master_addr(arguments.dist_master_addr, arguments.dist_launcher)
    port = get_master_port(arguments.dist_master_port)
    if address is None or port is None:
        raise InputError("several processes need --dist_master_addr and --dist_master_port")
    return f"tcp://{address}:{port}"
