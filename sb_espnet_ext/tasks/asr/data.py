"""The data of speech recognition: transcribed utterances and their characters."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.synthesis.digit_strings import DIGIT_WORDS, write_digit_strings
from sb_espnet_ext.data.synthesis.output_sets import (
    describe_test_sets,
    list_output_sets,
    restore_subset,
)
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Utterance,
    check_speaker_independence,
    format_split_sizes,
    select_split,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr.noise import read_training_noise, sample_noise_items
from sb_espnet_ext.tasks.asr.tokens import Tokenizer, create_tokenizer
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.training.cache import prepare_once
from sb_espnet_ext.training.run_directory import RunDirectory

MAX_UTTERANCE_SECONDS = 120

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TranscribedData:
    """The characters and tokens of the training text, the utterances, and noise to add."""

    characters: list[str]
    utterances: list[Utterance]
    tokenizer: Tokenizer
    noise: list[Utterance]
    is_speaker_independent: bool | None = None


def prepare_data(recipe: Recipe, run: RunDirectory) -> TranscribedData:
    """Read and check a recognition recipe's data. Single digits are concatenated into strings."""
    settings = recipe.load_values("sample_rate", "hop_ms", "subsampling")
    counts = {split: recipe.load_value(f"{split}_strings") for split in SPLITS}
    reader, rate = CorpusReader(recipe), settings["sample_rate"]
    utterances = reader.read_corpus("speaker", "text")
    rule = (
        f"an utterance may last {MAX_UTTERANCE_SECONDS} s; segment it in a manifest, or with "
        "Kaldi's segments"
    )
    reader.limit_duration(utterances, MAX_UTTERANCE_SECONDS, rule)
    utterances, noise = reader.filter_utterances(
        utterances, read_training_noise(recipe, reader.invalid)
    )
    corpus_digest = run.initialize([*utterances, *noise])
    is_independent = check_speaker_independence(utterances)
    if all(item.text is None and item.label in DIGIT_WORDS for item in utterances):
        strings_directory = run.cache_directory / "digit_strings"
        sets = list_output_sets(utterances)
        prepare_once(
            strings_directory,
            f"{counts} {rate} {corpus_digest}{describe_test_sets(sets)}",
            lambda: write_digit_strings(sets, counts, rate, strings_directory),
        )
        strings = read_corpus(strings_directory, "speaker")
        utterances = [restore_subset(string, sets) for string in strings]
    _check_utterances(utterances, reader.directory)

    train = select_split(utterances, "train")
    tokenizer = create_tokenizer(recipe, [str(item.text) for item in train], run.cache_directory)
    _check_alignable(train, tokenizer, settings["hop_ms"] * settings["subsampling"] / 1000)
    characters = _collect_characters(train)
    if unseen := _collect_characters(utterances) - characters:
        logger.warning("Absent from the training text, so always errors: %s", sorted(unseen))
    logger.info("%d characters: %r", len(characters), "".join(sorted(characters)))
    logger.info(format_split_sizes(utterances))
    utterances = [*utterances, *sample_noise_items(recipe, noise, train)]
    return TranscribedData(sorted(characters), utterances, tokenizer, noise, is_independent)


def _collect_characters(utterances: Sequence[Utterance]) -> set[str]:
    return {character for utterance in utterances for character in str(utterance.text)}


def _check_utterances(utterances: Sequence[Utterance], directory: Path) -> None:
    if untranscribed := [utterance for utterance in utterances if utterance.text is None]:
        raise InputError(
            f"{len(untranscribed)} utterances have no transcript, such as {untranscribed[0].path}: "
            "provide a *.trans.txt beside the audio, a manifest's column text, or Kaldi's text"
        )
    for split in SPLITS:
        if not any(utterance.text for utterance in select_split(utterances, split)):
            raise InputError(
                f"{directory}: the {split} split contains no text; add speakers or utterances, "
                "or use directories named train, dev and test"
            )


def _check_alignable(
    train: Sequence[Utterance], tokenizer: Tokenizer, frame_seconds: float
) -> None:
    """CTC needs a frame for each token, and one more between repeated tokens."""

    def count_required_frames(text: str) -> int:
        tokens = tokenizer.split_text(text)
        return len(tokens) + sum(first == second for first, second in pairwise(tokens))

    unalignable_ids = [
        utterance.id
        for utterance in train
        if count_required_frames(str(utterance.text)) > math.ceil(utterance.seconds / frame_seconds)
    ]
    if unalignable_ids:
        message = (
            f"{len(unalignable_ids)} of {len(train)} training utterances, such as "
            f"{unalignable_ids[:3]}, have more characters than frames, so CTC cannot align them: "
            "check their text, or lower subsampling"
        )
        if len(unalignable_ids) > len(train) / 10:
            raise InputError(message)
        logger.warning(message)
