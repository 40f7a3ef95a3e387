"""``evaluate`` for recognizers."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.set_names import SetSelector
from sb_espnet_ext.data.synthesis.digit_strings import DIGIT_WORDS, write_digit_strings
from sb_espnet_ext.data.synthesis.output_sets import list_output_sets, restore_subset
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr.inference import Recognizer
from sb_espnet_ext.tasks.asr.metrics import score_transcripts
from sb_espnet_ext.tasks.evaluation_corpus import EvaluationCorpus
from sb_espnet_ext.training.evaluation import Evaluation

DEFAULT_RECIPE = "asr/tdnnf"
OPTIONS = ("test_strings",)

logger = logging.getLogger(__name__)


def evaluate_corpus(model: Recognizer, corpus: EvaluationCorpus) -> Evaluation:
    """Single digits are concatenated into strings, as in training."""
    read = partial(read_corpus, subdirectory_kind="speaker", required_field="text")
    utterances = corpus.read_utterances(read)
    is_independent = corpus.check_independence(utterances)
    with tempfile.TemporaryDirectory() as parent:
        if all(item.text is None and item.label in DIGIT_WORDS for item in utterances):
            sets, directory = list_output_sets(utterances), Path(parent, "digit_strings")
            count = corpus.get_value("test_strings")
            write_digit_strings(
                sets, {"train": 0, "valid": 0, "test": count}, model.sample_rate, directory
            )
            strings = read(directory, selector=SetSelector(purpose="all"))
            utterances = [restore_subset(string, sets) for string in strings]
        if untranscribed := [item for item in utterances if item.text is None]:
            raise InputError(
                f"{len(untranscribed)} utterances have no transcript, such as "
                f"{untranscribed[0].path}: WER needs a *.trans.txt, or a manifest with text"
            )
        return score_transcripts(model, _match_case(utterances, model.labels), is_independent)


def _match_case(utterances: Sequence[Utterance], labels: Sequence[str]) -> Sequence[Utterance]:
    """Convert the references to the only letter case that the model writes."""
    alphabet = "".join(label for label in labels if not label.startswith("<"))  # not <blank>
    convert = str.upper if alphabet.isupper() else str.lower if alphabet.islower() else str
    converted = [replace(item, text=convert(str(item.text))) for item in utterances]
    if converted != list(utterances):
        logger.warning("Converted the references to the letter case of the model's labels")
    if unseen := {char for item in converted for char in str(item.text)} - {*alphabet, " "}:
        logger.warning("Absent from the model's labels, so always errors: %s", sorted(unseen))
    return converted
