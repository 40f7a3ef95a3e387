"""Open the model of ``--init_from``, and describe what a recipe must take over from it."""

import inspect
import json
import logging
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from sb_espnet_ext import convert, lobes
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.convert import chain_encoder
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes.feature_norm import FeatureNorm
from sb_espnet_ext.lobes.stock_features import StockFrontEnd
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.training.unfinished_run import is_unfinished_run, stage_best_checkpoint

# Arguments of the encoders that the weights do not depend on. The recipe keeps its own values.
FREE_ARGUMENTS = {
    "bf16",
    "causal",
    "classes",
    "constraint_interval",
    "constraint_scale",
    "dropout",
    "dropout_steps",
    "subsampling",
    "window",
    "window_frames",
}
FRONT_END_CLASSES: dict[str, Any] = {
    "LogMel": lobes.LogMel,
    "MFCC": lobes.MFCC,
    "stock_features.StockFrontEnd": StockFrontEnd,
}
ENCODER_CLASSES: dict[str, Any] = {
    "TENet": lobes.TENet,
    "TDNNF": lobes.TDNNF,
    "SEResNet": lobes.SEResNet,
}
OUTER_SIZES = ("input_size", "lin_neurons")  # a preset takes these as arguments
MLTK_BAND_EDGES = 125, 7500  # Hz at 16 kHz

# Receives a model's name and trust_remote_code.
type ModelLoader = Callable[[str | Path, bool], tuple[TaskSpec, ModelInfo, ModelModules]]
type LobeDescription = tuple[
    str, dict[str, Any]
]  # its class's name in ``lobes``, and its arguments

logger = logging.getLogger(__name__)


class Architecture(NamedTuple):
    """What a recipe takes from the initial model. A run stores it, to resume without the model."""

    sample_rate: int
    front_end: LobeDescription | None
    encoder: LobeDescription | None
    normalizer: dict[str, bool] | None  # is_global and divides_by_std

    def check_class_names(self) -> None:
        """A run's stored settings can come from anywhere, and the recipe constructs these."""
        for lobe, classes in ((self.front_end, FRONT_END_CLASSES), (self.encoder, ENCODER_CLASSES)):
            if lobe and lobe[0] not in classes:
                raise InputError(f"expected one of the classes {list(classes)}, found {lobe[0]!r}")


class InitialModel(NamedTuple):
    name: str
    modules: ModelModules
    sample_rate: int
    labels: list[str]
    has_known_front_end: bool = True

    def describe_architecture(self) -> Architecture:
        encoder, norm = self.modules.get_encoder(), self.modules.normalizer
        normalizer = None
        if isinstance(norm, FeatureNorm):
            has_std = norm.std is not None or norm.min_std is not None
            normalizer = {"is_global": norm.mean is not None, "divides_by_std": has_std}
        return Architecture(
            self.sample_rate,
            describe_lobe(self.modules.front_end, FRONT_END_CLASSES),
            describe_lobe(encoder, ENCODER_CLASSES),
            normalizer,
        )


def describe_lobe(module: nn.Module, classes: dict[str, Any]) -> LobeDescription | None:
    """Return the arguments that the weights of a lobe depend on, as JSON values."""
    names = {lobe_class: name for name, lobe_class in classes.items()}
    name = next((names[base] for base in type(module).__mro__ if base in names), None)
    if name is None or not type(module).__module__.startswith(lobes.__name__):
        return None  # a user's subclass can compute something else
    arguments: Any = module.arguments
    names_to_keep = (key for key in arguments if key not in list_free_arguments(name))
    plain = {key: arguments[key] for key in names_to_keep if not callable(arguments[key])}
    return name, json.loads(json.dumps(plain))


def list_free_arguments(class_name: str) -> set[str]:
    if class_name in ENCODER_CLASSES:
        return FREE_ARGUMENTS
    return {"min_seconds"} & inspect.signature(FRONT_END_CLASSES[class_name]).parameters.keys()


def has_same_layers(module: nn.Module, encoder: LobeDescription) -> bool:
    """Return whether a recipe's lobe differs from ``encoder`` at most in its outer sizes."""
    name, arguments = describe_lobe(module, ENCODER_CLASSES) or ("", {})
    outer_sizes = {key: encoder[1][key] for key in OUTER_SIZES if key in encoder[1]}
    return (name, arguments | outer_sizes) == (encoder[0], encoder[1])


def log_replacement(recipe_size: str, encoder: LobeDescription) -> None:
    logger.warning(
        "--init_from replaces the recipe's %s with its own %s %s.", recipe_size, *encoder
    )


def read_initial_model(
    name: str, sample_rate: int, trust_remote_code: bool, load_modules: ModelLoader
) -> InitialModel:
    """Open a model. A converted one does not record its sample rate, and gets ``sample_rate``."""
    path = Path(name).expanduser()
    if path.suffix != ".zip" and zipfile.is_zipfile(path):  # as torch.save writes it
        return _read_converted_model(name, convert.load(path), sample_rate)
    with tempfile.TemporaryDirectory() as directory:
        model = stage_best_checkpoint(path, Path(directory)) if is_unfinished_run(path) else name
        _, info, modules = load_modules(model, trust_remote_code)
    return InitialModel(name, modules, info.sample_rate, info.labels)


def _read_converted_model(
    name: str, network: lobes.ChainModel | lobes.TENet, sample_rate: int
) -> InitialModel:
    band_count = network.input_size
    if isinstance(network, lobes.TENet):
        logger.warning(
            "%s does not contain its front end. Log-mel bands replace it, so the network starts "
            "on other features than it was trained on: do not freeze the encoder.",
            name,
        )
        f_min, f_max = (edge * sample_rate / 16000 for edge in MLTK_BAND_EDGES)
        front_end = lobes.LogMel(sample_rate, band_count, window_ms=30, f_min=f_min, f_max=f_max)
        return InitialModel(
            name,
            ModelModules(front_end, network),
            sample_rate,
            [],
            has_known_front_end=False,
        )
    logger.warning(
        "%s does not contain its front end. Assuming Kaldi's mfcc_hires.conf at %d Hz with %d "
        "bands, and any i-vector as zero.",
        name,
        sample_rate,
        band_count,
    )
    front_end = chain_encoder.create_kaldi_bands(sample_rate, band_count)
    cepstral_map = chain_encoder.compute_cepstral_map(front_end)
    encoder = chain_encoder.fold_input_transform(network, *cepstral_map)
    return InitialModel(name, ModelModules(front_end, encoder), sample_rate, [])
