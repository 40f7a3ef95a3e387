"""Find the task and the chain of modules that a stock ``hyperparams.yaml`` describes."""

from typing import NamedTuple

import yaml
from yaml import Node

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.speechbrain.stock_yaml import StockYaml, get_class_name

LOBES = "sb_espnet_ext.lobes."
STOCK_RESNET = "speechbrain.lobes.models.ResNet.ResNet"
STOCK_FRONT_ENDS = ("speechbrain.lobes.features.Fbank", "speechbrain.lobes.features.MFCC")
NORMALIZER = "speechbrain.processing.features.InputNormalization"
NORMALIZER_KEYS = ("mean_var_norm", "normalize", "normalizer")
LINEAR_LAYERS = ("speechbrain.nnet.linear.Linear", "torch.nn.Linear")
COSINE_CLASSIFIERS = ("ECAPA_TDNN.Classifier", "ResNet.Classifier", ".CosineClassifier")
# The arguments that are submodules, in the order in which they run; for a Sequential, all.
WRAPPER_ARGUMENTS = {
    "WaveformModel": ("features", "network"),
    "NormalizedNetwork": ("normalizer", "network"),
    "CTCModel": ("encoder", "output_layer"),
}
SEQUENCES = ("Sequential", "LengthsCapableSequential", "ModuleList")
IDENTITIES = ("Identity", "Dropout")  # in eval mode
SOFTMAXES = ("Softmax", "LogSoftmax")


class StockLayout(NamedTuple):
    task: str
    front_end: Node
    normalizer: Node | None
    encoder: Node
    head: list[Node]  # without a final softmax


def get_short_name(node: Node) -> str:
    return get_class_name(node).rpartition(".")[2]


def get_submodules(hparams: StockYaml, node: Node) -> dict[str, Node] | None:
    """Return a container's modules by their names in its state dict; ``None`` for other nodes."""
    name, children = get_short_name(node), hparams.get_children(node)
    if name in WRAPPER_ARGUMENTS and get_class_name(node).startswith("sb_espnet_ext."):
        if isinstance(node, yaml.SequenceNode):
            return dict(zip(WRAPPER_ARGUMENTS[name], children.values(), strict=False))
        return {key: children[key] for key in WRAPPER_ARGUMENTS[name] if key in children}
    if name not in SEQUENCES or not get_class_name(node).startswith(("torch.", "speechbrain.")):
        return None
    if name == "ModuleList":  # its one argument is the list
        return hparams.get_children(next(iter(children.values()), None))
    return {key: child for key, child in children.items() if key != "input_shape"}


def find_layout(hparams: StockYaml, is_training_recipe: bool) -> StockLayout:
    """Raise ``InputError``, which names the class, for a model that this package cannot run."""
    modules = hparams.get_children(hparams.find_node("modules"))

    def find_module(*keys: str) -> list[Node]:
        nodes = (modules.get(key) or hparams.find_node(key) for key in keys)
        return [node for node in nodes if node is not None][:1]

    inputs = [*find_module("compute_features"), *find_module(*NORMALIZER_KEYS)]
    embedder, classifier = find_module("embedding_model"), find_module("classifier")
    # The order of a training recipe's modules is in its script. Inference classes fix their own.
    others = [
        node
        for node in modules.values()
        if node not in (*inputs, *embedder, *classifier)
        and not get_class_name(node).startswith("speechbrain.augment.")
        and get_short_name(node) not in (*IDENTITIES, *SOFTMAXES)
    ]
    if embedder:
        chain = _flatten_modules(hparams, [*inputs, *embedder])
    elif "encoder" in modules and not is_training_recipe:
        chain = _flatten_modules(hparams, [modules["encoder"]])
    else:
        others.sort(key=lambda node: get_class_name(node) in LINEAR_LAYERS)
        chain = _flatten_modules(hparams, [*inputs, *others])
    while chain and get_short_name(chain[-1]) in SOFTMAXES:
        chain.pop()
    layout = _split_chain(hparams, chain, is_pooled=bool(embedder))
    if not embedder:
        _check_ctc_head(hparams, layout.head, is_training_recipe)
        return layout
    if unknown := layout.head + (others if is_training_recipe else []):
        raise _create_error(hparams, unknown[0], "a module", "only embedding_model and classifier")
    if _is_speaker_model(hparams, layout.encoder, classifier):
        return layout._replace(task="speaker")
    return layout._replace(task="kws", head=classifier)


def _flatten_modules(hparams: StockYaml, nodes: list[Node]) -> list[Node]:
    chain, containers, pending = [], set(), nodes[::-1]
    while pending:
        node = pending.pop()
        submodules = get_submodules(hparams, node)
        if node in containers:
            raise InputError(f"{hparams.path}: line {node.start_mark.line + 1} is used twice")
        if submodules is not None:
            containers.add(node)
            pending += reversed(submodules.values())
        elif get_short_name(node) not in IDENTITIES:
            chain.append(node)
    return chain


def _split_chain(hparams: StockYaml, chain: list[Node], is_pooled: bool) -> StockLayout:
    if not chain:
        raise InputError(f"{hparams.path}: describes no model; expected the key 'modules'")
    front_end, *rest = chain
    is_own = get_class_name(front_end).startswith(LOBES)
    is_log_mel = is_own and get_short_name(front_end) in ("LogMel", "MFCC")
    if not rest or not (is_log_mel or get_class_name(front_end) in STOCK_FRONT_ENDS):
        expected = "Fbank, MFCC or LogMel, and a network behind it"
        raise _create_error(hparams, front_end, "the first module", expected)
    normalizer = rest.pop(0) if get_class_name(rest[0]) == NORMALIZER and rest[1:] else None
    encoder, *head = rest
    name, families = get_class_name(encoder), ("TENet", "SEResNet") if is_pooled else ("TDNNF",)
    is_lobe = name.startswith(LOBES) and any(family in name for family in families)
    if not (is_lobe or (is_pooled and name == STOCK_RESNET)):
        expected = f"TENet, SEResNet or {STOCK_RESNET} as embedding_model, or TDNNF with CTC"
        raise _create_error(hparams, encoder, "the network", expected)
    return StockLayout("asr", front_end, normalizer, encoder, head)


def _check_ctc_head(hparams: StockYaml, head: list[Node], is_training_recipe: bool) -> None:
    if not head:
        raise InputError(f"{hparams.path}: has no output layer behind TDNNF")
    if is_training_recipe and (head[1:] or get_class_name(head[0]) not in LINEAR_LAYERS):
        raise _create_error(hparams, head[0], "a module", "only TDNNF and one Linear layer")


def _is_speaker_model(hparams: StockYaml, encoder: Node, classifier: list[Node]) -> bool:
    if hparams.find_node("verification_file"):  # of the VoxCeleb recipes
        return True
    if not classifier:
        return "classes" not in hparams.get_children(encoder)
    is_cosine = get_class_name(classifier[0]).endswith(COSINE_CLASSIFIERS)
    return is_cosine and "ResNet" in get_class_name(encoder)


def _create_error(hparams: StockYaml, node: Node, role: str, expected: str) -> InputError:
    return InputError(
        f"{hparams.path}: {get_class_name(node)} is unsupported as {role}; expected {expected}"
    )
