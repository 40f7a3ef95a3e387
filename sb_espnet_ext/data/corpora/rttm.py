"""NIST's RTTM format, with one line for each speaker turn."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, unquote

from sb_espnet_ext.data.corpora.file_names import normalize_name
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.data.turns import Turn
from sb_espnet_ext.errors import InputError

COMMENT_PREFIXES = (";", "#")
# NIST's other line types, none of which is a speaker's turn.
IGNORED_TYPES = frozenset(
    {"SPKR-INFO", "SEGMENT", "NOSCORE", "NO_RT_METADATA", "LEXEME", "NON-LEX", "NON-SPEECH"}
    | {"FILLER", "EDIT", "IP", "SU", "CB", "A/P"}
)


def format_rttm(recording: str, turns: Iterable[Turn]) -> str:
    """Format ``turns``. White space in ``recording`` is percent-encoded, to keep it one field."""
    recording = re.sub(r"\s", lambda match: quote(match[0]), recording)
    return "".join(
        f"SPEAKER {recording} 1 {start:.3f} {end - start:.3f} <NA> <NA> spk{index + 1} <NA> <NA>\n"
        for index, start, end in turns
    )


def read_rttm(path: Path) -> dict[str, list[tuple[int, Turn]]]:
    """Return each recording's line numbers and turns. Speakers are indexed as they appear."""
    turns, speaker_indices = defaultdict(list), defaultdict[str, dict[str, int]](dict)
    for line_number, line in read_lines(path):
        fields = line.split()
        if line.startswith(COMMENT_PREFIXES) or fields[0].upper() in IGNORED_TYPES:
            continue
        try:
            line_type, recording, _, *times, _, _, speaker = fields[:8]
            start, seconds = map(float, times)
            is_turn = line_type.upper() == "SPEAKER" and len(fields) <= 10
            if not (is_turn and start >= 0 and seconds >= 0 and start + seconds < math.inf):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}: expected 'SPEAKER recording 1 start length <NA> <NA> "
                f"name <NA> <NA>', with seconds such as 1.5, found {line!r}"
            ) from None
        if seconds == 0:
            continue
        recording = normalize_name(unquote(recording))
        indices = speaker_indices[recording]
        index = indices.setdefault(normalize_name(speaker), len(indices))
        turns[recording].append((line_number, Turn(index, start, start + seconds)))
    return turns
