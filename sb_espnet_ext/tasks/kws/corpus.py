"""The corpus of single words that both keyword tasks read."""

from collections.abc import Sequence
from pathlib import Path

from sb_espnet_ext.data.corpora.download import download_corpus
from sb_espnet_ext.data.corpora.file_names import normalize_label
from sb_espnet_ext.data.utterance import SPLITS, Utterance, require_field, select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.corpus_reader import CorpusReader


def read_keyword_corpus(reader: CorpusReader) -> tuple[list[str], list[Utterance]]:
    """Return the recipe's keywords, and the clips of all words."""
    recipe, directory = reader.recipe, reader.directory
    if recipe.load_value("download"):
        download_corpus(directory)
    clips = require_field("label", reader.read_corpus("word", "label"), directory)
    words = sorted({str(clip.label) for clip in clips})
    keywords = list(dict.fromkeys(map(normalize_label, recipe.get_strings("keywords")))) or words
    if missing := [keyword for keyword in keywords if keyword not in words]:
        raise InputError(
            f"the keywords {missing} have no subdirectory or row in {directory}, which has {words}"
        )
    return keywords, clips


def check_clips(clips: Sequence[Utterance], labels: Sequence[str], directory: Path) -> None:
    """Refuse an empty split, and a class without training clips."""
    for split in SPLITS:
        if not select_split(clips, split):
            raise InputError(
                f"{directory}: the {split} split contains no clip; add clips or speakers, or "
                "choose the splits with validation_list.txt and testing_list.txt"
            )
    train_labels = {clip.label for clip in select_split(clips, "train")}
    if missing := [label for label in labels if label not in train_labels]:
        raise InputError(f"{directory}: the classes {missing} have no clip in the train split")
