"""Which sets a corpus has, and which of them train."""

import itertools
from collections import Counter

import pytest
from helpers import write_audio, write_text

from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.set_names import SetSelector, contains_test_set, parse_split_name
from sb_espnet_ext.data.utterance import (
    check_speaker_independence,
    group_by_test_set,
    normalize_text,
    select_split,
)
from sb_espnet_ext.errors import InputError


def write_files(root, names):
    for name in names.split() if isinstance(names, str) else names:
        write_audio(root / name)
    return root


def write_kaldi_directory(root, name, keys):
    """An utterance's speaker is its key up to the last underscore."""
    for key in keys:
        write_audio(root / f"audio/{key}.wav")
    write_text(root / "data" / name / "wav.scp", "".join(f"{k} audio/{k}.wav\n" for k in keys))
    speakers = "".join(f"{key} {key.rpartition('_')[0]}\n" for key in keys)
    write_text(root / "data" / name / "utt2spk", speakers)
    return root / "data"


def read_test_corpus(directory, kind, *test_sets):
    return read_corpus(directory, kind, SetSelector.for_test(directory, test_sets))


def read_splits(directory, kind="speaker", **names):
    utterances = read_corpus(directory, kind, SetSelector(names))
    splits = {utterance.id: utterance.split for utterance in utterances}
    assert len(splits) == len(utterances)
    return splits


@pytest.mark.parametrize(
    ("split", "names"),
    [
        ("train", "Training train-clean-5 train_nodup train_960_sp train_nodev tr_no_dev tr"),
        ("train", "tr05_simu trainset TrainData train_si284 train_et cv_train dev/train"),
        ("valid", "dev-clean-2 val cv dt05_real train_dev test_dev93 devset Validation devClean"),
        ("test", "eval2000 tt test_eval92 TEST testA et05_real voxceleb1_test devtest tests"),
        (None, "devon device evaluate latest contest validated valerie trainer cv-corpus-9.0 et"),
    ],
)
def test_a_name_denotes_a_split_by_whole_words(split, names):
    assert {name: parse_split_name(name) for name in names.split()} == dict.fromkeys(
        names.split(), split
    )


@pytest.mark.parametrize("kind", ["word", "speaker"])
@pytest.mark.parametrize(
    "directories",
    [
        "train-clean-5/a dev-clean-2/a test-other/a",
        "tr/a cv/a tt/a",
        "train_nodup/a train_dev/a eval2000/a",
        "Corpus/wav/train/a Corpus/wav/dev/a Corpus/wav/test/a",
        "training_data/train/a training_data/valid/a training_data/test/a",
        "train/train/a dev/dev/a test/test/a",
        "clips/a dev/a test/a",
        "a dev/a test/a",
    ],
)
def test_directories_give_the_splits_at_any_depth(tmp_path, directories, kind):
    names = [f"{directory}/1.wav" for directory in directories.split()]
    utterances = read_corpus(write_files(tmp_path, names), kind)
    expected = dict(zip(names, ("train", "valid", "test"), strict=True))
    assert {item.id: item.split for item in utterances} == expected
    assert {item.label or item.speaker for item in utterances} == {"a"}


@pytest.mark.parametrize("kind", ["word", "speaker"])
def test_split_directories_may_be_inside_the_classes(tmp_path, kind):
    pairs = list(itertools.product("ab", ("test", "train", "valid")))
    utterances = read_corpus(write_files(tmp_path, [f"{a}/{b}/1.wav" for a, b in pairs]), kind)
    assert [(item.label or item.speaker, item.split) for item in utterances] == pairs
    assert list(group_by_test_set(utterances)) == ["test"]


def test_a_named_directory_includes_its_sets_but_a_held_out_one_does_not_train(tmp_path):
    write_files(tmp_path, "x/train-1/a/1.wav x/train-2/b/1.wav x/dev/c/1.wav y/train/d/1.wav")
    utterances = read_corpus(tmp_path, "speaker", SetSelector({"train": ["x"], "test": ["y"]}))
    assert [(item.speaker, item.split, item.subset) for item in utterances] == [
        ("c", "valid", "x/dev"),
        ("a", "train", "x"),
        ("b", "train", "x"),
        ("d", "test", "y"),
    ]


def test_one_word_may_have_a_test_directory(tmp_path):
    clips = read_corpus(write_files(tmp_path, "no/1.wav yes/1.wav yes/test/1.wav"), "word")
    assert [(clip.label, clip.subset) for clip in clips] == [
        ("no", None),
        ("yes", None),
        ("yes", "test"),
    ]


