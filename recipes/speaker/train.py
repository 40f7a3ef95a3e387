#!/usr/bin/env python3
"""Train speaker embeddings in SpeechBrain's loop.

    python train.py speaker/se_resnet_small --data_folder DATA --output_folder OUT [--key value ...]

The first argument is a shipped recipe or a YAML file. Copy this script and edit the Brain;
docs/api.md lists what its base class provides.
"""

import speechbrain as sb
from speechbrain.dataio.batch import PaddedBatch
from torch import Tensor

from sb_espnet_ext.cli.main import run_training_script
from sb_espnet_ext.tasks.speaker.brain import SpeakerBrain


class EmbeddingBrain(SpeakerBrain):
    def compute_forward(self, batch: PaddedBatch, stage: sb.Stage) -> Tensor:
        features, lengths = self.compute_features(batch, stage)  # [batch, frames, bins]
        embeddings = self.modules.embedding_model(features, lengths)  # [batch, size]
        if stage != sb.Stage.TRAIN:  # validation scores trials of speakers that have no class
            return embeddings
        return self.modules.classifier(embeddings)  # cosines, [batch, 1, speakers]

    def compute_objectives(
        self, predictions: Tensor, batch: PaddedBatch, stage: sb.Stage
    ) -> Tensor:
        loss = super().compute_objectives(predictions, batch, stage)  # the YAML's compute_cost
        # Add loss terms here. In training the targets are
        # self.replicate_labels(batch.target, stage).
        return loss


if __name__ == "__main__":
    raise SystemExit(run_training_script(EmbeddingBrain))
