"""Read any supported corpus layout into a list of utterances, each with its split."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sb_espnet_ext.data.audio_validation import CorpusFile, raise_invalid_files
from sb_espnet_ext.data.corpora.audio_directories import DirectoryCorpus, read_audio_directories
from sb_espnet_ext.data.corpora.entries import Field
from sb_espnet_ext.data.corpora.manifest_sets import find_manifest_sets, read_manifest_sets
from sb_espnet_ext.data.corpora.set_directories import SubdirectoryKind
from sb_espnet_ext.data.corpora.set_names import SetSelector, format_names, parse_split_name
from sb_espnet_ext.data.corpora.speaker_names import infer_clip_speakers, infer_corpus_speakers
from sb_espnet_ext.data.corpora.splits import (
    HELD_OUT_SPLITS,
    SetMember,
    assign_splits,
    hold_out_speakers,
    merge_sets,
)
from sb_espnet_ext.data.utterance import Split, Utterance, collect_speakers, strip_speed_factor
from sb_espnet_ext.errors import InputError

DEFAULT_SELECTOR = SetSelector()
SMALL_CORPUS_SPEAKERS = 12  # with fewer, the held-out speakers may have all clips of a word


def read_corpus(
    directory: Path,
    subdirectory_kind: SubdirectoryKind,
    selector: SetSelector = DEFAULT_SELECTOR,
    *,
    required_field: Field | None = None,
    min_split_speakers: int = 1,
    needs_train_set: bool = True,
    excluded: Sequence[Path] = (),
    invalid: dict[CorpusFile, str] | None = None,
) -> list[Utterance]:
    """Read manifests, Kaldi data directories, a public corpus, or one subdirectory a class.

    Named sets decide the splits, then the lists of Speech Commands, then the speakers, then a
    hash. docs/data.md gives the rules.

    Arguments
    ---------
    directory : Path
        The corpus, or one manifest.
    subdirectory_kind : str
        What a subdirectory that is not a set denotes: a ``word`` or a ``speaker``.
    selector : SetSelector
        Selects the sets of each split.
    required_field : str, optional
        The annotation that the task needs, which some manifests keep under another name.
    min_split_speakers : int
        The number of speakers that each split needs, for a split by speaker.
    needs_train_set : bool
        Whether to refuse a corpus that has only held-out sets.
    excluded : sequence of Path
        Subdirectories that are not part of the corpus.
    invalid : dict, optional
        Receives the message of each unreadable file, which is then omitted instead of refused.
    """
    errors = {} if invalid is None else invalid
    if not directory.exists():
        raise InputError(f"{directory}: no such directory or manifest")
    if manifest_sets := find_manifest_sets(directory, selector):
        required_field = required_field or ("label" if subdirectory_kind == "word" else None)
        members = read_manifest_sets(directory, manifest_sets, selector, required_field, errors)
        corpus = DirectoryCorpus(members, False, False, {})
    else:
        corpus = read_audio_directories(directory, subdirectory_kind, selector, excluded, errors)
    members = merge_sets(corpus.members)
    splits = {member.split for member in members}
    lacks_train_set = needs_train_set and selector.purpose == "training" and "train" not in splits
    if invalid is None or lacks_train_set or not members:
        raise_invalid_files(errors)
    if lacks_train_set:
        names = {str(member.utterance.subset) for member in members}
        found = f", only the held-out sets {format_names(names)}" if names else ""
        raise InputError(
            f"{directory} has no training set{found}: name one with --train_set, or pass it as "
            "--data_folder"
        )

    missing = [] if corpus.has_split_lists else [s for s in HELD_OUT_SPLITS if s not in splits]
    speaker_splits: dict[str, Split] = {}
    if missing and "train" in splits and not corpus.has_published_split:
        infer = infer_clip_speakers if subdirectory_kind == "word" else infer_corpus_speakers
        utterances = infer([member.utterance for member in members])
        members = list(map(SetMember, utterances, (member.split for member in members)))
        pool = [utterance for utterance, split in members if split == "train"]
        speaker_splits = hold_out_speakers(collect_speakers(pool), min_split_speakers)
        is_small = subdirectory_kind == "word" and len(speaker_splits) < SMALL_CORPUS_SPEAKERS
        if is_small and not _trains_each_label(pool, speaker_splits, missing):
            speaker_splits = {}
    if corpus.reserved_sets:
        members = [_hold_out_reserved(member, corpus.reserved_sets) for member in members]
    return assign_splits(members, missing, speaker_splits)


def _trains_each_label(
    clips: Sequence[Utterance], speaker_splits: dict[str, Split], missing: Sequence[Split]
) -> bool:
    trained = {
        clip.label
        for clip in clips
        if speaker_splits.get(strip_speed_factor(clip.speaker or "")) not in missing
    }
    return trained == {clip.label for clip in clips}


def _hold_out_reserved(member: SetMember, reserved_sets: dict[str, str]) -> SetMember:
    name = reserved_sets.get(member.utterance.id)
    if name is None or member.split != "train":
        return member
    return SetMember(replace(member.utterance, subset=name), parse_split_name(name) or "test")
