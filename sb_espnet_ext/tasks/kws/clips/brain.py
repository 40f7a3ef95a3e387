"""Keyword classification in ``Brain.fit``."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import speechbrain as sb
import torch
from speechbrain.dataio.dataset import DynamicItemDataset
from speechbrain.dataio.encoder import CategoricalEncoder
from torch import Tensor

from sb_espnet_ext.data.utterance import Split, Utterance, select_split
from sb_espnet_ext.speechbrain.datasets import AudioCache, read_waveform
from sb_espnet_ext.speechbrain.pretrained import EMBEDDING_YAML
from sb_espnet_ext.tasks.kws.brain import LabelBrain


class KeywordBrain(LabelBrain):
    """Trains ``embedding_model`` and ``classifier``. A batch has ``wav`` and ``target``."""

    INFERENCE_YAML = f"""{EMBEDDING_YAML}  classifier: !ref <classifier>

label_encoder: !new:speechbrain.dataio.encoder.CategoricalEncoder
"""

    def list_noise(self) -> Sequence[Utterance]:
        return list(self.data.noise)

    def compute_forward(self, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the log-probabilities, ``[batch, 1, classes]``."""
        embeddings = self.modules.embedding_model(*self.compute_features(batch, stage))
        return self.modules.classifier(embeddings)

    def compute_objectives(self, predictions: Tensor, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the recipe's ``compute_cost``, and in validation update the accuracy."""
        targets = self.replicate_labels(batch.target, stage).unsqueeze(1)
        if stage != sb.Stage.TRAIN:
            self.accuracy.append(predictions.transpose(0, 1), targets.T)
        return self.hparams.compute_cost(predictions, targets)

    def create_dataset(self, split: Split) -> DynamicItemDataset:
        targets = {label: index for index, label in enumerate(self.data.labels)}
        clips, rate = select_split(self.data.clips, split), self.hparams.sample_rate
        dataset = DynamicItemDataset(
            {clip.id: {"clip": clip, "target": targets[str(clip.label)]} for clip in clips}
        )
        read_clip = partial(read_waveform, sample_rate=rate)
        if split == "train":
            read_clip = partial(
                _read_shifted,
                cache=AudioCache(clips, rate, getattr(self.hparams, "memory_gigabytes", 0)),
                min_length=round(self.hparams.clip_seconds * rate),
                max_shift=round(self.hparams.max_shift_seconds * rate),
                gain_db=self.hparams.gain_db,
            )
        dataset.add_dynamic_item(read_clip, takes="clip", provides="wav")
        dataset.set_output_keys(["wav", "target"])
        return dataset

    def create_label_encoders(self) -> dict[str, Any]:
        encoder = CategoricalEncoder()
        encoder.update_from_iterable(self.data.labels)
        return {"label_encoder": encoder}


def _read_shifted(
    clip: Utterance, cache: AudioCache, min_length: int, max_shift: int, gain_db: Sequence[float]
) -> Tensor:
    """Apply a random gain and shift. SpeechBrain's augmenters use one shift for a whole batch."""
    samples, gain = cache.read_samples(clip), 10 ** (random.uniform(*gain_db) / 20)
    padding = max(0, min_length - len(samples))
    # A short clip may be trimmed tightly, so its padding reduces how much of it may be cropped.
    max_crop = min(max(0, max_shift - padding), len(samples) // 4)
    offset = random.randint(-max_crop, padding + max_crop)
    shifted = np.zeros(len(samples) + padding, np.float32)
    source = samples[max(0, -offset) : len(shifted) - offset]
    np.multiply(source, gain, out=shifted[max(0, offset) :][: len(source)])
    return torch.from_numpy(shifted)
