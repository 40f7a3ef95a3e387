"""The data of keyword spotting: keywords, and the negatives: speech, other words and noise."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sb_espnet_ext.config.recipe import Recipe
from sb_espnet_ext.data.audio_validation import CorpusFile
from sb_espnet_ext.data.corpora.audio_directories import list_audio_files
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.manifest import find_manifests
from sb_espnet_ext.data.corpora.noise import partition_recordings
from sb_espnet_ext.data.corpora.set_names import parse_split_name
from sb_espnet_ext.data.corpora.splits import HELD_OUT_SPLITS
from sb_espnet_ext.data.synthesis.streams import StreamSources
from sb_espnet_ext.data.utterance import (
    SPLITS,
    Utterance,
    check_speaker_independence,
    format_split_sizes,
    select_split,
)
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.tasks.kws.corpus import check_clips, read_keyword_corpus
from sb_espnet_ext.training.run_directory import RunDirectory

BACKGROUND_LABEL = "_background_"

logger = logging.getLogger(__name__)


def prepare_data(recipe: Recipe, run: RunDirectory) -> StreamSources:
    sources = read_stream_sources(recipe)
    run.initialize(sources.list_utterances())
    return sources


def read_stream_sources(recipe: Recipe) -> StreamSources:
    """Read and check the data that a spotting recipe names."""
    reader = CorpusReader(recipe)
    keywords, clips = read_keyword_corpus(reader)
    max_seconds = recipe.load_value("stream_seconds") / 2
    rule = f"a keyword may last half of stream_seconds, {max_seconds:g} s"
    reader.limit_duration((clip for clip in clips if clip.label in keywords), max_seconds, rule)
    speech = exclude_keywords(_read_speech_corpora(reader), keywords)
    clips, speech, noise = reader.filter_utterances(clips, speech, reader.read_noise())
    sources = StreamSources(
        [BACKGROUND_LABEL, *keywords],
        [clip for clip in clips if clip.label in keywords],
        [clip for clip in clips if clip.label not in keywords],
        speech,
        noise,
        check_speaker_independence(clips),
    )
    check_clips(sources.clips, keywords, reader.directory)
    for split in SPLITS:
        if not select_split(sources.speech + sources.other_words, split):
            raise InputError(
                f"a spotter needs negative speech, and the {split} split has none: pass "
                "--speech_folders with continuous speech, or omit words from --keywords"
            )
    logger.info("%d keywords: %s", len(keywords), ", ".join(keywords))
    groups = {
        "Keywords": sources.clips,
        "Other words": sources.other_words,
        "Speech": sources.speech,
    }
    for name, utterances in groups.items():
        if utterances:
            logger.info("%s\n%s", name, format_split_sizes(utterances))
    return sources


def _read_speech_corpora(reader: CorpusReader) -> list[Utterance]:
    """Read ``speech_folders``. Beside a training set, one named dev or test never trains."""
    directories = reader.recipe.get_paths("speech_folders")
    splits = [parse_split_name(directory.name) for directory in directories]
    speech = []
    for number, (directory, split) in enumerate(zip(directories, splits, strict=True), 1):
        held_out_split = split if "train" in splits and split in HELD_OUT_SPLITS else None
        speech += [
            replace(item, id=f"{number}/{item.id}", split=held_out_split or item.split)
            for item in read_speech(directory, reader.excluded, reader.invalid)
        ]
    return speech


def read_speech(
    directory: Path, excluded: Sequence[Path] = (), invalid: dict[CorpusFile, str] | None = None
) -> list[Utterance]:
    """Read a corpus with its splits, or partition each file of a flat directory into the splits."""
    if not find_manifests(directory):
        files = list_audio_files(directory, None, excluded=excluded)
        if any("/" not in file.name for file in files):
            return partition_recordings(files, invalid)
    return read_corpus(
        directory,
        "speaker",
        required_field="text",
        needs_train_set=False,
        excluded=excluded,
        invalid=invalid,
    )


def exclude_keywords(speech: Sequence[Utterance], keywords: Sequence[str]) -> list[Utterance]:
    """Return the utterances whose transcript or label contains no keyword."""
    phrases = (re.escape(keyword.replace("_", " ")) for keyword in keywords)
    pattern = re.compile(rf"\b({'|'.join(phrases)})\b", re.IGNORECASE)
    negatives = [item for item in speech if not pattern.search(item.text or item.label or "")]
    if excluded_count := len(speech) - len(negatives):
        logger.info("Excluded %d utterances of speech that contain a keyword", excluded_count)
    return negatives
