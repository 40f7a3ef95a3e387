"""``--init_from``, ``--init_param`` and ``--freeze_encoder`` for an ESPnet recipe."""

import argparse
import copy
import logging
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from espnet2.torch_utils.load_pretrained_model import load_pretrained_model
from torch import Tensor, nn

from sb_espnet_ext.config.recipe_editor import RecipeEditor
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.encoders import TDNNFEncoder, TENetEncoder
from sb_espnet_ext.espnet.se_resnet import SEResNetEncoder
from sb_espnet_ext.lobes import SEResNet
from sb_espnet_ext.lobes.feature_norm import FeatureNorm
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.runtime.weights import read_tensors
from sb_espnet_ext.training import weight_transfer
from sb_espnet_ext.training.initial_model import (
    FREE_ARGUMENTS,
    Architecture,
    InitialModel,
    LobeDescription,
    has_same_layers,
    list_free_arguments,
    log_replacement,
)
from sb_espnet_ext.training.weight_files import load_weights_only

FRONT_END_NAMES = {
    "LogMel": "ext_log_mel",
    "MFCC": "ext_mfcc",
    "stock_features.StockFrontEnd": "ext_stock_mel",
}
ENCODER_NAMES = {"TENet": "tenet", "TDNNF": "tdnnf", "SEResNet": "se_resnet"}
FROZEN_MODULES = ("preencoder", "encoder", "enh_model.encoder", "enh_model.separator")
# The tensors that have a row for each token.
ROW_PREFIXES = (
    "ctc.ctc_lo.",
    "decoder.embed.0.",
    "decoder.embed.weight",
    "decoder.linear_out.",
    "decoder.output.",
    "decoder.output_layer.",
    "joint_network.lin_out.",
)
# Parts that a model may lack or have in another size. Each tensor that fits is loaded.
OPTIONAL_PREFIXES = ("ctc.", "decoder.", "joint_network.", "enh_model.mask_module.")
SPEAKER_PREFIX = "loss."  # a model does not record which speaker each row belongs to

logger = logging.getLogger(__name__)


def adopt_architecture(editor: RecipeEditor, architecture: Architecture) -> None:
    """Edit the slots that hold our classes. Another class stays, and is compared later."""
    config = editor.tree["espnet"]
    if not isinstance(config, dict):  # it is included
        return
    if architecture.front_end and config.get("frontend") in FRONT_END_NAMES.values():
        name, arguments = architecture.front_end[0], dict(architecture.front_end[1])
        config["frontend"], arguments["fs"] = FRONT_END_NAMES[name], arguments.pop("sample_rate")
        kept_names = list_free_arguments(name)
        editor.replace_arguments(config.setdefault("frontend_conf", {}), arguments, kept_names)
    if architecture.encoder and config.get("encoder") == ENCODER_NAMES[architecture.encoder[0]]:
        _adopt_encoder(editor, architecture.encoder)
    if norm := architecture.normalizer:
        config["normalize"] = "global_mvn" if norm["is_global"] else "utterance_mvn"
        config["normalize_conf"] = {"norm_means": True, "norm_vars": norm["divides_by_std"]}


def _adopt_encoder(editor: RecipeEditor, encoder: LobeDescription) -> None:
    config, (name, arguments) = editor.tree["espnet"], copy.deepcopy(encoder)
    options = editor.recipe.load_value("espnet").get("encoder_conf") or {}
    input_size = arguments.pop("input_size")
    lobe: nn.Module
    if name == "SEResNet":
        lobe = SEResNet(**SEResNetEncoder(input_size, **options).arguments)
        size = {"output_size": arguments.pop("lin_neurons")}
        editor.set_arguments(config.setdefault("projector_conf", {}), size)
    elif name == "TENet":
        lobe = TENetEncoder(input_size, **options).tenet
    else:
        lobe = TDNNFEncoder(input_size, **options).tdnnf
    if not has_same_layers(lobe, encoder):
        log_replacement(options.get("preset", name), encoder)
        arguments |= {} if name == "TDNNF" else {"preset": name}
        editor.replace_arguments(config.setdefault("encoder_conf", {}), arguments, FREE_ARGUMENTS)


