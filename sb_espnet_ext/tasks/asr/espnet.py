"""CTC recognition in ESPnet's asr task."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from espnet2.tasks.asr import ASRTask
from torch import Tensor, nn

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import Utterance, select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.augmentation import write_augmentation_arguments
from sb_espnet_ext.espnet.encoders import TDNNFEncoder
from sb_espnet_ext.espnet.manifests import Manifest, write_column, write_speech
from sb_espnet_ext.espnet.task import EspnetTask, TaskInputs, extend_trainer
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.lobes import CTCModel
from sb_espnet_ext.tasks.asr.data import TranscribedData
from sb_espnet_ext.tasks.asr.tokens import WORD_MARK

# How ESPnet's tokenizer of each type writes the space in a label.
SPACE_SYMBOLS = {"char": "<space>", "bpe": WORD_MARK, "word": ""}


class ExtendedASRTask(ASRTask):
    trainer = extend_trainer(ASRTask.trainer)

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> Any:
        preprocess = super().build_preprocess_fn(args, train)
        if getattr(preprocess, "data_aug", None):
            preprocess.data_aug = partial(_apply_effects, preprocess.data_aug)
        return preprocess


def _apply_effects(effects: Any, speech: Any, sample_rate: int) -> Any:
    """ESPnet's reverberation and noise add a channel axis, on which its other effects raise."""
    return effects(speech.reshape(len(speech)), sample_rate).reshape(-1, *speech.shape[1:])


class RecognitionTask(EspnetTask[TranscribedData]):
    TASK_CLASS = ExtendedASRTask

    def get_labels(self, data: TranscribedData) -> list[str]:
        return ["<blank>", *data.tokenizer.labels, "<unk>", "<sos/eos>"]

    def write_inputs(self, data: TranscribedData, recipe: Recipe, directory: Path) -> TaskInputs:
        rate = recipe.load_value("sample_rate")
        token_type = data.tokenizer.token_type
        tokens = (label.replace(" ", SPACE_SYMBOLS[token_type]) for label in self.get_labels(data))
        token_list = write_lines(directory / "tokens.txt", tokens)
        arguments = [f"--token_type={token_type}", f"--token_list={token_list}"]
        if token_type == "bpe":
            (directory / "bpe.model").write_bytes(data.tokenizer.subword_model)
            arguments.append(f"--bpemodel={directory / 'bpe.model'}")
        return TaskInputs(
            _write_transcripts(directory / "train", select_split(data.utterances, "train"), rate),
            _write_transcripts(directory / "valid", select_split(data.utterances, "valid"), rate),
            arguments + write_augmentation_arguments(recipe, data.noise, directory),
        )

    def adjust_stored_config(self, config: dict[str, Any]) -> None:
        """Make ESPnet join subwords as characters, which needs no file at an absolute path."""
        config["bpemodel"] = None  # Speech2Text reads the key
        if config["token_type"] == "bpe":
            tokens = [token.replace(WORD_MARK, " ") for token in config["token_list"]]
            config.update(token_type="char", token_list=tokens)

    def extract_network(self, model: Any) -> nn.Module | None:
        if model.ctc is None:
            raise InputError("has no CTC output; decode it with ESPnet's Speech2Text")
        if not isinstance(model.encoder, TDNNFEncoder):
            return None
        return CTCModel(model.encoder.tdnnf, model.ctc.ctc_lo, model.encoder.tdnnf.subsampling)

    def run_model(self, model: Any, waveforms: Tensor, sample_counts: Tensor) -> Tensor:
        return model.ctc.log_softmax(model.encode(waveforms, sample_counts)[0])


def _write_transcripts(directory: Path, utterances: list[Utterance], sample_rate: int) -> Manifest:
    manifest = write_speech(directory, utterances, sample_rate)
    texts = write_column(directory / "text", (utterance.text for utterance in utterances))
    manifest.inputs.append((texts, "text", "text"))
    return manifest
