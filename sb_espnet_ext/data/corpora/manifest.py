"""Find the manifests of a corpus, and read them in any format of docs/manifests.md."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.audio import is_hidden
from sb_espnet_ext.data.audio_validation import CorpusFile, read_headers
from sb_espnet_ext.data.corpora.columns import is_header
from sb_espnet_ext.data.corpora.csv_files import find_header
from sb_espnet_ext.data.corpora.entries import Entry, Field, create_utterance
from sb_espnet_ext.data.corpora.json_files import read_json_objects
from sb_espnet_ext.data.corpora.kaldi import read_kaldi_entries
from sb_espnet_ext.data.corpora.lhotse import KIND_IN_NAME, get_lhotse_kind, read_lhotse_entries
from sb_espnet_ext.data.corpora.tables import is_json_row, read_csv_entries, read_json_entries
from sb_espnet_ext.data.text_files import read_lines
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError

MANIFEST_SUFFIX = re.compile(r"\.(csv|tsv|jsonl?|ndjson)(\.gz)?$", re.IGNORECASE)
GENERIC_WORD = re.compile(r"(?<![a-z])(manifest|metadata)(?![a-z])", re.IGNORECASE)
SPLIT_WORD = re.compile(
    r"(?<![a-z])(train(ing)?|dev|val(id(ation)?)?|test(ing)?|eval)(?![a-z])", re.IGNORECASE
)
FORMAT_PRIORITY = ("rows", "cuts", "supervisions")  # among the files of one subset


class Manifest(NamedTuple):
    path: Path  # a file, or a Kaldi data directory
    subset: str | None = None  # for utterances without a split column
    id_prefix: str = ""  # where file names are relative to a subdirectory of the corpus


def find_manifests(source: Path) -> list[Manifest]:
    """Return the manifest that ``source`` is, or those that it contains. No audio is opened."""
    if source.is_file():
        is_kaldi = source.name == "wav.scp"
        return [Manifest(source.parent) if is_kaldi else Manifest(source, _parse_subset(source))]
    if not source.is_dir():
        return []
    if (source / "manifest.csv").is_file():
        return [Manifest(source / "manifest.csv")]
    if (source / "wav.scp").is_file():
        return [Manifest(source)]
    directories = [path for path in _list_directory(source) if path.is_dir()]
    return (
        [Manifest(path, path.name) for path in directories if (path / "wav.scp").is_file()]
        or _find_manifest_files(source)
        or _find_subdirectory_manifests(directories)
    )


def read_manifests(
    manifests: Sequence[Manifest],
    required_field: Field | None = None,
    data_root: Path | None = None,
    invalid: dict[CorpusFile, str] | None = None,
) -> list[Utterance]:
    """Return the utterances of ``manifests``. One error reports the invalid audio of all of them.

    ``required_field`` is the annotation that the task needs, which some formats keep under another
    name. ``data_root`` is one more directory that relative paths may start from. With
    ``invalid``, it receives the error of each invalid file, whose utterances are omitted.
    """
    entry_lists = [_read_entries(item.path, required_field, data_root) for item in manifests]
    locations: dict[CorpusFile, str] = {}
    for manifest, entries in zip(manifests, entry_lists, strict=True):
        if not entries:
            raise InputError(f"{manifest.path}: lists no audio")
        for entry in entries:
            locations.setdefault(entry.source, entry.file_location or entry.location)
    headers = read_headers(locations.keys(), locations, invalid)

    utterances = []
    for manifest, entries in zip(manifests, entry_lists, strict=True):
        positions: dict[str, str] = {}
        for entry in entries:
            if entry.source not in headers:
                continue
            try:
                utterance = create_utterance(entry, headers[entry.source], required_field)
                if utterance.id in positions:
                    raise InputError(f"{utterance.id!r} is also on {positions[utterance.id]}")
            except InputError as error:
                raise InputError(f"{entry.location}: {error}") from None
            positions[utterance.id] = entry.position
            subset = utterance.subset or manifest.subset
            utterances.append(
                replace(utterance, id=manifest.id_prefix + utterance.id, subset=subset)
            )
    return utterances


def _read_entries(path: Path, required_field: Field | None, data_root: Path | None) -> list[Entry]:
    if path.is_dir():
        return read_kaldi_entries(path, data_root)
    if not _is_json(path):
        return read_csv_entries(path, required_field, data_root)
    kind = _detect_format(path)
    if kind in (None, "rows"):
        return read_json_entries(path, read_json_objects(path), required_field, data_root)
    return read_lhotse_entries(path, kind, data_root)


def _is_json(path: Path) -> bool:
    if re.search(r"\.(jsonl?|ndjson)(\.gz)?$", path.name.lower()):
        return True
    _, first_line = next(read_lines(path), (0, ""))
    return bool(re.match(r'\{\s*("|\}|$)|\[\s*(\{|\]|$)', first_line))


def _detect_format(path: Path) -> str | None:
    """Return ``rows``, the kind of a Lhotse manifest, or ``None`` if the file is no manifest."""
    if not _is_json(path):
        header = find_header(path)
        return "rows" if header and is_header(header.cells) else None
    _, item = next(read_json_objects(path), ("", {}))
    return "rows" if is_json_row(item) else get_lhotse_kind(item)


def _list_directory(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*") if not is_hidden(path.name))


def _parse_subset(path: Path) -> str | None:
    """``librispeech_cuts_dev-clean.jsonl.gz`` gives ``librispeech_dev-clean``."""
    name = GENERIC_WORD.sub("", KIND_IN_NAME.sub("", MANIFEST_SUFFIX.sub("", path.name)))
    return re.sub(r"([_.-])[_.-]+", r"\1", name).strip("_.-") or None


def _find_manifest_files(directory: Path) -> list[Manifest]:
    """Return one manifest for each subset. Other tables, such as lists of speakers, are ignored."""
    paths = _list_directory(directory)
    files = [path for path in paths if MANIFEST_SUFFIX.search(path.name) and path.is_file()]
    formats: dict[Path, str | None] = {}
    for path in files:
        try:
            formats[path] = _detect_format(path)
        except InputError:  # reading it reports the cause
            formats[path] = "rows" if _has_manifest_name(path) else None
    found = [path for path in files if formats[path] in FORMAT_PRIORITY]
    # Beside one subdirectory a class, a table under another name is a by-product, such as results.
    if sum(path.is_dir() for path in paths) > 1 and not any(map(_has_manifest_name, found)):
        return []
    found.sort(key=lambda path: FORMAT_PRIORITY.index(str(formats[path])))
    # An invalid test.csv beside a valid train.csv must be reported, not replaced by another test.
    suffixes = {path.suffix for path in found}
    found += [
        path
        for path in files
        if formats[path] is None and path.suffix in suffixes and SPLIT_WORD.fullmatch(path.stem)
    ]
    manifests: dict[str | None, Manifest] = {}
    for path in found:
        manifests.setdefault(_parse_subset(path), Manifest(path, _parse_subset(path)))
    return sorted(manifests.values(), key=lambda manifest: manifest.path)


def _has_manifest_name(path: Path) -> bool:
    name = path.name.lower()
    return bool(SPLIT_WORD.search(name) or KIND_IN_NAME.search(name) or "manifest" in name)


def _find_subdirectory_manifests(directories: list[Path]) -> list[Manifest]:
    """Find ``train/metadata.csv``, ``test/metadata.csv`` and so on, if each directory has one."""
    manifests = []
    for directory in directories:
        is_split = SPLIT_WORD.search(directory.name)
        found = _find_manifest_files(directory) if is_split else []
        if is_split and len(found) != 1:
            return []
        manifests += [Manifest(item.path, directory.name, f"{directory.name}/") for item in found]
    return manifests
