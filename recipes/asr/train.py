#!/usr/bin/env python3
"""Train a CTC recognizer in SpeechBrain's loop.

    python train.py asr/tdnnf_small --data_folder DATA --output_folder OUT [--key value ...]

The first argument is a shipped recipe or a YAML file. Copy this script and edit the Brain;
docs/api.md lists what its base class provides.
"""

import speechbrain as sb
from speechbrain.dataio.batch import PaddedBatch
from torch import Tensor

from sb_espnet_ext.cli.main import run_training_script
from sb_espnet_ext.tasks.asr.brain import CTCBrain


class RecognitionBrain(CTCBrain):
    def compute_forward(self, batch: PaddedBatch, stage: sb.Stage) -> tuple[Tensor, Tensor]:
        features, lengths = self.compute_features(batch, stage)  # [batch, frames, bins]
        log_probs = self.modules.model(features, lengths)  # [batch, frames / subsampling, tokens]
        return log_probs, self.hparams.model.output_lengths(features, lengths, log_probs)

    def compute_objectives(
        self, predictions: tuple[Tensor, Tensor], batch: PaddedBatch, stage: sb.Stage
    ) -> Tensor:
        loss = super().compute_objectives(predictions, batch, stage)  # the YAML's compute_cost
        # Add loss terms here. The targets are self.replicate_labels(batch.tokens.data, stage).
        return loss


if __name__ == "__main__":
    raise SystemExit(run_training_script(RecognitionBrain))
