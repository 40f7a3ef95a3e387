"""Utterances in two buffers, for a corpus of millions."""

import pickle
from array import array
from collections.abc import Iterable
from dataclasses import fields
from operator import attrgetter
from pathlib import Path

from sb_espnet_ext.data.utterance import Utterance

FIELDS_EXCEPT_PATH = tuple(field.name for field in fields(Utterance) if field.name != "path")


class UtteranceTable:
    """A sequence that creates each utterance on access.

    Reading a Python object writes its reference count, so a forked loader worker would gradually
    copy all pages of a list of utterances.
    """

    def __init__(self, utterances: Iterable[Utterance]) -> None:
        self._buffer, self._offsets = bytearray(), array("q", [0])
        get_values = attrgetter(*FIELDS_EXCEPT_PATH)
        for utterance in utterances:
            self._buffer += pickle.dumps((str(utterance.path), get_values(utterance)))
            self._offsets.append(len(self._buffer))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Utterance:
        index = range(len(self))[index]
        path, values = pickle.loads(self._buffer[self._offsets[index] : self._offsets[index + 1]])
        return Utterance(path=Path(path), **dict(zip(FIELDS_EXCEPT_PATH, values, strict=True)))
