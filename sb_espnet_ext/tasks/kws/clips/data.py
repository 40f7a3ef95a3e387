"""The data of keyword classification: the keywords, other words as one class, and silence."""

import logging
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.file_names import NOISE_SUBDIRECTORY
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Split,
    Utterance,
    check_speaker_independence,
    format_split_sizes,
    select_split,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.tasks.kws.corpus import check_clips, read_keyword_corpus
from sb_espnet_ext.training.run_directory import RunDirectory

UNKNOWN_LABEL = "_unknown_"
SILENCE_LABEL = "_silence_"
MAX_CLIP_SECONDS = 60

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class KeywordData:
    """The classes in the order of the logits, their clips, and noise for augmentation."""

    labels: list[str]
    clips: list[Utterance]
    noise: list[Utterance]
    is_speaker_independent: bool | None = None


def prepare_data(recipe: Recipe, run: RunDirectory) -> KeywordData:
    data = read_keyword_data(recipe)
    has_noise_augmentation = recipe.toolkit == "speechbrain" or (
        "noise_probability" in recipe.keys and recipe.load_value("noise_probability") > 0
    )
    run.initialize(data.clips + data.noise if has_noise_augmentation else data.clips)
    return data


def read_keyword_data(recipe: Recipe) -> KeywordData:
    """Read and check the data that a keyword recipe names."""
    settings = recipe.load_values("unknown_percentage", "silence_percentage", "clip_seconds")
    for key in ("unknown_percentage", "silence_percentage"):
        if not isinstance(settings[key] or 0, int | float) or (settings[key] or 0) < 0:
            raise InputError(f"{key} must be a number of at least 0, found {settings[key]!r}")
    reader = CorpusReader(recipe)
    directory = reader.directory
    keywords, all_clips = read_keyword_corpus(reader)
    rule = f"a keyword clip may last {MAX_CLIP_SECONDS} s; split it into one clip for each word"
    reader.limit_duration(all_clips, MAX_CLIP_SECONDS, rule)
    all_clips, noise = reader.filter_utterances(all_clips, reader.read_noise())

    clips = [
        clip
        for split in SPLITS
        for clip in select_clips(
            all_clips,
            keywords,
            noise,
            split,
            settings["unknown_percentage"],
            settings["silence_percentage"],
            settings["clip_seconds"],
        )
    ]
    labels = keywords + sorted({str(clip.label) for clip in clips} - set(keywords))
    if len(labels) < 2:
        raise InputError(
            f"{directory}: at least two classes are needed, found {labels}; "
            "data_folder is the directory that contains one subdirectory for each word"
        )
    check_clips(clips, labels, directory)
    logger.info("%d classes: %s", len(labels), ", ".join(labels))
    logger.info(format_split_sizes(clips))
    is_independent = check_speaker_independence(all_clips)
    return KeywordData(labels, clips, select_split(noise, "train"), is_independent)


def select_clips(
    all_clips: Sequence[Utterance],
    keywords: Sequence[str],
    noise: Sequence[Utterance],
    split: Split,
    unknown_percentage: float | None,
    silence_percentage: float | None,
    clip_seconds: float,
) -> list[Utterance]:
    """Return a split's keyword clips, with a sample of the other words and of silence."""
    # Not the recipe's seed: runs with different seeds are scored on the same clips.
    rng = random.Random(split)
    known = [clip for clip in select_split(all_clips, split) if clip.label in keywords]
    unknown = [clip for clip in select_split(all_clips, split) if clip.label not in keywords]
    if unknown_percentage is not None:
        count = math.ceil(len(known) * unknown_percentage / 100)
        unknown = rng.sample(unknown, min(count, len(unknown)))
    clips = known + [replace(clip, label=UNKNOWN_LABEL) for clip in unknown]
    count = math.ceil(len(known) * (silence_percentage or 0) / 100)
    silence = _sample_silence(noise, split, count, clip_seconds, rng)
    # Each test set gets its share of the silence.
    subsets = (known[index * len(known) // count].subset for index in range(count))
    return clips + [replace(clip, subset=name) for clip, name in zip(silence, subsets, strict=True)]


def _sample_silence(
    noise: Sequence[Utterance], split: Split, count: int, seconds: float, rng: random.Random
) -> list[Utterance]:
    """Return segments of the split's background noise, at gains from 0 to -80 dB."""
    noise = select_split(noise, split)
    if count and not noise:
        raise InputError(
            f"silence_percentage needs recordings of background noise: add a {NOISE_SUBDIRECTORY} "
            "subdirectory to the data, or set noise_folder"
        )
    return [
        replace(
            recording,
            id=f"{SILENCE_LABEL}:{split}:{index}",
            start=recording.start + rng.uniform(0, max(0, recording.seconds - seconds)),
            seconds=min(seconds, recording.seconds),
            gain=10 ** rng.uniform(-4, 0),
            label=SILENCE_LABEL,
        )
        for index, recording in enumerate(rng.choices(noise, k=count))
    ]
