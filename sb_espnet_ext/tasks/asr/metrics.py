"""Word and character error rates."""

from collections.abc import Sequence
from pathlib import Path

import jiwer
import numpy as np

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.corpora.audio_directories import read_transcripts
from sb_espnet_ext.data.utterance import Utterance, iter_samples, normalize_text, select_split
from sb_espnet_ext.filesystem import write_lines
from sb_espnet_ext.tasks.asr.data import TranscribedData
from sb_espnet_ext.tasks.asr.inference import Recognizer
from sb_espnet_ext.training.evaluation import (
    Evaluation,
    Report,
    add_resampling_unit,
    combine_reports,
    report_test_sets,
)
from sb_espnet_ext.training.evaluator import Evaluator, sample_checked_items
from sb_espnet_ext.training.intervals import create_fields, estimate_error_rate

MAX_CHARACTERS_PER_ERROR = 5


def compute_error_rates(
    utterances: Sequence[Utterance], hypotheses: Sequence[str]
) -> dict[str, float]:
    """Return WER and CER over all utterances, as fractions. Spaces count as characters."""
    texts = [str(item.text) for item in utterances], list(map(normalize_text, hypotheses))
    return {"WER": jiwer.wer(*texts), "CER": jiwer.cer(*texts)}


def _count_errors(reference: str, hypothesis: str) -> list[int]:
    """Return the word errors, the words, the character errors and the characters."""
    counts = []
    for align in (jiwer.process_words, jiwer.process_characters):
        output = align(reference, normalize_text(hypothesis))
        wrong_count = output.substitutions + output.deletions
        counts += [wrong_count + output.insertions, wrong_count + output.hits]
    return counts


def score_transcripts(
    model: Recognizer, utterances: Sequence[Utterance], is_speaker_independent: bool | None
) -> Evaluation:
    """Compute WER and CER. ``transcripts.txt`` has each transcript beside its reference."""
    hypotheses = model.transcribe(iter_samples(utterances, model.sample_rate), model.sample_rate)
    pairs = list(zip(utterances, hypotheses, strict=True))
    counts = np.array([_count_errors(str(item.text), hypothesis) for item, hypothesis in pairs])

    def create_report(rows: list[int]) -> Report:
        word_errors, words, character_errors, characters = counts[rows].T
        speakers, word_count = [utterances[row].speaker for row in rows], int(words.sum())
        wer = estimate_error_rate(word_errors, words, speakers)
        # One error can affect all characters of a word. A script without spaces has long "words".
        word_length = min(characters.sum() / max(word_count, 1), MAX_CHARACTERS_PER_ERROR)
        cer = estimate_error_rate(character_errors, characters, speakers, word_length)
        summary = f"Test WER: {wer.format_text()}, CER: {cer.format_text()} on {word_count} words"
        if wer.interval is None:
            summary += f" in {len(rows)} utterances, with {word_errors.sum()} word errors"
        counts_by_name = {"utterances": len(rows), "words": word_count}
        report = Report(summary, create_fields(wer=wer, cer=cer) | counts_by_name)
        return add_resampling_unit(report, speakers)

    entries = [
        f"{item.id}\nREF: {item.text}\nHYP: {hypothesis}\n"
        for item, hypothesis in sorted(pairs, key=lambda pair: pair[0].id)
    ]
    writers = {"transcripts.txt": lambda path: write_lines(path, entries)}
    return combine_reports(
        *report_test_sets(utterances, create_report), is_speaker_independent, writers
    )


class RecognitionEvaluator(Evaluator[TranscribedData, Recognizer]):
    def evaluate_model(self, model: Recognizer) -> Evaluation:
        utterances = select_split(self.data.utterances, "test")
        return score_transcripts(model, utterances, self.data.is_speaker_independent)

    def find_defect(self, model: Recognizer) -> str | None:
        valid = [item for item in select_split(self.data.utterances, "valid") if item.text]
        utterances, rate = sample_checked_items(valid), model.sample_rate
        if any(model.each(iter_samples(utterances, rate), rate)):
            return None
        return f"returns empty text for all of {len(utterances)} validation utterances"

    @staticmethod
    def describe_changes(
        info: ModelInfo, files: Sequence[Path], before: list[str], after: list[str]
    ) -> str:
        description = f"{jiwer.wer(before, after):.2%} of the words change"
        texts = read_transcripts(files)
        if len(texts) == len(files):
            references = [texts[path] for path in files]
            old, new = jiwer.wer(references, before), jiwer.wer(references, after)
            description += f"; WER goes from {old:.2%} to {new:.2%}"
        return description
