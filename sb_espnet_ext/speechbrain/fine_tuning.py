"""``--init_from`` and ``--freeze_encoder`` for a SpeechBrain recipe."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from ruamel.yaml.comments import CommentedMap
from speechbrain.processing.features import InputNormalization
from torch import nn

from sb_espnet_ext.config.recipe_editor import RecipeEditor, get_tag, set_tag
from sb_espnet_ext.config.task_spec import TaskSpec
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes.feature_norm import FeatureNorm
from sb_espnet_ext.runtime.modules import EncoderWithHead, ModelModules
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY
from sb_espnet_ext.training import weight_transfer
from sb_espnet_ext.training.initial_model import (
    ENCODER_CLASSES,
    OUTER_SIZES,
    Architecture,
    InitialModel,
    LobeDescription,
    has_same_layers,
    list_free_arguments,
    log_replacement,
)

LOBE_TAG = "!new:sb_espnet_ext.lobes."
# The layers of TENet and SEResNet that follow their convolutions.
OUTPUT_LAYERS = ("dropout", "head", "attention", "norm_stats", "fc_embed", "norm_embed")


def adopt_architecture(spec: TaskSpec, editor: RecipeEditor, architecture: Architecture) -> None:
    """Edit the recipe's lobes. A class of the user's own stays, and is compared later."""
    tree = editor.tree

    def is_lobe(node: object) -> bool:
        return isinstance(node, dict) and get_tag(node).startswith(LOBE_TAG)

    def replace_lobe(node: Any, lobe: LobeDescription) -> None:
        set_tag(node, LOBE_TAG + lobe[0])
        editor.replace_arguments(node, lobe[1], list_free_arguments(lobe[0]))

    if architecture.front_end and is_lobe(tree.get("compute_features")):
        replace_lobe(tree["compute_features"], architecture.front_end)
    key = "encoder" if "encoder" in tree else spec.speechbrain_modules[0]
    if (encoder := architecture.encoder) and is_lobe(tree[key]):
        lobe = editor.recipe.load_value(key)
        if has_same_layers(lobe, encoder):
            editor.set_arguments(
                tree[key], {n: encoder[1][n] for n in OUTER_SIZES if n in encoder[1]}
            )
        elif isinstance(lobe, ENCODER_CLASSES[encoder[0]]):
            log_replacement(type(lobe).__name__, encoder)
            replace_lobe(tree[key], encoder)
    if norm := architecture.normalizer:
        tree[NORMALIZER_KEY] = CommentedMap(
            norm_type="global" if norm["is_global"] else "sentence",
            std_norm=norm["divides_by_std"],
            update_until_epoch=1,  # the model's statistics stay
        )
        set_tag(tree[NORMALIZER_KEY], "!new:speechbrain.processing.features.InputNormalization")


def load_initial_weights(
    spec: TaskSpec, source: InitialModel, hparams: Mapping[str, Any], labels: Sequence[str]
) -> None:
    target = _get_modules(spec, hparams)
    found_norm, norm = source.modules.normalizer, target.normalizer
    if norm is not None and found_norm is None:
        raise InputError(
            f"--init_from {source.name}: it has no {NORMALIZER_KEY}, and the recipe has"
        )
    weight_transfer.transfer_network(source, target, labels)
    if isinstance(found_norm, FeatureNorm) and isinstance(norm, InputNormalization):
        if (mean := found_norm.mean) is not None:
            std = mean.new_ones(mean.shape) if found_norm.std is None else found_norm.std
            norm.count, norm.glob_mean, norm.glob_std = 1, mean, std
    elif found_norm is not None and norm is not None:
        weight_transfer.transfer_tensors(source, found_norm, norm, NORMALIZER_KEY)
    if target.front_end.state_dict():
        weight_transfer.transfer_tensors(
            source, source.modules.front_end, target.front_end, "the front end"
        )
    if source.has_known_front_end:
        functions = (
            partial(weight_transfer.compute_features, item) for item in (source.modules, target)
        )
        weight_transfer.check_features(source, *functions)


def freeze_encoder(spec: TaskSpec, hparams: Mapping[str, Any]) -> None:
    modules = _get_modules(spec, hparams)
    layers = dict(modules.get_encoder().named_children())
    weight_transfer.freeze_modules(layers[name] for name in layers if name not in OUTPUT_LAYERS)
    if not any(parameter.requires_grad for parameter in modules.network.parameters()):
        raise InputError("--freeze_encoder would leave the model without a layer to train")


def _get_modules(spec: TaskSpec, hparams: Mapping[str, Any]) -> ModelModules:
    parts: list[nn.Module] = [hparams[name] for name in spec.speechbrain_modules]
    network = EncoderWithHead(*parts) if "embedding_model" in spec.speechbrain_modules else parts[0]
    return ModelModules(hparams["compute_features"], network, hparams.get(NORMALIZER_KEY))
