"""The result of a test, which ``train`` and ``evaluate`` both report."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sb_espnet_ext.data.utterance import Utterance, get_test_set_name
from sb_espnet_ext.filesystem import write_text_atomically
from sb_espnet_ext.training.intervals import MIN_SPEAKER_COUNT, Speakers, has_enough_speakers

RESULTS_FILE = "results.json"
INDEPENDENCE_NOTES = {
    False: "The test is not speaker-independent: some of its speakers are in the training data.",
    None: "The test is not known to be speaker-independent.",
}

type FileWriter = Callable[[Path], object]


class Report(NamedTuple):
    """The figures of one test set, as text and as fields of ``results.json``."""

    summary: str
    results: dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """A test's ``summary``, the ``results`` of ``results.json``, and its other files by name."""

    summary: str
    results: dict[str, Any]
    writers: Mapping[str, FileWriter]

    def format_json(self) -> str:
        return json.dumps(self.results, indent=1, allow_nan=False)

    def write_files(self, directory: Path) -> None:
        write_text_atomically(directory / RESULTS_FILE, self.format_json() + "\n")
        for name, write_file in self.writers.items():
            write_file(directory / name)


def combine_reports(
    pooled: Report,
    test_sets: Mapping[str, Report],
    is_speaker_independent: bool | None,
    writers: Mapping[str, FileWriter],
) -> Evaluation:
    """The top-level fields pool all test sets, and the summary has each set's own figures."""
    lines = [pooled.summary]
    if len(test_sets) > 1:
        lines = [
            f"{name}: {line}"
            for name, report in test_sets.items()
            for line in report.summary.splitlines()
        ]
    if not is_speaker_independent:
        lines.append(INDEPENDENCE_NOTES[is_speaker_independent])
    results = pooled.results | {
        "speaker_independent": is_speaker_independent,
        "test_sets": {name: report.results for name, report in test_sets.items()},
    }
    return Evaluation("\n".join(lines), results, writers)


def report_test_sets(
    utterances: Sequence[Utterance], create_report: Callable[[list[int]], Report]
) -> tuple[Report, dict[str, Report]]:
    """Call ``create_report`` with the indices of all ``utterances``, and of each set's."""
    indices: dict[str, list[int]] = {}
    for index, utterance in enumerate(utterances):
        indices.setdefault(get_test_set_name(utterance), []).append(index)
    pooled = create_report(list(range(len(utterances))))
    return pooled, {
        name: create_report(rows) if len(indices) > 1 else pooled for name, rows in indices.items()
    }


def add_resampling_unit(report: Report, speakers: Speakers) -> Report:
    """State whether the intervals include the variation between speakers."""
    by_speaker, summary = has_enough_speakers(speakers), report.summary
    if any(speakers) and not by_speaker and " CI " in summary:
        summary += f"\nWith fewer than {MIN_SPEAKER_COUNT} speakers, intervals hold only for them."
    return Report(summary, report.results | {"resampled_by_speaker": by_speaker})
