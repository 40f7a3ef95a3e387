"""The data of speaker verification: training speakers, and trials of other speakers."""

import json
import logging
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.set_names import SetSelector, format_names
from sb_espnet_ext.data.corpora.splits import SetMember, assign_splits, hold_out_speakers
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Split,
    Utterance,
    collect_speakers,
    get_test_set_name,
    group_by_test_set,
    require_field,
    select_split,
    strip_speed_factor,
    sum_hours,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.filesystem import write_text_atomically
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.tasks.speaker.crop_ranges import CropRanges
from sb_espnet_ext.tasks.speaker.trials import Trial, Trials, read_trials, sample_trials
from sb_espnet_ext.training.cache import read_json_record
from sb_espnet_ext.training.finished_run import read_plain_recipe
from sb_espnet_ext.training.run_directory import RunDirectory

MIN_TRIAL_SPEAKERS = 2
EXCLUSIONS_FILE = "exclusions.json"

logger = logging.getLogger(__name__)


class Exclusions(NamedTuple):
    """How ``test_folder`` or ``trials_file`` changes the training data."""

    has_explicit_test: bool = False  # the speakers that the default rule holds out then train
    keys: Sequence[str] = ()  # "corpus index/id" of each utterance that is removed


@dataclass(frozen=True)
class SpeakerData:
    """No speaker of ``train`` is in a trial, unless a later test has replaced the run's first."""

    speakers: list[str]
    train: list[Utterance]
    valid: Trials
    test: Trials
    noise: list[Utterance]
    is_speaker_independent: bool = True
    exclusions: Exclusions = field(default_factory=Exclusions)

    def list_crop_ranges(self, crop_seconds: float) -> list[Utterance]:
        """Divide the training audio into segments, each the range of one random crop."""
        return list(CropRanges(self.train, crop_seconds))


def find_test_set_rows(trials: Trials) -> dict[str, NDArray[np.intp]]:
    """Return the rows of ``trials.pairs`` for each test set."""
    names = [get_test_set_name(utterance) for utterance in trials.utterances]
    first_names = np.array(names, dtype=object)[trials.pairs[:, 0]]
    return {name: np.flatnonzero(first_names == name) for name in dict.fromkeys(names)}


def prepare_data(recipe: Recipe, run: RunDirectory) -> SpeakerData:
    """A run keeps the training data that its first test left, so that it can take another test."""
    record = run.cache_directory / EXCLUSIONS_FILE
    data = read_speaker_data(recipe, _read_exclusions(record, run) if run.is_resumed else None)
    run.initialize([*data.train, *data.valid.utterances, *data.noise])
    write_text_atomically(record, json.dumps(data.exclusions._asdict()))
    return data


def _read_exclusions(record: Path, run: RunDirectory) -> Exclusions | None:
    if fields := read_json_record(record):
        return Exclusions(**fields)
    stored = read_plain_recipe(run.path)  # version 0.2.0 kept no record
    has_test = stored.get_paths("test_folder") or stored.get_paths("trials_file")
    return None if has_test else Exclusions()


def read_speaker_data(recipe: Recipe, exclusions: Exclusions | None = None) -> SpeakerData:
    """Read and check a speaker recipe's data. ``exclusions`` replace those of its test."""
    counts = recipe.load_values("valid_trials", "test_trials")
    reader = CorpusReader(recipe)
    more_directories = recipe.get_paths("more_data_folders")
    test_directory = recipe.get_optional_path("test_folder")
    *corpora, test_corpus, noise = reader.remove_invalid(
        *(_read_speaker_corpus(reader, directory) for directory in (None, *more_directories)),
        _read_speaker_corpus(reader, test_directory, SetSelector(purpose="all"))
        if test_directory
        else [],
        reader.read_noise(),
    )
    test, required = None, Exclusions()
    if (trials_file := recipe.get_optional_path("trials_file")) or test_directory:
        source = test_corpus if test_directory else corpora[0]
        test = create_test_trials(source, trials_file, counts["test_trials"])
        required = Exclusions(True, _find_test_data(reader, corpora, test.utterances))
    exclusions = exclusions or required
    if exclusions.has_explicit_test and not test:
        raise InputError("this run has no test speakers: pass --test_folder or --trials_file")
    excluded, conflicting = set(exclusions.keys), set(required.keys) - set(exclusions.keys)
    conflicting_audio = set()
    for index, corpus in enumerate(corpora):
        keyed = [(f"{index}/{item.id}", item) for item in corpus]
        conflicting_audio |= {
            (item.source, item.start) for key, item in keyed if key in conflicting
        }
        corpora[index] = [item for key, item in keyed if key not in excluded]

    train: list[Utterance] = []
    sampled: dict[Split, list[Trial]] = {"valid": [], "test": []}
    max_valid_speakers = reader.load_optional_value("valid_speakers")
    corpora = [_limit_validation(_separate_speakers(item), max_valid_speakers) for item in corpora]
    for index, corpus in enumerate(reader.remove_duplicates(*corpora)):
        if len(corpora) > 1:  # they may use the same names for different people
            corpus = [
                replace(item, id=f"{index + 1}/{item.id}", speaker=f"{index + 1}/{item.speaker}")
                for item in corpus
            ]
        train += select_split(corpus, "train")
        for split, trials in sampled.items():
            is_replaced = exclusions.has_explicit_test and split == "test"
            count = 0 if is_replaced else counts[f"{split}_trials"] // len(corpora)
            # Within a corpus, since the channel alone would distinguish two corpora.
            held_out = select_split(corpus, split)
            sample = _sample_each_test_set if split == "test" else sample_trials
            corpus_trials = sample(held_out, count)
            trials += corpus_trials
            if not corpus_trials:  # what the default rule took from the training data returns
                train += (utterance for utterance in held_out if utterance.subset is None)

    data = SpeakerData(
        sorted({str(utterance.speaker) for utterance in train}),
        train,
        Trials.from_pairs(sampled["valid"]),
        test or Trials.from_pairs(sampled["test"]),
        select_split(noise, "train"),
        conflicting_audio.isdisjoint((item.source, item.start) for item in train),
        exclusions,
    )
    _check_data(data, reader.directory)
    return data


