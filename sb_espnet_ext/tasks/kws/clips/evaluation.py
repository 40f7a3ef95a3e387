"""``evaluate`` for keyword classifiers."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.noise import read_noise
from sb_espnet_ext.data.corpora.set_names import format_names
from sb_espnet_ext.data.utterance import Utterance, require_field
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.evaluation_corpus import EvaluationCorpus
from sb_espnet_ext.tasks.kws.clips.data import SILENCE_LABEL, UNKNOWN_LABEL, select_clips
from sb_espnet_ext.tasks.kws.clips.inference import Classifier
from sb_espnet_ext.tasks.kws.clips.metrics import score_clips
from sb_espnet_ext.training.evaluation import Evaluation

DEFAULT_RECIPE = "kws/tenet12"
OPTIONS = ("noise_folder", "unknown_percentage", "silence_percentage")

logger = logging.getLogger(__name__)


def read_clips(corpus: EvaluationCorpus, keywords: Sequence[str]) -> list[Utterance]:
    """Return the clips of all words. At least one must be of ``keywords``."""
    read = partial(read_corpus, subdirectory_kind="word", required_field="label")
    clips = require_field("label", corpus.read_utterances(read), corpus.directory)
    words = {str(clip.label) for clip in clips}
    if words.isdisjoint(keywords):
        raise InputError(
            f"{corpus.directory} has the labels {format_names(words)}; expected one of the "
            f"model's: {format_names(keywords)}"
        )
    return clips


def read_test_noise(corpus: EvaluationCorpus) -> list[Utterance]:
    directory = next(iter(corpus.get_directories("noise_folder")), None)
    noise = read_noise(corpus.directory, directory)
    return corpus.select_auxiliary_audio(directory or corpus.directory, noise)


def evaluate_corpus(model: Classifier, corpus: EvaluationCorpus) -> Evaluation:
    # SpeechBrain's own recipe names these classes without the underscores.
    aliases = {
        label: label.strip("_")
        for label in (UNKNOWN_LABEL, SILENCE_LABEL)
        if label not in model.labels and label.strip("_") in model.labels
    }
    labels = [*model.labels, *aliases]
    clips = read_clips(corpus, labels)
    if others := {str(clip.label) for clip in clips} - set(labels):
        if UNKNOWN_LABEL not in labels:
            raise InputError(
                f"{corpus.directory} has the labels {format_names(others)}, and the model has "
                f"neither them nor {UNKNOWN_LABEL}; expected only {format_names(model.labels)}"
            )
        logger.warning("Scored as %s: %s", UNKNOWN_LABEL, format_names(others))
    is_independent, noise = corpus.check_independence(clips), read_test_noise(corpus)
    silence_percentage = corpus.get_value("silence_percentage")
    if silence_percentage and SILENCE_LABEL not in labels:
        raise InputError(f"silence_percentage needs a model with the label {SILENCE_LABEL}")
    if not noise and "silence_percentage" not in corpus.request.options:
        silence_percentage = 0
    clips = select_clips(
        clips,
        labels,
        noise,
        "test",
        corpus.get_value("unknown_percentage"),
        silence_percentage,
        corpus.get_value("clip_seconds"),
    )
    clips = [replace(clip, label=aliases.get(str(clip.label), clip.label)) for clip in clips]
    return score_clips(model, clips, is_independent)
