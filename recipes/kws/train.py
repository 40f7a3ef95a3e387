#!/usr/bin/env python3
"""Train a keyword classifier or a streaming spotter in SpeechBrain's loop.

    python train.py kws/tenet12 --data_folder DATA --output_folder OUT [--key value ...]

The first argument is a shipped recipe or a YAML file, whose key ``task`` selects one of the Brains
below. Copy this script and edit them; docs/api.md lists what their base classes provide.
"""

import speechbrain as sb
from speechbrain.dataio.batch import PaddedBatch
from torch import Tensor

from sb_espnet_ext.cli.main import run_training_script
from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain
from sb_espnet_ext.tasks.kws.streams.brain import SpottingBrain


class ClipBrain(KeywordBrain):
    """For ``task: kws``."""

    def compute_forward(self, batch: PaddedBatch, stage: sb.Stage) -> Tensor:
        features, lengths = self.compute_features(batch, stage)  # [batch, frames, bins]
        embeddings = self.modules.embedding_model(features, lengths)  # [batch, 1, channels]
        return self.modules.classifier(embeddings)  # [batch, 1, classes]

    def compute_objectives(
        self, predictions: Tensor, batch: PaddedBatch, stage: sb.Stage
    ) -> Tensor:
        loss = super().compute_objectives(predictions, batch, stage)  # the YAML's compute_cost
        # Add loss terms here. The targets are self.replicate_labels(batch.target, stage).
        return loss


class StreamBrain(SpottingBrain):
    """For ``task: spotting``."""

    def compute_objectives(
        self, predictions: Tensor, batch: PaddedBatch, stage: sb.Stage
    ) -> Tensor:
        loss = super().compute_objectives(predictions, batch, stage)  # max-pooling over time
        # Add loss terms here. The predictions are log-probabilities, [batch, frames, classes].
        return loss


if __name__ == "__main__":
    raise SystemExit(run_training_script(ClipBrain, StreamBrain))
