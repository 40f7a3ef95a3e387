"""The cohort of score normalization: one mean embedding for each training speaker."""

import random
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from sb_espnet_ext.data.utterance import Utterance, group_by_speaker


def compute_cohort(
    embed: Callable[[Sequence[Utterance]], Tensor],
    train: Sequence[Utterance],
    speaker_count: int,
    files_per_speaker: int,
) -> Tensor:
    """Return the mean unit embedding of ``speaker_count`` speakers, ``[speakers, size]``.

    A speaker's files are the longest one, and a random sample of the others.
    """
    rng = random.Random(0)
    groups = group_by_speaker(sorted(train, key=lambda utterance: utterance.seconds))
    selected = [
        [longest, *rng.sample(others, min(max(files_per_speaker - 1, 0), len(others)))]
        for *others, longest in rng.sample(groups, min(speaker_count, len(groups)))
    ]
    embeddings = F.normalize(embed([utterance for group in selected for utterance in group]))
    return torch.stack([rows.mean(0) for rows in embeddings.split(list(map(len, selected)))])
