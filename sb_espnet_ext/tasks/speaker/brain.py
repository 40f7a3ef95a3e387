"""Speaker embeddings in ``Brain.fit``, validated on trials of unseen speakers."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import speechbrain as sb
import torch
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import Tensor

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.augmentation import list_recordings
from sb_espnet_ext.data.utterance import Split, Utterance
from sb_espnet_ext.speechbrain.augmenting_brain import AugmentingBrain
from sb_espnet_ext.speechbrain.datasets import LazyDataset, read_waveform
from sb_espnet_ext.speechbrain.pretrained import EMBEDDING_YAML
from sb_espnet_ext.tasks.speaker.crop_ranges import CropRanges
from sb_espnet_ext.tasks.speaker.data import SpeakerData
from sb_espnet_ext.tasks.speaker.metrics import compute_cosine_scores, compute_detection_metrics
from sb_espnet_ext.tasks.speaker.objective import load_speeds, load_warmup, warm_up_margin


class SpeakerBrain(AugmentingBrain[SpeakerData]):
    """Trains ``embedding_model`` through ``classifier``.

    A batch has ``wav``, and in training ``target``.
    """

    SELECTION_METRIC = "EER"
    INFERENCE_YAML = EMBEDDING_YAML
    debug_batches: int

    def list_noise(self) -> list[Utterance]:
        """Return entire files, since no trial contains noise."""
        return list_recordings(recording.path for recording in self.data.noise)

    def compute_forward(self, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the cosines with the training speakers, or in validation the embeddings."""
        embeddings = self.modules.embedding_model(*self.compute_features(batch, stage))
        return self.modules.classifier(embeddings) if stage == sb.Stage.TRAIN else embeddings

    def compute_objectives(self, predictions: Tensor, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the recipe's ``compute_cost``, or in validation collect the embeddings."""
        if stage == sb.Stage.TRAIN:
            if any(warmup := getattr(self.hparams, "margin_warmup", ())):
                step_count = max(1, self.steps_per_epoch * self.hparams.number_of_epochs)
                warm_up_margin(self.hparams.compute_cost, warmup, self.optimizer_step / step_count)
            targets = self.replicate_labels(batch.target, stage)
            return self.hparams.compute_cost(predictions, targets.unsqueeze(1))
        self.embeddings.append(predictions.flatten(1).float().cpu())
        return predictions.new_zeros(())  # the classifier has no class for these speakers

    def on_stage_start(self, stage: sb.Stage, epoch: int | None = None) -> None:
        super().on_stage_start(stage, epoch)
        self.embeddings: list[Tensor] = []
        # --debug stops a stage at batch number debug_batches, but the trials need all embeddings.
        self.debug_batches = abs(self.debug_batches) * (1 if stage == sb.Stage.TRAIN else -1)

    def get_metric_tolerance(self, best_value: float) -> float:
        """Return the standard error of the EER ``best_value``, in percent."""
        return math.sqrt(best_value * (100 - best_value) / self.data.valid.is_target.sum())

    def compute_metrics(self, stage: sb.Stage, loss: float) -> dict[str, float]:
        if stage == sb.Stage.TRAIN:
            return {"loss": loss}
        scores = compute_cosine_scores(torch.cat(self.embeddings), self.data.valid.pairs)
        return {"EER": 100 * compute_detection_metrics(scores, self.data.valid.is_target).eer}

    @classmethod
    def get_data_overrides(
        cls, data: SpeakerData, recipe: Recipe, count_steps: Callable[[int], int]
    ) -> dict[str, Any]:
        load_warmup(recipe)  # refuses an invalid one before training
        return {"speakers": len(data.speakers) * len(load_speeds(recipe))}

    def create_dataset(self, split: Split) -> DynamicItemDataset:
        rate, crop_seconds = self.hparams.sample_rate, self.hparams.crop_seconds
        if split == "train":
            speeds = getattr(self.hparams, "speaker_speeds", [100])
            return create_training_set(self.data, rate, crop_seconds, speeds)
        # Without gradients, two crop lengths need no more memory than a training batch.
        dataset = DynamicItemDataset(
            {
                item.id: {"segment": replace(item, seconds=min(item.seconds, 2 * crop_seconds))}
                for item in self.data.valid.utterances
            }
        )
        dataset.add_dynamic_item(partial(read_waveform, sample_rate=rate), "segment", "wav")
        dataset.set_output_keys(["wav"])
        return dataset


def create_training_set(
    data: SpeakerData, sample_rate: int, crop_seconds: float, speeds: Sequence[int] = (100,)
) -> DynamicItemDataset:
    """Return random crops. A shorter utterance is kept entire, and its padding is masked."""
    targets = {speaker: index for index, speaker in enumerate(data.speakers)}
    segments = CropRanges(data.train, crop_seconds)
    dataset = LazyDataset(partial(_create_item, segments, targets), len(segments))
    read_item = partial(
        _read_item,
        sample_rate=sample_rate,
        seconds=crop_seconds,
        speeds=speeds,
        speaker_count=len(targets),
    )
    dataset.add_dynamic_item(read_item, takes=["segment", "speaker"], provides=["wav", "target"])
    dataset.set_output_keys(["wav", "target"])
    return dataset


def _create_item(segments: CropRanges, targets: dict[str, int], index: int) -> dict[str, Any]:
    segment = segments[index]
    return {"id": segment.id, "segment": segment, "speaker": targets[str(segment.speaker)]}


def _read_item(
    segment: Utterance,
    speaker: int,
    sample_rate: int,
    seconds: float,
    speeds: Sequence[int],
    speaker_count: int,
) -> tuple[Tensor, int]:
    """Return a crop at a random speed, and its class. Reading at another rate changes the speed."""
    index = random.randrange(len(speeds)) if len(speeds) > 1 else 0
    factor = speeds[index] / 100
    waveform = _read_crop(segment, round(sample_rate / factor), seconds * factor)
    return waveform[: round(seconds * sample_rate)], speaker + index * speaker_count


def _read_crop(segment: Utterance, sample_rate: int, seconds: float) -> Tensor:
    seconds = min(seconds, segment.seconds)
    start = segment.start + random.uniform(0, segment.seconds - seconds)
    waveform = read_waveform(replace(segment, start=start, seconds=seconds), sample_rate)
    return waveform[: round(seconds * sample_rate)]
