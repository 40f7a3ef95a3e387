"""The base class of the Brains whose recipes add reverberation and noise."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import speechbrain as sb

from sb_espnet_ext.data.corpora.augmentation import list_room_responses
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.speechbrain.brain import RecipeBrain
from sb_espnet_ext.speechbrain.noise import AudioBank

REDRAW_INTERVAL = 2000  # batches, between subsets of a bank that cannot hold all its recordings


class AugmentingBrain[Data](RecipeBrain[Data]):
    """Fills the recipe's ``noise_bank`` and ``response_bank``, if it has them."""

    def __init__(self, hparams: dict[str, Any], run_options: Any, data: Data) -> None:
        super().__init__(hparams, run_options, data)
        self._banks: list[AudioBank] = [v for v in hparams.values() if isinstance(v, AudioBank)]
        if "noise_bank" in hparams:
            hparams["noise_bank"].fill(self.list_noise(), hparams["sample_rate"])
        if hparams.get("rir_folder") is not None:
            responses = list_room_responses(Path(str(hparams["rir_folder"])).expanduser())
            hparams["response_bank"].fill(responses, hparams["sample_rate"])

    def list_noise(self) -> Sequence[Utterance]:
        """Return the noise that may be added to training audio."""
        return []

    def compute_features(self, batch: Any, stage: sb.Stage) -> Any:
        if stage == sb.Stage.TRAIN:
            # From the position in the run, so that a resumed run holds the same subsets.
            seed = hash((int(self._epoch_seed), self.step // REDRAW_INTERVAL))
            for bank in self._banks:
                bank.redraw(seed)
        return super().compute_features(batch, stage)
