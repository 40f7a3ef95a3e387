"""Corpora whose directory and file names give the labels, the speakers and the splits."""

import itertools
import unicodedata
import zipfile
from collections import Counter

import pytest
from helpers import SPEECH_COMMANDS, create_small_corpus, write_audio, write_text

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.splits import choose_split_by_hash
from sb_espnet_ext.data.utterance import hash_utterances, select_split
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError


@pytest.fixture
def corpus(tmp_path):
    return create_small_corpus(tmp_path / "data", {"one": "yes", "two": "no", "three": "007"})


def hash_corpus(directory):
    return hash_utterances(read_corpus(directory, "word"))


def test_the_hash_rule_gives_the_lists_of_speech_commands():
    if not SPEECH_COMMANDS.exists():
        pytest.skip("needs Speech Commands")
    for split, name in [("valid", "validation_list.txt"), ("test", "testing_list.txt")]:
        lines = zipfile.Path(SPEECH_COMMANDS, f"speech_commands/{name}").read_text().split()
        assert {choose_split_by_hash(line.split("/")[1].split("_")[0]) for line in lines} == {split}


def test_the_bundled_corpus_is_small_and_its_splits_share_no_voice():
    assert sum(path.stat().st_size for path in CORPUS.rglob("*.*")) < 3e6
    clips = read_corpus(CORPUS, "word")
    assert Counter(clip.split for clip in clips) == {"train": 480, "valid": 120, "test": 120}
    assert len({(clip.speaker, clip.split) for clip in clips}) == 36
    assert len({clip.speaker for clip in clips}) == 36


def test_without_lists_a_speaker_stays_in_one_split(corpus):
    for path in corpus.glob("*.txt"):
        path.unlink()
    clips = read_corpus(corpus, "word")
    assert all(clip.split == choose_split_by_hash(clip.speaker) for clip in clips)
    assert len({clip.split for clip in clips}) == 3


def test_unrelated_files_and_lists_saved_on_windows_change_nothing(corpus):
    expected = read_corpus(corpus, "word")
    for name in [".DS_Store", "README.md", "yes/._a.wav", "yes/notes.txt", "__MACOSX/no/a.wav"]:
        write_text(corpus / name, "x")
    path = corpus / "testing_list.txt"
    text = path.read_text() + "\nwow/a_nohash_0.wav\n"
    path.write_text(text.replace("/", "\\").replace("\n", " \r\n"), encoding="utf-8-sig")
    assert read_corpus(corpus, "word") == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("yes/absent.ogg", r"line 37: 'yes/absent\.ogg' is not an audio file"),
        ("Yes/m1_nohash_0.ogg", r"line 37: .* is not an audio file"),
        ("yes/m6_nohash_0.ogg", r"line 37: .* is in both"),
    ],
)
def test_an_invalid_split_list_is_refused_by_line(corpus, line, message):
    with (corpus / "testing_list.txt").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=message):
        read_corpus(corpus, "word")


def test_split_directories_are_not_words(tmp_path):
    for index, parent in itertools.product(range(40), ("Train/café", "test/café")):
        write_audio(tmp_path / unicodedata.normalize("NFD", parent) / f"{index}.wav")
    clips = read_corpus(tmp_path, "word")
    assert {clip.label for clip in clips} == {"café"}
    assert {clip.id[:5] for clip in select_split(clips, "test")} == {"test/"}
    assert {clip.id[:5] for clip in select_split(clips, "valid")} == {"Train"}
    assert len(select_split(clips, "test")) == 40


def test_fsdd_is_split_by_take(tmp_path):
    for take in (0, 4, 5, 9, 10, 49):
        write_audio(tmp_path / f"recordings/7_theo_{take}.wav")
    clips = read_corpus(tmp_path, "speaker")
    assert {(clip.label, clip.speaker) for clip in clips} == {("7", "theo")}
    splits = {int(clip.path.stem[7:]): clip.split for clip in clips}
    assert splits == {0: "test", 4: "test", 5: "valid", 9: "valid", 10: "train", 49: "train"}


@pytest.mark.parametrize("name", ["train-clean-5/{0}/7/{0}-7-{1}.flac", "{0}/video/{1}.wav"])
def test_speakers_are_held_out_where_no_directory_gives_the_split(tmp_path, name):
    for speaker, take in itertools.product(range(14), range(2)):
        write_audio(tmp_path / name.format(speaker, take))
    pairs = {(clip.speaker, clip.split) for clip in read_corpus(tmp_path, "speaker")}
    assert sorted(int(speaker) for speaker, _ in pairs) == list(range(14))
    assert Counter(split for _, split in pairs) == {"train": 8, "valid": 3, "test": 3}


def test_librispeechs_directories_give_the_split(tmp_path):
    for speaker, subset in enumerate(["train-clean-100", "dev-other", "test-clean"]):
        write_audio(tmp_path / f"{subset}/{speaker}/7/{speaker}-7-0000.flac")
    splits = {clip.speaker: clip.split for clip in read_corpus(tmp_path, "speaker")}
    assert splits == {"0": "train", "1": "valid", "2": "test"}


def test_the_digest_depends_on_the_data_and_not_on_its_location(corpus):
    digest = hash_corpus(corpus)
    moved = corpus.rename(corpus.with_name("moved"))
    assert hash_corpus(moved) == digest
    write_audio(moved / "yes/new.wav")
    assert hash_corpus(moved) != digest
