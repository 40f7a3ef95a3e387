"""Find the directories of a corpus that are sets, such as ``LibriSpeech/dev-clean``."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from sb_espnet_ext.data.corpora.file_names import VOXCELEB_SPEAKER
from sb_espnet_ext.data.corpora.set_names import ROOT_SET, parse_split_name
from sb_espnet_ext.data.utterance import SPLITS, Split

type SubdirectoryKind = Literal["word", "speaker"]
type Parts = tuple[str, ...]  # of a relative directory


class SetMembership(NamedTuple):
    """The set that a directory with audio belongs to."""

    name: str
    inner_parts: Parts  # without the set's directory; the first is the word or the speaker


@dataclass(slots=True)
class _Directory:
    children: dict[str, "_Directory"] = field(default_factory=dict)
    height: int = 0  # 0 without subdirectories


def find_set_memberships(
    directories: Collection[Parts], kind: SubdirectoryKind | None, named_sets: Mapping[str, Split]
) -> dict[Parts, SetMembership]:
    """Return the set of each directory.

    ``kind`` is what the corpus's other subdirectories denote, if anything. If ``named_sets``
    contains ``ROOT_SET``, no other directory than those of ``named_sets`` is a set.
    """
    root = _build_tree(directories)
    named = {PurePosixPath(name).parts: named_sets[name] for name in named_sets if name != ROOT_SET}
    found = set() if ROOT_SET in named_sets else set(_find_sets(root, (), kind, True, named))
    if not named and all(parse_split_name(parts[-1]) == "train" for parts in found):
        # Without a held-out set, yes/train_station is a subdirectory like any other.
        found = {parts for parts in found if _has_single_path(root, parts[:-1])}
    sets = found | named.keys()
    enclosing_names = {parts[0] for parts in found if parts[:1] not in sets}
    if sets and ROOT_SET not in named_sets:
        sets |= _find_unnamed_set(root, sets)

    def get_membership(parts: Parts) -> SetMembership:
        outer = _find_longest_prefix(parts, sets)
        inner = parts[len(outer) :]
        if named_outer := _find_longest_prefix(outer, named):
            is_held_out = outer != named_outer and parse_split_name(outer[-1]) != "train"
            if named[named_outer] != "train" or not is_held_out:
                return SetMembership("/".join(named_outer), inner)
        elif outer and outer[0] in enclosing_names and len(root.children) > 1:
            is_inside_class = not inner or (kind == "word" and len(enclosing_names) > 1)
            if is_inside_class:  # yes/test/a.wav
                return SetMembership(outer[-1], outer[:-1] + inner)
        return SetMembership("/".join(outer) or ROOT_SET, inner)

    return {parts: get_membership(parts) for parts in directories}


def _find_longest_prefix(parts: Parts, prefixes: Collection[Parts]) -> Parts:
    return next((parts[:size] for size in range(len(parts), 0, -1) if parts[:size] in prefixes), ())


def _build_tree(directories: Iterable[Parts]) -> _Directory:
    root = _Directory()
    for parts in directories:
        node = root
        for depth, name in enumerate(parts, 1):
            node = node.children.setdefault(name, _Directory())
            node.height = max(node.height, len(parts) - depth)
    return root


def _has_single_path(node: _Directory, parts: Parts) -> bool:
    """Return whether no directory of ``parts`` has a sibling."""
    if not parts:
        return True
    return len(node.children) == 1 and _has_single_path(node.children[parts[0]], parts[1:])


def _find_sets(
    node: _Directory,
    parts: Parts,
    kind: SubdirectoryKind | None,
    may_have_classes: bool,
    named: Collection[Parts],
) -> Iterator[Parts]:
    """Yield the sets below ``node``. A held-out set is not searched for further sets."""
    splits = {name: split for name in node.children if (split := parse_split_name(name))}
    for name, child in node.children.items():
        child_parts = (*parts, name)
        is_set = name in splits and not (
            kind and may_have_classes and _is_class(node, name, splits, kind)
        )
        if is_set:
            yield child_parts
        if is_set and splits[name] != "train":
            if list(child.children) == [name] and child.height > 1:  # an extracted test.zip
                yield (*child_parts, name)
        # VoxCeleb's video ids are random strings, of which some contain a split's name.
        elif not VOXCELEB_SPEAKER.fullmatch(name):
            is_wrapper = may_have_classes and len(node.children) == 1 and child.height > 1
            has_classes = is_set or is_wrapper or child_parts in named
            yield from _find_sets(child, child_parts, kind, has_classes, named)


def _is_class(
    parent: _Directory, name: str, split_names: Collection[str], kind: SubdirectoryKind
) -> bool:
    """Return whether a directory that is named like a split is a word or a speaker.

    It is one if enough of its siblings have other names, and subdirectories of the same depth.
    """
    height = parent.children[name].height
    peer_count = sum(
        child.height >= height for key, child in parent.children.items() if key not in split_names
    )
    splits = set(map(parse_split_name, split_names))
    is_partition = "train" in splits and len(splits) > 1
    if height > 0:
        is_conclusive = len(splits) == len(SPLITS) or (is_partition and kind == "speaker")
        return not is_conclusive and peer_count >= 2 * len(split_names)
    if is_partition:
        return peer_count >= len(split_names)
    return peer_count > 0 or kind == "word"


def _find_unnamed_set(root: _Directory, sets: Collection[Parts]) -> set[Parts]:
    """Return the only directory beside the sets, if it has subdirectories: ``clips/yes``."""
    top_names = {parts[0] for parts in sets}
    others = [name for name in root.children if name not in top_names]
    if len(others) != 1 or not root.children[others[0]].children:
        return set()
    nodes = [root.children[name] for name in top_names & root.children.keys()]
    is_class = any(others[0] in node.children for node in nodes)
    return set() if is_class else {(others[0],)}
