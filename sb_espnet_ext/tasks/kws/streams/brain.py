"""Keyword spotting in continuous audio, in ``Brain.fit``.

The loss pools over time (Sun et al., "Max-Pooling Loss Training of Long Short-Term Memory Networks
for Small-Footprint Keyword Spotting", SLT 2016), so it needs no alignment.
"""

import math
import random
from dataclasses import fields
from functools import partial
from typing import Any

import speechbrain as sb
import torch
import torch.nn.functional as F
from speechbrain.dataio.dataset import DynamicItemDataset
from torch import Tensor

from sb_espnet_ext.data.synthesis.streams import StreamMixer, StreamSettings, StreamSources
from sb_espnet_ext.data.utterance import Split, Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.export.tenet import check_streamable
from sb_espnet_ext.speechbrain.pretrained import ENCODER_YAML
from sb_espnet_ext.tasks.kws.brain import LabelBrain

MAX_DELAY_SECONDS = 0.36  # from a keyword's end to its detection
POOLED_FRAMES = 12  # in each such window, the frame with the largest error enters the loss
SECONDS_PER_KEYWORD = 1.6  # of training stream in an epoch


class SpottingBrain(LabelBrain):
    """Trains ``model``, a causal TENet whose first class is the background.

    A batch has ``wav`` and ``words``, which has a row of label index, start and end in seconds for
    each keyword.
    """

    INFERENCE_YAML = ENCODER_YAML

    def __init__(self, hparams: dict[str, Any], run_options: Any, data: StreamSources) -> None:
        check_streamable(hparams["compute_features"], hparams["model"])
        super().__init__(hparams, run_options, data)

    def list_noise(self) -> list[Utterance]:
        return list(self.data.select_split("train").noise)

    def compute_forward(self, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the log-probabilities, ``[batch, frames, classes]``."""
        features, _ = self.compute_features(batch, stage)  # streams are of equal length
        return self.modules.model(features).float().log_softmax(2)

    def compute_objectives(self, predictions: Tensor, batch: Any, stage: sb.Stage) -> Tensor:
        """Return the weighted false-alarm loss plus the loss of each keyword's best frames."""
        words = self.replicate_labels(batch.words.data, stage)
        labels, start, end = words[..., 0].long(), words[..., 1:2], words[..., 2:]
        _, frame_count, class_count = predictions.shape
        # Each frame's time before speed perturbation.
        frame_seconds = self.hparams.stream_seconds / frame_count
        times = torch.arange(frame_count, device=self.device) * frame_seconds
        is_in_window = (times >= start) & (times <= end + MAX_DELAY_SECONDS)
        is_in_window &= (labels > 0).unsqueeze(2)  # [batch, words, frames]

        is_allowed = is_in_window.mT.float() @ F.one_hot(labels, class_count).float() > 0
        is_allowed[..., 0] = True
        frame_errors = -predictions.masked_fill(~is_allowed, -torch.inf).logsumexp(2)
        pooled_errors = F.max_pool1d(frame_errors, POOLED_FRAMES, ceil_mode=True)
        loss = self.hparams.false_alarm_weight * pooled_errors.mean()

        # Rows without a keyword get a length of 0: selecting rows would synchronize with a GPU.
        is_keyword = is_in_window.any(2).flatten()
        scores = predictions.mT.take_along_dim(labels.unsqueeze(2), 1)  # [batch, words, frames]
        scores = scores.masked_fill(~is_in_window, -torch.inf)
        best_frames = scores.topk(self.hparams.firing_frames).indices
        best_predictions = predictions.take_along_dim(best_frames.flatten(1).unsqueeze(2), 1)
        targets = labels.unsqueeze(2).expand_as(best_frames).flatten(0, 1)
        has_keyword = is_keyword.any()
        keyword_loss = self.hparams.compute_cost(
            best_predictions.view(*targets.shape, class_count),
            targets,
            (is_keyword | ~has_keyword).float(),  # a mean over no rows would be NaN
        )
        if stage != sb.Stage.TRAIN:
            windowed = predictions.unsqueeze(1).masked_fill(~is_in_window.unsqueeze(3), -torch.inf)
            peaks = windowed.amax(2).flatten(0, 1)[is_keyword]
            self.accuracy.append(peaks[None, :, 1:], labels.flatten()[None, is_keyword] - 1)
        return loss + has_keyword * keyword_loss

    def create_dataset(self, split: Split) -> DynamicItemDataset:
        """Return streams that contain each keyword clip about once; in training, new each epoch."""
        sources, seconds = self.data.select_split(split), self.hparams.stream_seconds
        longest = max(sources.clips, key=lambda clip: clip.seconds)
        if longest.seconds > seconds / 2:
            raise InputError(
                f"{longest.path}: lasts {longest.seconds:.1f} s, and a keyword may last half of "
                f"stream_seconds, which is {seconds:g}"
            )
        settings = StreamSettings(*(getattr(self.hparams, f.name) for f in fields(StreamSettings)))
        mixer = StreamMixer(sources, self.hparams.sample_rate, settings)
        count = math.ceil(len(sources.clips) * SECONDS_PER_KEYWORD / seconds)
        dataset = DynamicItemDataset(
            {str(index): {"seed": None if split == "train" else index} for index in range(count)}
        )
        dataset.add_dynamic_item(partial(_sample_stream, mixer=mixer), "seed", ["wav", "words"])
        dataset.set_output_keys(["wav", "words"])
        return dataset

    def get_loader_options(self, dataset: Any, split: Split) -> dict[str, Any]:
        return {"batch_size": self.hparams.batch_size}  # the streams are random already


def _sample_stream(seed: int | None, mixer: StreamMixer) -> tuple[Tensor, Tensor]:
    rng = random.Random(random.getrandbits(64) if seed is None else seed)
    samples, keywords = mixer.sample_stream(rng)
    # With a row of background, since SpeechBrain cannot pad an empty list.
    return torch.from_numpy(samples), torch.tensor([*keywords, (0, 0, 0)], dtype=torch.float32)
