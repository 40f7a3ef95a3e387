"""Noise for recognition: added to speech, and alone with an empty transcript."""

import random
from collections.abc import Sequence
from dataclasses import replace

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio_validation import CorpusFile
from sb_espnet_ext.data.corpora.augmentation import list_recordings
from sb_espnet_ext.data.corpora.noise import list_training_paths
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError


def read_training_noise(
    recipe: Recipe, invalid: dict[CorpusFile, str] | None = None
) -> list[Utterance]:
    """Return the entire files of ``noise_folder``, since no test utterance contains them."""
    directory = recipe.get_optional_path("noise_folder") if "noise_folder" in recipe.keys else None
    if directory is None:
        return []
    if paths := list_training_paths(directory):
        return list_recordings(paths, invalid)
    raise InputError(f"noise_folder {directory} contains no audio files to train on")


def sample_noise_items(
    recipe: Recipe, noise: Sequence[Utterance], train: Sequence[Utterance]
) -> list[Utterance]:
    """Return ``noise_only_share`` segments for each training utterance, of similar durations."""
    share = recipe.load_optional_value("noise_only_share", 0)
    if not 0 <= share <= 1:
        raise InputError(f"noise_only_share: expected a number from 0 to 1, found {share}")
    if not noise:
        return []
    rng, items = random.Random(0), []
    recordings = rng.choices(noise, [item.seconds for item in noise], k=round(share * len(train)))
    for index, recording in enumerate(recordings):
        seconds = min(recording.seconds, rng.choice(train).seconds)
        start = rng.uniform(0, recording.seconds - seconds)
        items.append(
            replace(recording, id=f"_noise_:{index}", start=start, seconds=seconds, text="")
        )
    return items
