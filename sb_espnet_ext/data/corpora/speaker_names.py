"""Infer speakers from the paths of utterances, such as ``yes/ann_01.wav``."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sb_espnet_ext.data.corpora.file_names import normalize_label, parse_speaker_and_recording
from sb_espnet_ext.data.corpora.set_names import format_names
from sb_espnet_ext.data.utterance import Utterance, strip_speed_factor

MIN_SPEAKERS = 3
MIN_MATCHING_FRACTION = 0.8  # of the clips
WORD = re.compile(r"[^\W_]+")
TAKE_SUFFIX = re.compile(r"(?: (?:take|rep|utt)? ?\d+|(?<=[^\W\d])\d+)$")
TIMESTAMP = re.compile(r"\b\d{6,}\b")

logger = logging.getLogger(__name__)


def infer_corpus_speakers(utterances: Sequence[Utterance]) -> list[Utterance]:
    """Set the speakers that LibriSpeech's and VoxCeleb's paths show.

    NeMo's manifests have no speakers, and Kaldi's scripts make each chapter of a reader a speaker.
    """
    inferred = []
    for item in utterances:
        is_chapter = item.speaker and item.speaker.endswith(f"-{item.recording}")
        is_unknown = item.recording and (is_chapter or not item.speaker)
        parsed = parse_speaker_and_recording(item.path.as_posix()) if is_unknown else None
        inferred.append(replace(item, speaker=parsed[0]) if parsed else item)
    return inferred


def infer_clip_speakers(clips: Sequence[Utterance]) -> list[Utterance]:
    """Set the speaker of each clip, if their file names or subdirectories show speakers.

    A name counts as a speaker's if it has several clips, and in a corpus of several words,
    clips of several words.
    """
    if any(clip.speaker or "_nohash_" in clip.id for clip in clips):
        return list(clips)
    for parse_name in (_parse_file_name, _parse_subdirectory):
        names = [parse_name(clip) for clip in clips]
        if _are_speakers(names, clips):
            logger.info("Speakers, from the paths: %s", format_names(set(names) - {""}))
            pairs = zip(clips, names, strict=True)
            return [replace(clip, speaker=name or None) for clip, name in pairs]
    return list(clips)


def _split_words(name: str) -> str:
    return " ".join(WORD.findall(normalize_label(strip_speed_factor(name)).lower()))


def _parse_file_name(clip: Utterance) -> str:
    """Return the file name without its label and its take number."""
    name, label = _split_words(clip.path.stem), _split_words(str(clip.label))
    without_label = f" {name} ".replace(f" {label} ", " ", 1).strip()
    speaker = TAKE_SUFFIX.sub("", without_label)
    is_number = without_label.isdigit() or TIMESTAMP.search(speaker)
    return "" if is_number or speaker == label else speaker


def _parse_subdirectory(clip: Utterance) -> str:
    """Return the directory below the word's, as in ``yes/ann/01.wav``."""
    parents = clip.id.split("/")[:-1]
    return parents[parents.index(clip.label) + 1] if clip.label in parents[:-1] else ""


def _are_speakers(names: Sequence[str], clips: Sequence[Utterance]) -> bool:
    labels = defaultdict(list)
    for name, clip in zip(names, clips, strict=True):
        if name:
            labels[name].append(clip.label)
    min_label_count = min(2, len({clip.label for clip in clips}))
    clip_counts = [
        len(values)
        for values in labels.values()
        if len(values) > 1 and len(set(values)) >= min_label_count
    ]
    has_most_clips = sum(clip_counts) >= MIN_MATCHING_FRACTION * len(clips)
    return len(clip_counts) >= MIN_SPEAKERS and has_most_clips