def load_initial_weights(
    source: InitialModel, model: Any, network: nn.Module | None, labels: Sequence[str]
) -> None:
    """Load ``source`` into ESPnet's ``model``, which shares its tensors with ``network``."""
    source_model = getattr(source.modules.network, "model", None)
    if source_model is not None:
        _transfer_model(source, source_model, model, labels)
        compute_source_features = partial(_compute_features, source_model)
    elif network is not None:
        weight_transfer.transfer_network(source, ModelModules(nn.Identity(), network), labels)
        if getattr(model, "decoder", None) is not None and hasattr(model, "ctc"):
            logger.info("Initialized the attention decoder.")
        norm = source.modules.normalizer
        if (
            isinstance(norm, FeatureNorm)
            and norm.mean is not None
            and hasattr(model.normalize, "std")
        ):
            model.normalize.mean = norm.mean
            model.normalize.std = model.normalize.std if norm.std is None else norm.std
        compute_source_features = partial(weight_transfer.compute_features, source.modules)
    else:
        found, encoder = source.modules.get_encoder(), getattr(model, "encoder", model)
        weight_transfer.check_differences(
            source, [f"it is {type(found).__name__} in the model and {type(encoder).__name__} here"]
        )
    if source.has_known_front_end:
        weight_transfer.check_features(
            source, compute_source_features, partial(_compute_features, model.eval())
        )


def _transfer_model(
    source: InitialModel, source_model: nn.Module, model: nn.Module, labels: Sequence[str]
) -> None:
    excluded = (*OPTIONAL_PREFIXES, SPEAKER_PREFIX)
    weight_transfer.transfer_tensors(source, source_model, model, "the encoder", excluded)
    state = model.state_dict()
    found = _match_token_rows(source_model.state_dict(), source.labels, state, labels)
    loaded = {
        key: found[key]
        for key, tensor in state.items()
        if key.startswith(OPTIONAL_PREFIXES) and key in found and found[key].shape == tensor.shape
    }
    model.load_state_dict(loaded, strict=False)
    new_keys = [key for key in state if key.startswith(excluded) and key not in loaded]
    message = "Loaded %d tensors of the output layers, and initialized %d [%s]."
    logger.info(message, len(loaded), len(new_keys), weight_transfer.format_list(new_keys))
    if labels:
        weight_transfer.log_rows(source.name, source.labels, labels)


def _compute_features(model: Any, waveforms: Tensor) -> Tensor:
    inputs = waveforms, torch.tensor([waveforms.shape[1]])
    for slot in ("frontend", "normalize"):
        if (module := getattr(model, slot, None)) is not None:
            inputs = module(*inputs)
    return inputs[0]


def _match_token_rows(
    found: Any, found_tokens: Sequence[str], state: dict[str, Tensor], tokens: Sequence[str]
) -> dict[str, Tensor]:
    return dict(found) | {
        key: weight_transfer.match_rows(found[key], found_tokens, tensor, tokens)
        for key, tensor in state.items()
        if key.startswith(ROW_PREFIXES)
        and key in found
        and found[key].shape[1:] == tensor.shape[1:]
    }


def load_init_params(model: nn.Module, arguments: argparse.Namespace) -> None:
    """Apply ESPnet's ``--init_param``, which by itself copies output rows by position."""
    tokens = _normalize_tokens(getattr(arguments, "token_list", None))
    for init_param in arguments.init_param:
        file_name, separator, selection = init_param.partition(":")
        path, state = Path(file_name), model.state_dict()
        rows = {key: state[key].clone() for key in state if key.startswith(ROW_PREFIXES)}
        weights, config_path = read_tensors(path), path.with_name("config.yaml")
        found_tokens = []
        if rows and config_path.is_file():
            found_tokens = _normalize_tokens(
                yaml.safe_load(config_path.read_bytes()).get("token_list")
            )
        if found_tokens:
            weights = _match_token_rows(weights, found_tokens, state, tokens)
        with tempfile.NamedTemporaryFile() as file, load_weights_only(path):
            torch.save(weights, file.name)
            matched_param = file.name + separator + selection
            load_pretrained_model(matched_param, model, arguments.ignore_init_mismatch)
        logger.info("Loaded --init_param %s.", init_param)
        if all(torch.equal(state[key], rows[key]) for key in rows):
            continue
        if not found_tokens:
            raise InputError(
                f"--init_param {init_param}: its output rows cannot be matched by token without "
                f"the token_list of {config_path}; to skip them, pass {path}:::ctc,decoder"
            )
        weight_transfer.log_rows(path, found_tokens, tokens)


def _normalize_tokens(token_list: object) -> list[str]:
    """Each of ESPnet's tokenizers has its own symbol for a space."""
    tokens = token_list if isinstance(token_list, list) else []
    return [str(token).replace("<space>", " ").replace("\u2581", " ") for token in tokens]


def freeze_encoder(model: nn.Module) -> None:
    weight_transfer.freeze_modules(
        module for name, module in model.named_modules() if name in FROZEN_MODULES
    )
