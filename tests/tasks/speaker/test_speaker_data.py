"""Training speakers, and trials that are sampled or read from a list."""

import re
from pathlib import Path

import pytest
from helpers import create_librispeech_corpus, create_recipe, write_audio, write_text

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.speaker.data import read_speaker_data
from sb_espnet_ext.tasks.speaker.trials import read_trials, sample_trials

UTTERANCES = [
    Utterance(name, Path(name), 1, "test", speaker=name[4])
    for name in ("wav/a/1.wav", "wav/a/my 2.wav", "wav/b/1.wav")
]


def create_voxceleb_corpus(directory, speakers):
    for speaker in speakers:
        for name in ("videoA/00001", "videoA/00002", "videoB/00001"):
            write_audio(directory / f"wav/id{10000 + speaker}/{name}.wav")
    return directory


def read_data(corpus, *options):
    recipe = "speaker/se_resnet_small --valid_trials 1000 --test_trials 1000"
    return read_speaker_data(create_recipe(recipe, corpus, *options))


def list_trials(trials):
    rows = zip(trials.pairs, trials.is_target, strict=True)
    return [(trials.utterances[a], trials.utterances[b], is_target) for (a, b), is_target in rows]


def test_corpora_combine_and_trials_pair_different_recordings_of_unseen_speakers(tmp_path):
    others = [create_librispeech_corpus(tmp_path / name, range(12)) for name in ("a", "b")]
    corpus = create_voxceleb_corpus(tmp_path / "vox", range(12))
    data = read_data(corpus, "--more_data_folders", *others)
    assert len(data.speakers) == 18  # equal names in two corpora are different people
    for trials in (data.valid, data.test):
        assert len({item.speaker for item in trials.utterances} - set(data.speakers)) == 9
        assert len({frozenset(pair) for pair in trials.pairs.tolist()}) == len(trials.pairs)
        for first, second, is_target in list_trials(trials):
            assert (first.speaker == second.speaker) == is_target
            assert first.recording != second.recording or not is_target
            assert first.id[0] == second.id[0]
    repeated = read_data(corpus, "--more_data_folders", *others)
    assert list_trials(repeated.test) == list_trials(data.test)


def test_the_speakers_of_a_trial_list_are_excluded_from_training(tmp_path):
    trials_file = write_text(
        tmp_path / "list",
        "1 id10000/videoA/00001.wav id10000/videoB/00001.wav\n"
        "0 id10000/videoA/00001.wav id10001/videoA/00002.wav\n",
    )
    corpus = create_voxceleb_corpus(tmp_path / "vox", range(20))
    data = read_data(corpus, "--trials_file", trials_file)
    assert (len(data.test.utterances), data.test.is_target.tolist()) == (3, [True, False])
    speakers = {utterance.speaker for utterance in data.train + data.valid.utterances}
    assert speakers == {f"id{10000 + number}" for number in range(2, 20)}


def test_voxcelebs_dev_directory_is_for_training(tmp_path):
    create_voxceleb_corpus(tmp_path / "vox/dev", range(12))
    create_voxceleb_corpus(tmp_path / "vox/test", [50, 51])
    data = read_data(tmp_path / "vox")
    assert {utterance.speaker for utterance in data.test.utterances} == {"id10050", "id10051"}
    assert len(data.speakers) == 9


def test_too_few_speakers_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot sample valid trials.*at least 6 speakers"):
        read_data(create_voxceleb_corpus(tmp_path / "few", range(5)))


def test_crop_ranges_cover_each_utterance_and_stay_inside_it(tmp_path):
    data = read_data(create_voxceleb_corpus(tmp_path / "vox", range(12)))
    segments = [item for item in data.list_crop_ranges(0.3) if item.path == data.train[0].path]
    assert len(segments) == 3
    assert (segments[0].start, segments[-1].start + segments[-1].seconds) == (0, pytest.approx(1))
    assert all(segment.seconds > 0.3 for segment in segments)


@pytest.mark.parametrize(
    "text",
    [
        "1\ta/1.wav\ta/my 2.wav\n0 wav/a/1.wav b/1.wav",
        "\ufeffa\\1\tmy 2\tTarget\r\n\r\n./wav/a/1  b/1 nontarget \r\n",
    ],
)
def test_trial_lists_of_voxceleb_and_kaldi(tmp_path, text):
    trials = read_trials(write_text(tmp_path / "trials", text), UTTERANCES)
    first, second, third = UTTERANCES
    assert list_trials(trials) == [(first, second, True), (first, third, False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 a/1 a/3", "line 1: 'a/3' matches no utterance"),
        ("1 a/1 1.wav", "'1.wav' matches several utterances"),
        ("0 a/1 b/1\n1|a/1|b/1", "line 2: expected '1|0 first second'"),
        ("0 a/1 b/1", "needs both target and non-target"),
    ],
)
def test_an_invalid_trial_list_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_trials(write_text(tmp_path / "trials", text), UTTERANCES)


def test_without_recordings_a_target_pairs_two_files():
    targets = [{a.id, b.id} for a, b, is_target in sample_trials(UTTERANCES, 100) if is_target]
    assert targets == [{UTTERANCES[0].id, UTTERANCES[1].id}]


def list_directories(utterances, root):
    return {utterance.path.relative_to(root).parts[1] for utterance in utterances}


def test_held_out_directories_never_train_even_without_trials(tmp_path):
    sets = {
        "a/train": range(4),
        "a/dev": [3, 4, 5],
        "a/test": [2, 6, 7],
        "b/dev": [8],
        "b/test": [9],
    }
    for name, speakers in sets.items():
        create_librispeech_corpus(tmp_path / name, speakers)
    data = read_data(tmp_path / "a", "--more_data_folders", tmp_path / "b")
    assert list_directories(data.train, tmp_path) == {"train"}
    assert {item.speaker for item in data.valid.utterances} == {"1/4", "1/5"}
    assert {item.speaker for item in data.test.utterances} == {"1/6", "1/7"}

    create_librispeech_corpus(tmp_path / "c/dev-other", [0, 20])
    data = read_data(tmp_path / "a", "--test_folder", tmp_path / "c")
    assert list_directories(data.train, tmp_path) == {"train"}
    assert data.speakers == ["1", "2", "3"]


def test_a_validation_set_of_training_speakers_is_replaced_by_held_out_speakers(tmp_path):
    for name, speakers in {"train": range(8), "dev": range(8), "test": [8, 9]}.items():
        create_librispeech_corpus(tmp_path / "a" / name, speakers)
    data = read_data(tmp_path / "a")
    assert list_directories(data.train + data.valid.utterances, tmp_path) == {"train"}
    assert (len(data.speakers), data.valid.count_speakers()) == (6, 2)


def test_a_copy_of_a_test_folders_file_does_not_train(tmp_path):
    corpus = create_voxceleb_corpus(tmp_path / "vox", range(12))
    test = create_voxceleb_corpus(tmp_path / "other", [50, 51])
    data = read_data(corpus, "--test_folder", test)
    data.train[0].path.write_bytes(data.test.utterances[0].path.read_bytes())
    assert read_data(corpus, "--test_folder", test).train == data.train[1:]


def test_valid_speakers_limits_the_speakers_that_are_held_out(tmp_path):
    recipe = create_recipe(
        "speaker/se_resnet_small", create_voxceleb_corpus(tmp_path / "vox", range(12))
    )
    data = read_speaker_data(
        recipe.apply_overrides(valid_speakers=2, valid_trials=99, test_trials=99)
    )
    assert (len(data.speakers), data.valid.count_speakers()) == (7, 2)
