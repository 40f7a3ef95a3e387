"""Find audio that is in two splits: under two paths, as a copy, or as overlapping segments."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from sb_espnet_ext.data.audio_validation import CorpusFile
from sb_espnet_ext.data.utterance import Utterance

# Adjacent segments of a recording often overlap by their margins.
MAX_OVERLAP_SECONDS = 0.5


def find_duplicates(
    candidates: Sequence[Utterance],
    references: Iterable[Utterance],
    digests: Mapping[CorpusFile, bytes],
) -> dict[Utterance, Utterance]:
    """Return each candidate whose audio is in ``references``, with one such reference.

    ``digests`` identifies the content of each file.
    """
    candidate_digests = {digests[utterance.source] for utterance in candidates}
    groups: dict[bytes, list[Utterance]] = defaultdict(list)
    for reference in references:
        if (digest := digests[reference.source]) in candidate_digests:
            groups[digest].append(reference)
    for group in groups.values():
        group.sort(key=lambda utterance: utterance.start)
    max_seconds = {key: max(item.seconds for item in group) for key, group in groups.items()}

    duplicates = {}
    for candidate in candidates:
        if (digest := digests[candidate.source]) not in groups:
            continue
        group, bounds = groups[digest], (-max_seconds[digest], candidate.seconds)
        first, last = (
            bisect.bisect_left(group, candidate.start + bound, key=lambda item: item.start)
            for bound in bounds
        )
        for index in range(first, last):
            if _have_shared_audio(candidate, group[index]):
                duplicates[candidate] = group[index]
                break
    return duplicates


def _have_shared_audio(first: Utterance, second: Utterance) -> bool:
    if first.channel != second.channel and None not in (first.channel, second.channel):
        return False
    end = min(first.start + first.seconds, second.start + second.seconds)
    overlap = end - max(first.start, second.start)
    return overlap > min(MAX_OVERLAP_SECONDS, first.seconds / 2, second.seconds / 2)