def test_many_strays_do_not_turn_the_splits_into_classes(tmp_path):
    names = [f"{name}/a/1.wav" for name in ("train", "valid", "test", *"bcdefghi")]
    assert list(read_splits(write_files(tmp_path, names), "word")) == sorted(names[:3])


def test_strays_beside_the_splits_are_named_and_unused(tmp_path, caplog):
    write_files(tmp_path, "train/a/1.wav valid/a/1.wav test/a/1.wav extra/a/1.wav x.wav")
    write_text(tmp_path / "old/broken.wav", "x")
    clips = read_corpus(tmp_path, "word")
    assert [(clip.label, clip.split) for clip in clips] == [
        ("a", "test"),
        ("a", "train"),
        ("a", "valid"),
    ]
    assert "not used: extra/a, old, x.wav" in caplog.text


@pytest.mark.parametrize("directories", ["dev test", "LibriSpeech/dev-clean", "test dev mytest"])
def test_held_out_sets_alone_train_only_if_named(tmp_path, directories):
    for name, speaker in itertools.product(directories.split(), range(4)):
        write_audio(tmp_path / f"{name}/{name[-1]}{speaker}/1.wav")
    with pytest.raises(InputError, match=r"no training set, only the held-out sets .*--train_set"):
        read_splits(tmp_path)
    first = directories.split()[0]
    splits = read_splits(tmp_path, train=[first])
    assert {name.startswith(first) for name in splits if splits[name] == "train"} == {True}
    assert Counter(read_splits(tmp_path / first).values()) == {"train": 2, "valid": 1, "test": 1}


@pytest.mark.parametrize("pattern", ["{}/1.wav", "{}/take/1.wav", "train/{}/1.wav"])
def test_words_named_like_splits_are_classes(tmp_path, pattern):
    words = ["evaluate", "go", "no", "stop", "test", "train", "yes"]
    clips = read_corpus(write_files(tmp_path, map(pattern.format, words)), "word")
    assert [clip.label for clip in clips] == words


def test_the_root_as_train_set_makes_every_directory_a_class(tmp_path):
    write_files(tmp_path, "train/1.wav test/1.wav")
    with pytest.raises(InputError, match="must be in a subdirectory named after its word"):
        read_corpus(tmp_path, "word")
    clips = read_corpus(tmp_path, "word", SetSelector({"train": ["."]}))
    assert [clip.label for clip in clips] == ["test", "train"]


def test_a_directory_named_like_a_held_out_set_never_trains_among_speakers(tmp_path):
    speakers = ["devon", "dev", "test", *map(str, range(20))]
    utterances = read_corpus(write_files(tmp_path, [f"{s}/1.wav" for s in speakers]), "speaker")
    splits = {utterance.speaker: utterance.split for utterance in utterances}
    assert splits.keys() == set(speakers)
    assert (splits["devon"], splits["dev"], splits["test"]) == ("train", "valid", "test")


def test_voxcelebs_dev_trains_unless_there_is_a_train_set(tmp_path):
    names = ["vox1/dev/wav/id10001/a-test_1/1.wav", "vox1/test/wav/id10002/b/1.wav"]
    write_files(tmp_path, [*names, "valid/id10004/b/1.wav"])
    assert [read_splits(tmp_path)[name] for name in names] == ["train", "test"]
    write_audio(tmp_path / "train/id10003/c/1.wav")
    assert [read_splits(tmp_path)[name] for name in names] == ["valid", "test"]


@pytest.fixture
def librispeech_data(tmp_path):
    sets = {
        "train_clean_100": ["a_1"],
        "train_other_500": ["b_1"],
        "train_960": ["a_1", "b_1"],
        "dev_clean": ["c_1"],
        "dev_other": ["d_1"],
        "dev": ["c_1", "d_1"],
        "test_clean": ["e_1"],
        "test_other": ["f_1"],
    }
    for name, keys in sets.items():
        write_kaldi_directory(tmp_path, name, keys)
    for name in ("train_960_sp", "train_960_sp_hires", "test_clean_hires"):
        write_text(tmp_path / "data" / name / "wav.scp", "sp0.9-a_1 sox a.wav - speed 0.9 |")
    write_text(tmp_path / "data/lang/words.txt", "a 1")
    write_text(tmp_path / "data/local/lm/text", "a")
    return tmp_path / "data"


