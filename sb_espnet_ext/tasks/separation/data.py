"""The data of separation: mixtures read from a LibriMix layout, or simulated from a corpus."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.librimix import (
    Mixture,
    find_split_directories,
    list_speakers,
    read_librimix,
)
from sb_espnet_ext.data.synthesis.mixtures import MIXTURE_TYPE, MixtureSimulator
from sb_espnet_ext.data.synthesis.output_sets import (
    describe_test_sets,
    list_output_sets,
    restore_subset,
)
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Split,
    check_speaker_independence,
    format_split_sizes,
    require_field,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.training.cache import prepare_once
from sb_espnet_ext.training.run_directory import RunDirectory

MIN_MIXTURE_SECONDS = 0.1
MAX_MIXTURE_SECONDS = 60  # attention's memory is quadratic in the length

logger = logging.getLogger(__name__)


def prepare_data(recipe: Recipe, run: RunDirectory) -> list[Mixture]:
    """Read or simulate a recipe's mixtures."""
    settings = recipe.load_values(
        "sample_rate", "max_speakers", "librimix_mode", "librimix_mixture"
    )
    reader, rate = CorpusReader(recipe), settings["sample_rate"]
    if directories := find_split_directories(reader.directory, rate, settings["librimix_mode"]):
        mixtures = _read_mixtures(reader, directories, settings["librimix_mixture"])
        _check_mixtures(mixtures, settings["max_speakers"])
        run.initialize([item for mixture in mixtures for item in mixture.list_utterances()])
    else:
        mixtures = _simulate_mixtures(reader, run)
    logger.info(format_split_sizes([mixture.audio for mixture in mixtures]))
    return mixtures


def select_mixtures(mixtures: Sequence[Mixture], split: Split) -> list[Mixture]:
    return [mixture for mixture in mixtures if mixture.audio.split == split]


def _read_mixtures(
    reader: CorpusReader, directories: list[Path], mixture_type: str
) -> list[Mixture]:
    mixtures = read_librimix(
        reader.directory, directories, mixture_type, reader.selector, reader.invalid
    )
    audio = [mixture.audio for mixture in mixtures]
    reader.limit_duration(audio, MAX_MIXTURE_SECONDS, f"a mixture may last {MAX_MIXTURE_SECONDS} s")
    sources = [source for mixture in mixtures for source in mixture.sources]
    audio, sources = reader.remove_invalid(audio, sources)
    kept = {*reader.remove_duplicates(audio)[0], *sources}
    mixtures = [item for item in mixtures if kept.issuperset((item.audio, *item.sources))]
    speakers = [utterance for mixture in mixtures for utterance in list_speakers(mixture)]
    is_independent = check_speaker_independence(speakers)
    return [replace(mixture, is_speaker_independent=is_independent) for mixture in mixtures]


def _simulate_mixtures(reader: CorpusReader, run: RunDirectory) -> list[Mixture]:
    recipe = reader.recipe
    simulator = MixtureSimulator(
        sample_rate=recipe.load_value("sample_rate"),
        seconds=recipe.load_value("mixture_seconds"),
        max_speakers=recipe.load_value("max_speakers"),
        counts={split: recipe.load_value(f"{split}_mixtures") for split in SPLITS},
        seed=recipe.load_value("mixture_seed"),
    )
    _check_duration("mixture_seconds", simulator.seconds)
    utterances = reader.read_corpus("speaker", "speaker", min_split_speakers=simulator.max_speakers)
    [utterances] = reader.filter_utterances(require_field("speaker", utterances, reader.directory))
    sets, directory = list_output_sets(utterances), run.cache_directory / "mixtures"
    cache_key = f"{simulator} {run.initialize(utterances)}{describe_test_sets(sets)}"
    is_independent = check_speaker_independence(utterances)
    prepare_once(directory, cache_key, lambda: simulator.write_corpus(sets, directory))
    directories = find_split_directories(directory, simulator.sample_rate, "")
    mixtures = read_librimix(directory, directories, MIXTURE_TYPE)
    _check_mixtures(mixtures, simulator.max_speakers)
    return [
        replace(item, audio=restore_subset(item.audio, sets), is_speaker_independent=is_independent)
        for item in mixtures
    ]


def _check_duration(name: object, seconds: float) -> None:
    if not MIN_MIXTURE_SECONDS <= seconds <= MAX_MIXTURE_SECONDS:
        raise InputError(
            f"{name}: a mixture may last from {MIN_MIXTURE_SECONDS} to {MAX_MIXTURE_SECONDS} s, "
            f"found {seconds:g} s"
        )


def _check_mixtures(mixtures: Sequence[Mixture], max_speakers: int) -> None:
    if empty_splits := set(SPLITS) - {mixture.audio.split for mixture in mixtures}:
        raise InputError(f"there are no mixtures for the splits {sorted(empty_splits)}")
    for mixture in mixtures:
        _check_duration(mixture.audio.path, mixture.audio.seconds)
        if len(mixture.sources) > max_speakers:
            raise InputError(
                f"{mixture.audio.path}: has {len(mixture.sources)} sources, and max_speakers is "
                f"{max_speakers}"
            )
