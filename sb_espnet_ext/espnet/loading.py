"""Read an ESPnet model: a model directory of this package, or an experiment directory."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sb_espnet_ext.config.model_info import INFO_FILE, ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.allowlist import check_config
from sb_espnet_ext.espnet.experiment import CONFIG_FILE, EspnetExperiment, read_config
from sb_espnet_ext.espnet.registry import register_in
from sb_espnet_ext.espnet.stock_front_end import convert_front_end, convert_normalizer
from sb_espnet_ext.espnet.task import EspnetTask
from sb_espnet_ext.lobes import LogMel
from sb_espnet_ext.runtime.modules import FALLBACK_MIN_SECONDS, ModelModules
from sb_espnet_ext.runtime.weights import load_weights, read_tensors

WEIGHTS_FILE = "model.pth"
STATISTICS_FILE = "feats_stats.npz"


def load_model(task_class: Any, directory: Path, trust_remote_code: bool) -> Any:
    """Build the model of an ``EspnetTask.TASK_CLASS`` from a directory, in eval mode."""
    register_in(sys.modules[task_class.__base__.__module__])  # the import hook may be disabled
    if (directory / INFO_FILE).is_file():
        config_path, weights_path = directory / CONFIG_FILE, directory / WEIGHTS_FILE
        config = read_config(config_path)
    else:
        experiment = EspnetExperiment(directory)
        config_path, weights_path = experiment.config_path, experiment.find_weights()
        config = experiment.config
        if experiment.task in ("asr", "kws"):
            config["token_list"] = experiment.read_tokens()
    try:
        if not trust_remote_code:
            check_config(task_class, config, config_path)
        with tempfile.TemporaryDirectory() as temporary_directory:
            _replace_statistics_files(config, weights_path, Path(temporary_directory))
            model = task_class.build_model(argparse.Namespace(**config))
    except InputError:
        raise
    except Exception as error:  # ESPnet checks arguments with assertions and typeguard too
        raise InputError(f"{config_path}: cannot build the model: {error}") from error
    return load_weights(model, weights_path)


def _replace_statistics_files(config: dict[str, Any], weights_path: Path, directory: Path) -> None:
    """The weights include a ``global_mvn``'s statistics, so its file need only have their shape."""
    for slot in [key for key, value in config.items() if value == "global_mvn"]:
        weights = read_tensors(weights_path)
        means = [weights[key] for key in weights if key.endswith("normalize.mean")]
        if means:
            path, ones = directory / STATISTICS_FILE, np.ones(means[0].shape)
            np.savez(path, count=1, sum=ones, sum_square=ones)
            config[f"{slot}_conf"]["stats_file"] = path


def read_modules(
    spec: TaskSpec, directory: Path, info: ModelInfo, trust_remote_code: bool
) -> ModelModules:
    """Return the lobes inside the model, or ESPnet's own model if it has other modules too."""
    task: EspnetTask[Any] = spec.import_member("espnet", spec.espnet_class)()
    model = load_model(task.TASK_CLASS, directory, trust_remote_code)
    try:
        network = task.extract_network(model)
    except InputError as error:
        raise InputError(f"{directory}: {error}") from None
    children = dict(model.named_children())
    front_end: Any = convert_front_end(children.get("frontend"), info.sample_rate)
    normalizer = convert_normalizer(children.get("normalize"))
    if (
        network is None
        or front_end is None
        or ("normalize" in children and normalizer is None)
        or children.keys() & {"preencoder", "postencoder"}
        or getattr(model, "classification_type", None) == "multi-label"  # it has no softmax
    ):
        return ModelModules(nn.Identity(), _StockModel(task, model))
    if (directory / INFO_FILE).is_file() and (normalizer or not isinstance(front_end, LogMel)):
        # Such a directory was validated with short audio extended to this length.
        min_samples = round(FALLBACK_MIN_SECONDS * info.sample_rate)
        front_end.min_samples = max(front_end.min_samples, min_samples)
    return ModelModules(front_end, network.eval(), normalizer)


class _StockModel(nn.Module):
    """ESPnet's own path from waveforms of equal length to the task's output."""

    def __init__(self, task: EspnetTask[Any], model: Any) -> None:
        super().__init__()
        self.task, self.model = task, model

    def forward(self, waveforms: Tensor, lengths: None = None) -> Tensor:
        sample_counts = torch.full((len(waveforms),), waveforms.shape[1], device=waveforms.device)
        return self.task.run_model(self.model, waveforms, sample_counts)
