"""Read a pretrained directory, a results directory or a checkpoint that SpeechBrain wrote."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from yaml import Node

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import CTCModel
from sb_espnet_ext.runtime.modules import FALLBACK_MIN_SECONDS, EncoderWithHead, ModelModules
from sb_espnet_ext.runtime.weights import load_weights
from sb_espnet_ext.speechbrain.loading import HPARAMS_FILE
from sb_espnet_ext.speechbrain.normalizer import NORMALIZER_KEY, read_normalizer
from sb_espnet_ext.speechbrain.stock_files import METADATA_FILE, StockFiles, find_best_checkpoint
from sb_espnet_ext.speechbrain.stock_front_end import convert_front_end
from sb_espnet_ext.speechbrain.stock_labels import read_labels
from sb_espnet_ext.speechbrain.stock_layout import (
    LINEAR_LAYERS,
    LOBES,
    STOCK_FRONT_ENDS,
    STOCK_RESNET,
    find_layout,
)
from sb_espnet_ext.speechbrain.stock_yaml import StockYaml, get_class_name

DEFAULT_SAMPLE_RATE = 16000  # of AudioNormalizer and Fbank
DEFAULT_THRESHOLD = 0.25  # of SpeakerRecognition.verify_batch


class SpeechBrainDirectory:
    """The constructor reads only YAML, and raises ``InputError`` for an unsupported model."""

    def __init__(self, directory: Path) -> None:
        checkpoint: Path | None = directory
        if (directory / METADATA_FILE).is_file():
            parents = directory.absolute().parents[:2]
            directory = next((p for p in parents if (p / HPARAMS_FILE).is_file()), directory)
        else:
            checkpoint = find_best_checkpoint(directory)
        self.hparams = hparams = StockYaml(directory / HPARAMS_FILE)
        is_training_recipe = bool(checkpoint or hparams.find_node("checkpointer"))
        self.layout = find_layout(hparams, is_training_recipe)
        if is_training_recipe and not checkpoint and not hparams.find_node("pretrainer"):
            raise InputError(f"{directory}: has no checkpoint yet; expected save/CKPT+*")
        self.files = StockFiles(hparams, checkpoint)

    def read_info(self) -> ModelInfo:
        hparams, task = self.hparams, self.layout.task
        rate_nodes = (
            hparams.find_node("audio_normalizer", "sample_rate"),
            hparams.find_node("sample_rate"),
            hparams.get_children(self.layout.front_end).get("sample_rate"),
        )
        rate = hparams.load_value(next(filter(None, rate_nodes), None)) or DEFAULT_SAMPLE_RATE
        threshold = None
        if task == "speaker":
            node = hparams.find_node("threshold")
            threshold = hparams.load_value(node) if node else DEFAULT_THRESHOLD
        labels = list(read_labels(self.files, self.layout).values())
        try:
            return ModelInfo(task, "speechbrain", rate, labels, threshold)
        except ValueError as error:
            raise InputError(f"{hparams.path}: {error}") from None

    def read_modules(self, info: ModelInfo, trust_remote_code: bool) -> ModelModules:
        task, front_end_node, normalizer_node, encoder_node, head_nodes = self.layout
        if get_class_name(encoder_node) == STOCK_RESNET:
            encoder_node.tag = f"!new:{LOBES}SEResNet"
        nodes = [front_end_node, encoder_node, *head_nodes, *filter(None, [normalizer_node])]
        for node in nodes:  # the device of training
            if "device" in self.hparams.get_children(node):
                node.value = [pair for pair in node.value if pair[0].value != "device"]
        values = dict(zip(nodes, self.hparams.construct(nodes, trust_remote_code), strict=True))

        front_end = self._load_state(front_end_node, values[front_end_node])
        if get_class_name(front_end_node) in STOCK_FRONT_ENDS:
            front_end = convert_front_end(front_end, info.sample_rate)
        normalizer = None
        if normalizer_node:
            normalizer = self._read_normalizer(normalizer_node, values[normalizer_node])
        encoder = self._load_state(encoder_node, values[encoder_node])
        layers = [self._load_state(node, values[node]) for node in head_nodes]
        head = nn.Sequential(*layers)
        if len(layers) == 1:  # as in this package's models, whose weights can then be exchanged
            is_linear = get_class_name(head_nodes[0]) in LINEAR_LAYERS
            head = getattr(layers[0], "w", layers[0]) if is_linear else layers[0]
        network: nn.Module = EncoderWithHead(encoder, None if task == "speaker" else head)
        if task == "asr":
            network = CTCModel(encoder, head, encoder.subsampling)
        modules = ModelModules(front_end, network.eval(), normalizer)
        row_count = self._count_outputs(modules, info.sample_rate)
        if task != "speaker":
            self._select_rows(network, list(read_labels(self.files, self.layout)), row_count)
        return modules

    def _load_state(self, node: Node, module: Any) -> Any:
        if not isinstance(module, nn.Module):
            raise InputError(f"{self.hparams.path}: {get_class_name(node)} is not a torch module")
        if not list(module.parameters()) and get_class_name(node) in STOCK_FRONT_ENDS:
            return module.eval()  # its buffers are constants
        if not module.state_dict():
            return module.eval()
        if (state := self.files.find_state(node)) is None:
            raise InputError(
                f"{self.hparams.path}: the weights of {get_class_name(node)} are in neither "
                "pretrainer.loadables nor checkpointer.recoverables"
            )
        return load_weights(module, *state)

    def _read_normalizer(self, node: Node, module: Any) -> nn.Module:
        state = self.files.find_state(node) if module.norm_type == "global" else None
        default_path = self.hparams.path.with_name(f"{NORMALIZER_KEY}.ckpt")
        return read_normalizer(module, state[0] if state else default_path)

    @torch.no_grad()
    def _count_outputs(self, modules: ModelModules, sample_rate: int) -> int:
        waveforms = torch.ones(1, round(FALLBACK_MIN_SECONDS * sample_rate))
        try:
            return int(modules.join_normalizer()(modules.front_end(waveforms)).shape[-1])
        except (ValueError, RuntimeError, TypeError, AttributeError, IndexError) as error:
            raise InputError(f"{self.hparams.path}: its modules do not fit: {error}") from None

    def _select_rows(self, network: nn.Module, rows: list[int], row_count: int) -> None:
        """Keep the output layer's ``rows``, in that order."""
        if rows == list(range(row_count)):
            return
        layers: list[Any] = [
            layer
            for layer in network.modules()
            if getattr(layer, "weight", torch.empty(0)).shape[:-1] == (row_count,)
        ]
        if not layers or not all(0 <= row < row_count for row in rows):
            raise InputError(
                f"{self.hparams.path}: the model has {row_count} outputs, and its labels need "
                f"{max(rows) + 1}"
            )
        for name, parameter in list(layers[-1].named_parameters(recurse=False)):
            setattr(layers[-1], name, nn.Parameter(parameter[rows]))
        layers[-1].out_features = len(rows)
