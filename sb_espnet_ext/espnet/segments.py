"""A data type with which ESPnet reads audio of any format in place, without a converted copy."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from espnet2.fileio.read_text import read_2columns_text
from espnet2.train.dataset import DATA_TYPES

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.espnet.manifests import write_column

SEGMENT_TYPE = "ext_segment"
FIELDS = ("seconds", "start", "gain", "channel", "byte_offset")


def write_segments(path: Path, segments: Iterable[Utterance], sample_rate: int) -> str:
    """Write a table of ``SEGMENT_TYPE``, and return its path."""
    rows = (
        [sample_rate, str(segment.path.absolute()), *(getattr(segment, name) for name in FIELDS)]
        for segment in segments
    )
    return write_column(path, map(json.dumps, rows))


class SegmentReader(Mapping[str, Samples]):
    """Decodes a row of a table from ``write_segments`` when it is accessed."""

    def __init__(self, path: str, keys_to_load: Collection[str] | None = None) -> None:
        self.rows: dict[str, str] = read_2columns_text(path, keys_to_load=keys_to_load)

    def __getitem__(self, key: str) -> Samples:
        sample_rate, path, *values = json.loads(self.rows[key])
        fields = dict(zip(FIELDS, values, strict=True))
        return Utterance(key, Path(path), split="train", **fields).read_samples(sample_rate)

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)


DATA_TYPES[SEGMENT_TYPE] = {
    "func": SegmentReader,
    "kwargs": ["keys_to_load"],
    "help": "A segment of an audio file, as sb_espnet_ext.espnet.segments writes it.",
}