def _read_speaker_corpus(
    reader: CorpusReader, directory: Path | None, selector: SetSelector | None = None
) -> list[Utterance]:
    corpus = reader.read_corpus("speaker", "speaker", directory, selector, MIN_TRIAL_SPEAKERS)
    return require_field("speaker", corpus, directory or reader.directory)


def create_test_trials(corpus: Sequence[Utterance], trials_file: Path | None, count: int) -> Trials:
    """Read ``trials_file``, whose trials are one test set, or sample from each test set."""
    if trials_file is None:
        return Trials.from_pairs(_sample_each_test_set(corpus, count))
    trials = read_trials(trials_file, corpus)
    return replace(trials, utterances=[replace(item, subset=None) for item in trials.utterances])


def _sample_each_test_set(utterances: Sequence[Utterance], count: int) -> list[Trial]:
    trials = []
    groups = group_by_test_set(utterances)
    for name, group in groups.items():
        set_trials = sample_trials(group, count // len(groups))
        if count and not set_trials and group[0].subset:
            logger.warning("The test set %s has too few speakers or files for trials", name)
        trials += set_trials
    return trials


def _find_test_data(
    reader: CorpusReader, corpora: Sequence[list[Utterance]], test: Sequence[Utterance]
) -> list[str]:
    """Return the keys of an explicit test's speakers in ``corpora``, and of copies of its audio."""
    speakers = collect_speakers(test)
    keys: list[str] = []
    for index, corpus in enumerate(corpora):
        if shared := speakers & collect_speakers(corpus):
            logger.warning("%d test speakers are in corpus %d", len(shared), index + 1)
        others = [item for item in corpus if strip_speed_factor(str(item.speaker)) not in shared]
        kept = set(others) - reader.find_duplicates(others, test, "only tested on")
        keys += (f"{index}/{item.id}" for item in corpus if item not in kept)
    return keys


def _separate_speakers(corpus: Sequence[Utterance]) -> list[Utterance]:
    """Keep each speaker in one split: train if it is there, and otherwise test.

    The speaker's other utterances are unused, unless the default rule took them from training.
    """
    speakers = {split: collect_speakers(select_split(corpus, split)) for split in SPLITS}
    seen = {
        "train": set(),
        "test": speakers["train"],
        "valid": speakers["train"] | speakers["test"],
    }
    separated = []
    unused_speakers = set()
    for utterance in corpus:
        speaker = strip_speed_factor(str(utterance.speaker))
        if speaker not in seen[utterance.split]:
            separated.append(utterance)
        elif utterance.subset is None and speaker in speakers["train"]:
            separated.append(replace(utterance, split="train"))
        else:
            unused_speakers.add(speaker)
    if unused_speakers:
        logger.warning(
            "%d speakers are in several splits, so their held-out utterances are unused: %s",
            len(unused_speakers),
            format_names(unused_speakers),
        )
    if unused_speakers and speakers["valid"] and speakers["valid"] <= seen["valid"]:
        # As in SpeechBrain's VoxCeleb recipe, whose dev.csv has the training speakers.
        members = [SetMember(replace(item, split="train"), item.split) for item in separated]
        return assign_splits(
            members, ["valid"], hold_out_speakers(speakers["train"], MIN_TRIAL_SPEAKERS)
        )
    return separated


def _limit_validation(corpus: list[Utterance], max_speakers: int | None) -> list[Utterance]:
    """Return the speakers beyond ``max_speakers`` that the default rule held out to training."""
    valid = select_split(corpus, "valid")
    speakers = collect_speakers(utterance for utterance in valid if utterance.subset is None)
    if max_speakers is None or len(speakers) <= max_speakers:
        return corpus
    if max_speakers < MIN_TRIAL_SPEAKERS:
        raise InputError(
            f"valid_speakers must be at least {MIN_TRIAL_SPEAKERS}, found {max_speakers}"
        )
    surplus = set(random.Random(0).sample(sorted(speakers), len(speakers) - max_speakers))
    return [
        replace(item, split="train")
        if item.subset is None and strip_speed_factor(str(item.speaker)) in surplus
        else item
        for item in corpus
    ]


def _check_data(data: SpeakerData, directory: Path) -> None:
    if len(data.speakers) < 2:
        raise InputError(
            f"{directory}: training needs at least two speakers, found {data.speakers}"
        )
    sizes = len(data.speakers), len(data.train), sum_hours(data.train)
    logger.info("train: %d speakers, %d utterances, %.2f h", *sizes)
    for split, trials in (("valid", data.valid), ("test", data.test)):
        if not trials.has_both_classes():
            raise InputError(
                f"{directory}: cannot sample {split} trials; they need two unseen speakers, one of "
                "them with two files. Provide at least 6 speakers, or directories train, valid "
                "and test"
            )
        logger.info(
            "%s: %d trials of %d speakers", split, len(trials.pairs), trials.count_speakers()
        )