def test_the_data_directory_of_a_librispeech_recipe_has_each_utterance_once(librispeech_data):
    assert list(read_splits(librispeech_data).items()) == [
        *(("c_1", "valid"), ("d_1", "valid"), ("e_1", "test"), ("f_1", "test")),
        *(("a_1", "train"), ("b_1", "train")),
    ]
    test_sets = group_by_test_set(read_corpus(librispeech_data, "speaker"))
    assert list(test_sets) == ["test_clean", "test_other"]


def test_names_select_the_sets_and_a_set_may_validate_and_test(librispeech_data):
    names = {"train": ["train_clean_100"], "valid": ["dev"], "test": ["test_other", "dev_clean"]}
    utterances = read_corpus(librispeech_data, "speaker", SetSelector(names))
    assert len({utterance.id for utterance in utterances}) == 5
    assert {(item.path.stem, item.split, item.subset) for item in utterances} == {
        ("a_1", "train", "train_clean_100"),
        ("c_1", "valid", "dev"),
        ("d_1", "valid", "dev"),
        ("c_1", "test", "dev_clean"),
        ("f_1", "test", "test_other"),
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"test": ["test_clen"]}, "test_sets: .* has no set 'test_clen'.*test_clean"),
        ({"train": ["dev"], "valid": ["dev"]}, "'dev' is in both train_set and valid_set"),
    ],
)
def test_invalid_set_names_are_refused(librispeech_data, names, message):
    with pytest.raises(InputError, match=message):
        read_splits(librispeech_data, **names)


def test_an_utterance_of_a_held_out_set_does_not_train(tmp_path):
    write_kaldi_directory(tmp_path, "train", ["a_1", "b_1"])
    write_kaldi_directory(tmp_path, "train_nodev", ["a_1"])
    write_kaldi_directory(tmp_path, "train_dev", ["b_1"])
    data = write_kaldi_directory(tmp_path, "eval2000", ["c_1"])
    assert read_splits(data) == {"a_1": "train", "b_1": "valid", "c_1": "test"}


def test_perturbed_copies_of_held_out_speakers_are_dropped(tmp_path):
    keys = [f"{prefix}s{n}_1" for prefix in ("", "sp0.9-", "sp1.1-") for n in range(12)]
    data = write_kaldi_directory(tmp_path, "train_sp", keys)
    splits = read_splits(data)
    assert Counter(splits.values()) == {"train": 18, "valid": 3, "test": 3}
    assert {splits[key[6:]] for key in splits if key.startswith("sp")} == {"train"}

    write_kaldi_directory(tmp_path, "train_sp", ["a_1", "sp0.9-a_1", "sp0.9-b_1", "sp0.9-c_2"])
    write_kaldi_directory(tmp_path, "dev", ["b_1"])
    write_kaldi_directory(tmp_path, "test", ["c_1"])
    assert list(read_splits(data)) == ["b_1", "c_1", "a_1", "sp0.9-a_1"]


def test_the_chapters_of_a_librispeech_reader_stay_in_one_split(tmp_path):
    keys = [f"{reader}-{chapter}" for reader in range(12) for chapter in range(3)]
    names = [f"{key.replace('-', '/')}/{key}-0.flac" for key in keys]
    rows = "".join(f"{name},{key},x\n" for name, key in zip(names, keys, strict=True))
    manifest = write_text(write_files(tmp_path, names) / "a.csv", f"path,speaker,text\n{rows}")
    pairs = {(name.split("/")[0], split) for name, split in read_splits(manifest).items()}
    assert Counter(split for _, split in pairs) == {"train": 6, "valid": 3, "test": 3}


def test_common_voices_other_tables_are_not_read(tmp_path):
    sets = {"train": "a", "dev": "b", "test": "c", "validated": "abc", "invalidated": "x"}
    write_files(tmp_path, "clips/a.wav clips/b.wav clips/c.wav")
    for name, keys in sets.items():
        rows = "".join(f"{key}\t{key}.wav\thi\n" for key in keys)
        write_text(tmp_path / f"{name}.tsv", f"client_id\tpath\tsentence\n{rows}")
    expected = {"a.wav": "train", "b.wav": "valid", "c.wav": "test"}
    assert read_splits(tmp_path) == expected
    assert read_splits(tmp_path, train=["validated.tsv"]) == expected


