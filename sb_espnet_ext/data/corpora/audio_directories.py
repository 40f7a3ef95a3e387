"""Read a corpus whose directory and file names give the labels, the speakers and the sets."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from sb_espnet_ext.data.audio import find_audio_files, is_hidden
from sb_espnet_ext.data.audio_validation import CorpusFile, read_durations
from sb_espnet_ext.data.corpora.file_names import (
    FSDD_NAME,
    NOISE_SUBDIRECTORY,
    VOXCELEB_NAME,
    normalize_label,
    parse_speaker_and_recording,
)
from sb_espnet_ext.data.corpora.set_directories import (
    Parts,
    SubdirectoryKind,
    find_set_memberships,
)
from sb_espnet_ext.data.corpora.set_names import ROOT_SET, SetSelector, parse_split_name
from sb_espnet_ext.data.corpora.splits import (
    HELD_OUT_SPLITS,
    SetMember,
    choose_split_by_hash,
    read_split_lists,
)
from sb_espnet_ext.data.text_files import read_table
from sb_espnet_ext.data.utterance import Split, Utterance, normalize_text
from sb_espnet_ext.errors import InputError


class AudioFile(NamedTuple):
    name: str  # relative to the corpus
    path: Path
    set_name: str
    inner_parts: Parts  # its directories, without that of the set


class DirectoryCorpus(NamedTuple):
    members: list[SetMember]
    has_split_lists: bool
    has_published_split: bool  # that of Speech Commands or FSDD, in ``Utterance.split``
    reserved_sets: dict[str, str]  # by id, for files in a speaker directory such as test


class _PathFields(NamedTuple):
    """The fields of an utterance that follow from its path."""

    label: str | None
    speaker: str | None
    split: Split  # unless a set or a list overrides it
    recording: str | None = None


def list_audio_files(
    directory: Path,
    kind: SubdirectoryKind | None,
    named_sets: Mapping[str, Split] | None = None,
    excluded: Sequence[Path] = (),
) -> list[AudioFile]:
    """Return the audio files and their sets, without ``excluded`` and the background noise."""
    statuses = [path.stat() for path in excluded if path.is_dir()]

    @cache
    def get_parts(parent: str) -> Parts | None:
        if parent in (str(directory), ""):
            return ()
        outer, name = os.path.split(parent)
        parts = get_parts(outer)
        if parts is None or name == NOISE_SUBDIRECTORY:
            return None
        if any(os.path.samestat(os.stat(parent), status) for status in statuses):
            return None
        return *parts, normalize_label(name)

    rows = [
        (parts, normalize_label(path.name), path)
        for path in find_audio_files(directory)
        if (parts := get_parts(os.path.dirname(path))) is not None
    ]
    if all(FSDD_NAME.fullmatch(file_name) for _, file_name, _ in rows):
        kind = None
    memberships = find_set_memberships({parts for parts, _, _ in rows}, kind, named_sets or {})
    return [
        AudioFile("/".join((*parts, file_name)), path, *memberships[parts])
        for parts, file_name, path in rows
    ]


def read_audio_directories(
    directory: Path,
    kind: SubdirectoryKind,
    selector: SetSelector,
    excluded: Sequence[Path],
    invalid: dict[CorpusFile, str],
) -> DirectoryCorpus:
    """Read the files of the selected sets."""
    files = list_audio_files(directory, kind, selector.get_named_splits(), excluded)
    if not files:
        raise InputError(f"{directory}: contains no audio files")
    listed = None
    if any(file.set_name == ROOT_SET for file in files):
        listed = read_split_lists(directory, {file.name for file in files})
    if listed:
        files = [file._replace(set_name=listed.get(file.name, file.set_name)) for file in files]

    selection = _select_sets(directory, files, selector)
    files = [file for file in files if file.set_name in selection]
    fields = _parse_fsdd(files) or [_parse_subdirectories(file, kind) for file in files]
    paths = [file.path for file in files]
    texts, durations = read_transcripts(paths), read_durations(paths, invalid=invalid)
    members: list[SetMember] = []
    for file, values in zip(files, fields, strict=True):
        if file.path not in durations:
            continue
        seconds, text = durations[file.path], texts.get(file.path)
        utterance = Utterance(
            file.name, file.path, seconds, text=text, subset=file.set_name, **values._asdict()
        )
        members += (SetMember(utterance, split) for split in selection[file.set_name])
    reserved = {}
    if kind == "speaker" and ROOT_SET not in selector.get_named_splits():
        pairs = zip(files, fields, strict=True)
        reserved = _find_reserved_files(file for file, values in pairs if not values.label)
    has_published_split = any(values.label and values.speaker for values in fields)
    return DirectoryCorpus(members, listed is not None, has_published_split, reserved)


def _select_sets(
    directory: Path, files: Sequence[AudioFile], selector: SetSelector
) -> dict[str, list[Split]]:
    examples = {file.set_name: file for file in files}
    selector.check_names(examples, directory)
    voxceleb_sets = [name for name, file in examples.items() if VOXCELEB_NAME.search(file.name)]
    selection = selector.select_sets(examples, voxceleb_sets)
    unused = examples.keys() - selection.keys()
    if ROOT_SET in unused:
        unused.remove(ROOT_SET)
        strays = (file for file in files if file.set_name == ROOT_SET)
        unused |= {"/".join(file.inner_parts[:2]) or file.name for file in strays}
    selector.report_unused(unused, directory)
    return selection


def _find_reserved_files(files: Iterable[AudioFile]) -> dict[str, str]:
    """Among speakers, dev may be a speaker or a set, and must not train in either case."""
    is_held_out = cache(lambda name: parse_split_name(name) in HELD_OUT_SPLITS)
    return {
        file.name: file.inner_parts[0]
        for file in files
        if file.inner_parts and is_held_out(file.inner_parts[0])
    }


def _parse_fsdd(files: Sequence[AudioFile]) -> list[_PathFields]:
    """Parse ``digit_speaker_take.wav`` in one directory: takes 0-4 test, and 5-9 validate."""
    if len({file.inner_parts for file in files}) > 1:
        return []
    fields = []
    for file in files:
        match = FSDD_NAME.fullmatch(file.name.rpartition("/")[2])
        if not match:
            return []
        take = int(match["take"])
        split: Split = "test" if take < 5 else "valid" if take < 10 else "train"
        fields.append(_PathFields(match["digit"], match["speaker"], split))
    return fields


def _parse_subdirectories(file: AudioFile, kind: SubdirectoryKind) -> _PathFields:
    parents, file_name = file.inner_parts, file.name.rpartition("/")[2]
    if not parents and kind == "word":
        raise InputError(f"{file.path}: must be in a subdirectory named after its word")
    subdirectory = parents[0] if parents else None
    stem, is_speech_command, _ = file_name.partition("_nohash_")
    if is_speech_command:
        return _PathFields(subdirectory, stem, choose_split_by_hash(stem))
    if kind == "word":
        return _PathFields(subdirectory, None, choose_split_by_hash(file_name))
    default = subdirectory, "/".join(parents[1:])
    speaker, recording = parse_speaker_and_recording(file.name) or default
    return _PathFields(None, speaker, choose_split_by_hash(file_name), recording or None)


def read_transcripts(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the text of each file that a ``*.trans.txt`` beside it lists, as in LibriSpeech."""
    directories = defaultdict(list)
    for path in paths:
        directories[os.path.dirname(path)].append(path)
    texts = {}
    for directory, files in directories.items():
        names = sorted(name for name in os.listdir(directory or ".") if name.endswith(".trans.txt"))
        transcripts = {
            normalize_label(key): text
            for name in names
            if not is_hidden(name)
            for key, (_, text) in read_table(Path(directory, name), allow_empty_values=True).items()
        }
        for path in files if transcripts else ():
            if (text := transcripts.get(normalize_label(path.stem))) is not None:
                texts[path] = normalize_text(text)
    return texts
