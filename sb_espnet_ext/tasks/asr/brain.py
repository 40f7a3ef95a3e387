"""CTC recognition in ``Brain.fit``."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import speechbrain as sb
import torch
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.dataio.sampler import DynamicBatchSampler
from torch import Tensor

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.utterance import Split, Utterance, select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import constraint_errors
from sb_espnet_ext.lobes.ctc import BLANK
from sb_espnet_ext.speechbrain.augmenting_brain import AugmentingBrain
from sb_espnet_ext.speechbrain.ctc import TextEncoder, decode
from sb_espnet_ext.speechbrain.datasets import read_waveform
from sb_espnet_ext.speechbrain.pretrained import ENCODER_YAML
from sb_espnet_ext.tasks.asr.data import MAX_UTTERANCE_SECONDS, TranscribedData
from sb_espnet_ext.tasks.asr.metrics import compute_error_rates
from sb_espnet_ext.tasks.asr.tokens import Tokenizer

BUCKET_RATIO = 1.15  # of the longest to the shortest utterance of a batch


class CTCBrain(AugmentingBrain[TranscribedData]):
    """Trains ``model``, a ``CTCModel``. A batch has ``wav``, ``tokens`` and ``utterance``."""

    SELECTION_METRIC = "CER"
    INFERENCE_YAML = f"""{ENCODER_YAML}
tokenizer: !new:sb_espnet_ext.speechbrain.ctc.TextEncoder
decoding_function: !name:sb_espnet_ext.speechbrain.ctc.decode
  blank: 0
"""

    def list_noise(self) -> list[Utterance]:
        return self.data.noise

    def compute_forward(self, batch: Any, stage: sb.Stage) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities, ``[batch, frames, tokens]``, and their relative lengths."""
        features, lengths = self.compute_features(batch, stage)
        log_probs = self.modules.model(features, lengths)
        return log_probs, self.hparams.model.output_lengths(features, lengths, log_probs)

    def compute_objectives(self, predictions: Any, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the CTC loss, and in validation collect the greedy transcripts."""
        log_probs, lengths = predictions
        tokens, token_lengths = (self.replicate_labels(tensor, stage) for tensor in batch.tokens)
        if stage != sb.Stage.TRAIN:
            labels = self.get_labels()
            self.references += batch.utterance
            texts = ("".join(labels[token] for token in row) for row in decode(log_probs))
            self.hypotheses += (text.lstrip() for text in texts)
        # A token list ends in a blank that is not counted, since SpeechBrain cannot pad empty ones.
        token_lengths = token_lengths - 1 / tokens.shape[1]
        return self.hparams.compute_cost(log_probs, tokens, lengths, token_lengths, BLANK)

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        super().on_stage_start(stage, epoch)
        self.references: list[Utterance] = []
        self.hypotheses: list[str] = []

    def compute_metrics(self, stage: sb.Stage, loss: float) -> dict[str, float]:
        if stage != sb.Stage.TRAIN:
            rates = compute_error_rates(self.references, self.hypotheses)
            return {"loss": loss} | {name: 100 * rate for name, rate in rates.items()}
        errors = constraint_errors(self.hparams.model).values()
        return {"loss": loss} | ({"constraint error": max(errors)} if errors else {})

    @classmethod
    def get_data_overrides(
        cls, data: TranscribedData, recipe: Recipe, count_steps: Callable[[int], int]
    ) -> dict[str, Any]:
        settings = recipe.load_values("batch_seconds", "seed", "number_of_epochs")
        train_set = _create_utterance_dataset(select_split(data.utterances, "train"))
        batch_count = len(_create_sampler(train_set, settings["batch_seconds"], settings["seed"]))
        total_steps = count_steps(batch_count) * settings["number_of_epochs"]
        if count_steps(batch_count) == 0:
            raise InputError(
                f"the train split makes {batch_count} batches, too few for an optimizer step: "
                "lower batch_seconds or grad_accumulation_factor"
            )
        return {"tokens": len(data.tokenizer.labels) + 1, "total_steps": max(total_steps, 1)}

    def create_dataset(self, split: Split) -> DynamicItemDataset:
        dataset = _create_utterance_dataset(select_split(self.data.utterances, split))
        read_utterance = partial(read_waveform, sample_rate=self.hparams.sample_rate)
        dataset.add_dynamic_item(read_utterance, "utterance", "wav")
        encode_text = partial(_encode_text, tokenizer=self.data.tokenizer)
        dataset.add_dynamic_item(encode_text, "utterance", "tokens")
        dataset.set_output_keys(["utterance", "wav", "tokens"])
        return dataset

    def get_loader_options(self, dataset: Any, split: Split) -> dict[str, Any]:
        sampler = _create_sampler(dataset, self.hparams.batch_seconds, self.hparams.seed)
        return {"batch_sampler": sampler}

    def get_labels(self) -> list[str]:
        return ["<blank>", *self.data.tokenizer.labels]

    def create_label_encoders(self) -> dict[str, Any]:
        tokenizer = TextEncoder()
        tokenizer.add_blank()
        tokenizer.update_from_iterable(self.data.tokenizer.labels, sequence_input=False)
        return {"tokenizer": tokenizer}


def _encode_text(utterance: Utterance, tokenizer: Tokenizer) -> Tensor:
    # A token that is absent from training has no index. It still counts in the error rates.
    return torch.tensor([*tokenizer.encode_text(str(utterance.text)), BLANK])


def _create_utterance_dataset(utterances: Sequence[Utterance]) -> DynamicItemDataset:
    return DynamicItemDataset({utterance.id: {"utterance": utterance} for utterance in utterances})


def _create_sampler(dataset: DynamicItemDataset, seconds: float, seed: int) -> DynamicBatchSampler:
    """Return batches of about ``seconds`` and similar lengths. Every epoch has as many."""
    logging.getLogger(DynamicBatchSampler.__module__).setLevel(logging.WARNING)  # 3 lines an epoch
    bucket_count = math.ceil(math.log(MAX_UTTERANCE_SECONDS, BUCKET_RATIO)) + 1
    return DynamicBatchSampler(
        dataset,
        seconds,
        length_func=lambda item: item["utterance"].seconds,
        bucket_boundaries=[BUCKET_RATIO**power for power in range(bucket_count)],
        seed=seed,
    )
