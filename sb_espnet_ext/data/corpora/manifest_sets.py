"""Read the sets of a corpus that consists of manifests or Kaldi data directories."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from sb_espnet_ext.data.audio_validation import CorpusFile
from sb_espnet_ext.data.corpora.entries import Field
from sb_espnet_ext.data.corpora.manifest import Manifest, find_manifests, read_manifests
from sb_espnet_ext.data.corpora.set_directories import find_set_memberships
from sb_espnet_ext.data.corpora.set_names import (
    ROOT_SET,
    SetSelector,
    format_names,
    parse_split_name,
)
from sb_espnet_ext.data.corpora.splits import SetMember
from sb_espnet_ext.data.utterance import Split, Utterance
from sb_espnet_ext.errors import InputError


def find_manifest_sets(source: Path, selector: SetSelector) -> dict[str, list[Manifest]]:
    """Return the manifests of each set, or nothing for a corpus of audio directories."""
    directory = source.parent if source.is_file() else source
    names = selector.get_named_splits().keys() - {ROOT_SET}
    named = {name: found for name in sorted(names) if (found := find_manifests(directory / name))}
    if not named and names and all((directory / name).is_dir() for name in names):
        return {}
    named_paths = {manifest.path for manifests in named.values() for manifest in manifests}
    sets = {
        # The name of a manifest that the user passed as the corpus is not interpreted.
        ROOT_SET if manifest.path == source else manifest.subset or ROOT_SET: [manifest]
        for manifest in find_manifests(source)
        if manifest.path not in named_paths
    }
    return dict(sorted((sets | named).items(), key=lambda item: item[1][0].path))


def read_manifest_sets(
    source: Path,
    manifest_sets: Mapping[str, Sequence[Manifest]],
    selector: SetSelector,
    required_field: Field | None,
    invalid: dict[CorpusFile, str],
) -> list[SetMember]:
    """Read the selected manifests. A split column divides a manifest into further sets."""
    named, directory = selector.get_named_splits(), source.parent if source.is_file() else source
    selected = selector.select_sets(manifest_sets).keys() | {ROOT_SET}
    has_unresolved_name = not named.keys() <= manifest_sets.keys()
    rows: list[Utterance] = []
    cells: set[str] = set()
    for name, manifests in manifest_sets.items():
        if name in selected or (has_unresolved_name and len(manifest_sets) == 1):
            unnamed = [manifest._replace(subset=None) for manifest in manifests]
            utterances = read_manifests(unnamed, required_field, directory, invalid)
            if name == ROOT_SET and not any(utterance.subset for utterance in utterances):
                utterances = _name_sets_by_path(utterances, selector)
            subsets = {utterance.subset for utterance in utterances}
            set_names = {cell: _choose_set_name(name, cell, named) for cell in subsets}
            cells |= set(set_names.values()) - {name}
            rows += (replace(item, subset=set_names[item.subset]) for item in utterances)

    available = dict.fromkeys(str(utterance.subset) for utterance in rows)
    selector.check_names(available.keys() | manifest_sets.keys(), source)
    unknown = [cell for cell in cells if not parse_split_name(cell)]
    if unknown and not named and selector.purpose == "training":
        raise InputError(
            f"{source}: expected the split train, valid or test, found {format_names(unknown)}; "
            "correct it, or name the sets with --train_set, --valid_set and --test_sets"
        )
    selection = selector.select_sets(available)
    unused = (manifest_sets.keys() - selected) | available.keys()
    selector.report_unused(unused - selection.keys(), source)
    return [
        SetMember(item, split) for item in rows for split in selection.get(str(item.subset), ())
    ]


def _choose_set_name(manifest_name: str, cell: str | None, named: Mapping[str, Split]) -> str:
    """A cell can hold a row out of a training manifest, but never makes a held-out row train."""
    split = named.get(manifest_name) or parse_split_name(manifest_name)
    if cell is None:
        return manifest_name
    if split is None or (cell in named and (split == "train" or named[cell] != "train")):
        return cell
    if split == "train":
        return cell if parse_split_name(cell) in ("valid", "test") else manifest_name
    is_refinement = manifest_name not in named and parse_split_name(cell) == split
    return cell if is_refinement else manifest_name


def _name_sets_by_path(utterances: list[Utterance], selector: SetSelector) -> list[Utterance]:
    """Honour the directories of a manifest whose audio is in both training and held-out ones."""
    parents = [os.path.dirname(utterance.path) for utterance in utterances]
    absolute = {parent: os.path.abspath(parent) for parent in set(parents)}
    root = os.path.commonpath(absolute.values()) if absolute else ""
    parts = {parent: Path(path).relative_to(root).parts for parent, path in absolute.items()}
    memberships = find_set_memberships(set(parts.values()), "word", selector.get_named_splits())
    splits = {parse_split_name(membership.name) for membership in memberships.values()}
    if "train" not in splits or not splits & {"valid", "test"}:
        return utterances
    # The manifest lists the audio outside these directories too, so that is training data.
    names = {parent: memberships[value].name for parent, value in parts.items()}
    names = {parent: name if parse_split_name(name) else "train" for parent, name in names.items()}
    pairs = zip(utterances, parents, strict=True)
    return [replace(utterance, subset=names[parent]) for utterance, parent in pairs]
