"""Copy an initial model's weights into a recipe's modules, and freeze them."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import CTCModel
from sb_espnet_ext.runtime.modules import ModelModules
from sb_espnet_ext.training.initial_model import ENCODER_CLASSES, InitialModel, describe_lobe
from sb_espnet_ext.training.verification import create_probe_signal

SCHEDULE_SUFFIX = "dropout.progress"  # a new run starts its own dropout schedule
# Integer attributes that may differ between modules with the same weights.
FREE_ATTRIBUTES = {"interval", "total_steps", "num_spk", "_num_spk", "max_num_spk", "window_frames"}
MAX_LISTED = 8

type State = Mapping[str, Tensor]

logger = logging.getLogger(__name__)


def transfer_network(source: InitialModel, target: ModelModules, labels: Sequence[str]) -> None:
    """Load the encoder, and the output rows of the ``labels`` that ``source`` has too."""
    encoders = source.modules.get_encoder(), target.get_encoder()
    check_differences(source, _compare_arguments(*encoders))
    excluded = ("head.",) if describe_lobe(encoders[1], ENCODER_CLASSES) else ()
    transfer_tensors(source, *encoders, "the encoder", excluded_prefixes=excluded)
    if (head := _find_head(target)) is not None:
        _transfer_head(source, head, labels)


def transfer_tensors(
    source: InitialModel,
    source_module: nn.Module,
    target: nn.Module,
    description: str,
    excluded_prefixes: tuple[str, ...] = (),
) -> None:
    """Copy all tensors outside ``excluded_prefixes``; raise if the modules differ there."""
    found, expected = (
        {
            key: value
            for key, value in _list_properties(module).items()
            if not key.startswith(excluded_prefixes)
        }
        for module in (source_module, target)
    )
    # A faster class with the same tensors may have other attributes.
    keys = [
        key for key in found | expected if key.endswith("shape") or key in found.keys() & expected
    ]
    check_differences(source, _compare_values(found, expected, keys))
    tensors = {
        key: tensor
        for key, tensor in source_module.state_dict().items()
        if not (key.startswith(excluded_prefixes) or key.endswith(SCHEDULE_SUFFIX))
    }
    target.load_state_dict(tensors, strict=False)
    value_count = sum(tensor.numel() for tensor in tensors.values())
    message = "Loaded %s from %s: %d tensors, %s values."
    logger.info(message, description, source.name, len(tensors), f"{value_count:,}")


def check_differences(source: InitialModel, differences: Sequence[str]) -> None:
    if differences:
        raise InputError(
            f"--init_from {source.name}: its network differs from the recipe's: "
            f"{format_list(differences, '; ')}. Use the recipe and sizes that trained it"
        )


def check_features(source: InitialModel, *feature_functions: Callable[[Tensor], Tensor]) -> None:
    """Raise ``InputError`` unless the source's and the recipe's front end give equal features."""
    signal = create_probe_signal(source.sample_rate)
    with torch.no_grad():
        found, expected = (compute(signal) for compute in feature_functions)
    frame_count = min(found.shape[1], expected.shape[1])  # min_seconds may append frames
    found, expected = found[:, :frame_count], expected[:, :frame_count]
    if found.shape != expected.shape or not torch.allclose(found, expected, 1e-2, 1e-2):
        norm = source.modules.normalizer
        raise InputError(
            f"--init_from {source.name}: its front end, {type(source.modules.front_end).__name__} "
            f"with {'a' if norm else 'no'} normalizer, gives other features than the recipe's. "
            "Give the recipe the front end and the normalizer that the model was trained with"
        )


def compute_features(modules: ModelModules, waveforms: Tensor) -> Tensor:
    features = modules.front_end(waveforms)
    return modules._replace(network=_FirstInput()).join_normalizer().eval()(features, torch.ones(1))


class _FirstInput(nn.Module):
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        return features


def match_rows(
    found: Tensor, found_labels: Sequence[str], initial: Tensor, labels: Sequence[str]
) -> Tensor:
    """Return ``initial``, in which each label of ``found_labels`` has its row of ``found``."""
    indices = {label: index for index, label in enumerate(found_labels[: len(found)])}
    rows = [row for row, label in enumerate(labels[: len(initial)]) if label in indices]
    matched = initial.clone()
    matched[rows] = found[[indices[labels[row]] for row in rows]].to(initial)
    return matched


def log_rows(name: object, found_labels: Sequence[str], labels: Sequence[str]) -> None:
    found, expected = set(found_labels), set(labels)
    logger.info(
        "Output rows from %s: loaded %s; initialized %s; not used %s.",
        name,
        *(
            f"{len(group)} [{format_list(list(map(repr, sorted(group))))}]"
            for group in (found & expected, expected - found, found - expected)
        ),
    )


def format_list(items: Sequence[str], separator: str = ", ") -> str:
    remainder = [f"and {len(items) - MAX_LISTED} more"] if len(items) > MAX_LISTED else []
    return separator.join([*items[:MAX_LISTED], *remainder])


def freeze_modules(modules: Iterable[nn.Module]) -> None:
    """Stop the gradients, and with them the semi-orthogonal step; and keep eval mode for good."""
    frozen = nn.ModuleList(modules).requires_grad_(False).eval()
    for module in frozen:
        vars(module)["train"] = lambda mode=True, module=module: module
    value_count = sum(parameter.numel() for parameter in frozen.parameters())
    logger.info("The encoder is frozen: %s parameters.", f"{value_count:,}")


def _find_head(modules: ModelModules) -> nn.Module | None:
    if isinstance(modules.network, CTCModel):
        return modules.network.output_layer
    heads = (getattr(module, "head", None) for module in (modules.get_encoder(), modules.network))
    return next((head for head in heads if isinstance(head, nn.Module)), None)


def _transfer_head(source: InitialModel, head: nn.Module, labels: Sequence[str]) -> None:
    """Pair the tensors by position, since the toolkits name an output layer differently."""
    source_head, state = _find_head(source.modules), head.state_dict()
    found = list(source_head.state_dict().values()) if source_head is not None else []
    linear_layers = [layer for layer in head.modules() if isinstance(layer, nn.Linear)]
    output_layer = linear_layers[-1] if linear_layers else head
    row_pointers = {parameter.data_ptr() for parameter in output_layer.parameters(recurse=False)}
    loaded = {}
    for (key, initial), tensor in zip(state.items(), found, strict=False):
        if initial.data_ptr() not in row_pointers:
            if tensor.shape == initial.shape:
                loaded[key] = tensor
        elif tensor.shape == (len(source.labels), *initial.shape[1:]):
            loaded[key] = match_rows(tensor, source.labels, initial, labels)
    if len(loaded) == len(state) == len(found):
        head.load_state_dict(loaded)
        log_rows(source.name, source.labels, labels)
    else:
        logger.info(
            "Initialized the output layers: %s has no such layers with labels.", source.name
        )


def _compare_arguments(source: nn.Module, target: nn.Module) -> list[str]:
    found, expected = (describe_lobe(module, ENCODER_CLASSES) for module in (source, target))
    if found and expected and found[0] == expected[0]:
        return _compare_values(found[1], expected[1], found[1])
    if isinstance(source, type(target)) or isinstance(target, type(source)):
        return []
    return [f"the encoder is {type(source).__name__} in the model and {type(target).__name__} here"]


def _compare_values(
    found: Mapping[str, Any], expected: Mapping[str, Any], keys: Iterable[str]
) -> list[str]:
    return [
        f"{key} is {found.get(key, 'absent')} in the model and {expected.get(key, 'absent')} here"
        for key in keys
        if found.get(key) != expected.get(key)
    ]


def _list_properties(module: nn.Module) -> dict[str, Any]:
    """Return the shape of each tensor, and integer settings such as strides and head counts."""
    properties = {f"{key}.shape": list(value.shape) for key, value in module.state_dict().items()}
    if describe_lobe(module, ENCODER_CLASSES) is None:  # a lobe's arguments have been compared
        for prefix, layer in module.named_modules():
            for name, value in vars(layer).items():
                items = value if isinstance(value, tuple) else [value]
                if name not in FREE_ATTRIBUTES and all(type(item) is int for item in items):
                    properties[f"{prefix}.{name}".lstrip(".")] = value
    return properties