def test_a_split_column_names_sets(tmp_path):
    write_files(tmp_path, "a.wav b.wav c.wav d.wav")
    text = "path,text,split\na.wav,x,train\nb.wav,x,dev\nc.wav,x,test-clean\nd.wav,x,{}\n"
    manifest = write_text(tmp_path / "test.csv", text.format("test-other"))
    assert list(group_by_test_set(read_corpus(manifest, "speaker"))) == ["test-clean", "test-other"]
    assert [item.id for item in read_test_corpus(manifest, "speaker")] == ["c.wav", "d.wav"]

    write_text(manifest, text.format("trian"))
    with pytest.raises(InputError, match="expected the split train, valid or test, found trian"):
        read_splits(manifest)
    expected = {"a.wav": "train", "b.wav": "valid", "d.wav": "test"}
    assert read_splits(manifest, test=["trian"]) == expected


def test_no_cell_makes_a_row_of_a_held_out_manifest_train(tmp_path):
    write_files(tmp_path, "a.wav b.wav c.wav")
    write_text(tmp_path / "train.csv", "path,text,split\na.wav,x,train\nb.wav,x,valid\n")
    write_text(tmp_path / "test.csv", "path,text,split\nc.wav,x,train\n")
    assert read_splits(tmp_path) == {"a.wav": "train", "b.wav": "valid", "c.wav": "test"}


def test_a_manifest_without_a_split_column_follows_its_directories(tmp_path):
    expected = {"x/train-5/a.wav": "train", "x/dev-2/a.wav": "valid", "x/test/a.wav": "test"}
    rows = "".join(f"{name},hi\n" for name in expected)
    write_text(write_files(tmp_path, expected) / "manifest.csv", f"path,text\n{rows}")
    assert read_splits(tmp_path) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        "{word}/{speaker}_0{take}.wav",
        "{word}/{speaker}{take}.wav",
        "{word}/{speaker} ({take}).wav",
        "{word}/{word}-{speaker}-take{take}.wav",
        "{word}/{speaker}_{word}_{take}.wav",
        "{word}/{speaker}/{take}.wav",
    ],
)
def test_clips_are_split_by_the_speakers_in_their_names(tmp_path, pattern):
    speakers = ["ann", "bob", "cy", "devon", "eve"]
    for word, speaker, take in itertools.product(("no", "turn_on"), speakers, range(3)):
        write_audio(tmp_path / pattern.format(word=word, speaker=speaker, take=take))
    clips = read_corpus(tmp_path, "word")
    assert sorted({clip.speaker for clip in clips}) == speakers
    assert Counter(clip.split for clip in clips) == {"train": 18, "valid": 6, "test": 6}
    assert check_speaker_independence(clips) is True


@pytest.mark.parametrize("pattern", ["{0}/{0}_{1}", "{0}/clip_{1}", "{0}/{1}", "{0}/2024010{1}_1"])
def test_other_names_show_no_speaker(tmp_path, pattern):
    for word, take in itertools.product(("go", "no", "up"), range(6)):
        write_audio(tmp_path / f"{pattern.format(word, take)}.wav")
    clips = read_corpus(tmp_path, "word")
    assert {clip.speaker for clip in clips} == {None}
    assert check_speaker_independence(clips) is None


def test_an_evaluation_reads_the_test_sets_or_else_everything(tmp_path):
    write_files(tmp_path, "test-clean/a/1.wav test-other/b/1.wav dev/c/1.wav")
    write_text(tmp_path / "train/d/broken.wav", "x")
    test_sets = group_by_test_set(read_test_corpus(tmp_path, "speaker"))
    assert {name: len(items) for name, items in test_sets.items()} == {
        "test-clean": 1,
        "test-other": 1,
    }
    assert [item.id for item in read_test_corpus(tmp_path, "speaker", "dev/")] == ["dev/c/1.wav"]
    assert contains_test_set(read_test_corpus(tmp_path, "speaker"))
    assert not contains_test_set(read_test_corpus(tmp_path / "dev", "speaker"))
    write_text(tmp_path / "dev/c/c.trans.txt", "1 HI")
    [utterance] = select_split(read_test_corpus(tmp_path / "dev/c", "speaker"), "test")
    assert utterance.text == "HI"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffhe\u200bl\xadlo \u200b wor\u2060ld\u200e\x07", "hello world"),
        ("a\u200d b\u200cc e\u200b\u0301\ufe0f", "a bc é"),
        ("\u0645\u06cc\u200c\u200c\u0631\u0648\u200c", "\u0645\u06cc\u200c\u0631\u0648"),  # Persian
        ("\u0d28\u0d4d\u200d \u0dca\u200d\u0dbb", "\u0d28\u0d4d\u200d \u0dca\u200d\u0dbb"),
        ("a\x1f\tb\xa0c", "a b c"),
    ],
)
def test_non_printing_characters_are_dropped_unless_a_script_needs_them(text, expected):
    assert normalize_text(text) == expected
