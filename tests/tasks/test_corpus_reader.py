"""What every task does with named sets, invalid files, and audio that is in two splits."""

import itertools
import shutil

import numpy as np
import pytest
from helpers import NOISE, create_recipe, prepare_task_data, write_audio, write_text

from sb_espnet_ext.data.utterance import group_by_test_set, select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr import data as asr_data
from sb_espnet_ext.tasks.corpus_reader import CorpusReader
from sb_espnet_ext.tasks.kws.clips import data as clips_data
from sb_espnet_ext.tasks.kws.streams import data as streams_data
from sb_espnet_ext.tasks.separation import data as separation_data
from sb_espnet_ext.tasks.speaker import data as speaker_data

SETS = ("train-clean-5", "dev-clean-2", "test-clean", "test-other")
COUNTS = "--train_{0} 2 --valid_{0} 2 --test_{0} 2"
RECIPES = {
    "kws/tenet12": clips_data,
    "kws/tenet12_espnet": clips_data,
    "kws/tenet12_stream --keywords one": streams_data,
    f"asr/tdnnf_small {COUNTS.format('strings')}": asr_data,
    f"asr/tdnnf_small_espnet {COUNTS.format('strings')}": asr_data,
    "speaker/se_resnet_small --valid_trials 40 --test_trials 80": speaker_data,
    "speaker/se_resnet_small_espnet --valid_trials 40 --test_trials 80": speaker_data,
    f"separation/eend_ss_small --max_speakers 2 {COUNTS.format('mixtures')}": separation_data,
}
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.split()[0])


@pytest.fixture
def corpus(tmp_path):
    """A corpus for all tasks. Each set has two speakers of its own."""
    for index, word, speaker, take in itertools.product(range(4), ("one", "six"), "ab", range(2)):
        write_audio(
            tmp_path / f"data/Corpus/{SETS[index]}/{word}/{speaker}{index}_nohash_{take}.wav"
        )
    return tmp_path / "data"


@pytest.fixture
def prepare(corpus, monkeypatch):
    """Return a recipe's data, and the splits of the corpus's files that its run uses."""

    def prepare_recipe(recipe, *options):
        used = []
        initialize = asr_data.RunDirectory.initialize

        def record_utterances(run, utterances):
            used.extend(utterances)
            return initialize(run, utterances)

        monkeypatch.setattr(asr_data.RunDirectory, "initialize", record_utterances)
        data = prepare_task_data(RECIPES[recipe], recipe, corpus, *options)
        if isinstance(data, speaker_data.SpeakerData):
            used += data.test.utterances
        return data, {item.id.removeprefix("Corpus/"): item.split for item in used}

    return prepare_recipe


def list_sets(splits):
    return {(name.partition("/")[0], split) for name, split in splits.items()}


def describe_test(data):
    """Return the names of the test sets, and whether the test is speaker-independent."""
    match data:
        case [mixture, *_]:
            sets = group_by_test_set(item.audio for item in data)
            return list(sets), mixture.is_speaker_independent
        case speaker_data.SpeakerData():
            sets = speaker_data.find_test_set_rows(data.test)
        case streams_data.StreamSources():
            sets = data.group_by_test_set()
        case (
            clips_data.KeywordData(clips=utterances)
            | asr_data.TranscribedData(utterances=utterances)
        ):
            sets = group_by_test_set(utterances)
    return list(sets), data.is_speaker_independent


@each_recipe
def test_sets_are_selected_by_name_and_each_test_set_is_kept_apart(recipe, corpus, prepare):
    write_audio(corpus / "Corpus/extra/one/x_nohash_0.wav")
    data, splits = prepare(recipe)
    assert list_sets(splits) == set(zip(SETS, ("train", "valid", "test", "test"), strict=True))
    assert describe_test(data) == (["Corpus/test-clean", "Corpus/test-other"], True)


@each_recipe
def test_options_name_the_sets(recipe, corpus, prepare):
    options = "--train_set", "./Corpus/test-other/", "--valid_set", corpus / "Corpus/train-clean-5"
    data, splits = prepare(recipe, *options, "--test_sets", "Corpus/dev-clean-2")
    expected = {("test-other", "train"), ("train-clean-5", "valid"), ("dev-clean-2", "test")}
    assert list_sets(splits) == expected
    assert describe_test(data)[0] == ["Corpus/dev-clean-2"]


@each_recipe
def test_held_out_copies_of_training_files_are_dropped(recipe, corpus, prepare, caplog):
    original = corpus / "Corpus/train-clean-5/one/a0_nohash_0.wav"
    shutil.copy(original, corpus / "Corpus/test-clean/one/a2_nohash_9.wav")
    (corpus / "Corpus/dev-clean-2/one/a1_nohash_9.wav").symlink_to(original)
    _, splits = prepare(recipe)
    assert splits["train-clean-5/one/a0_nohash_0.wav"] == "train"
    assert not [name for name in splits if "nohash_9" in name]
    assert "2 utterances have the same audio in two splits" in caplog.text


@each_recipe
def test_invalid_files_are_one_list_and_can_be_skipped(recipe, corpus, prepare, caplog):
    directory = corpus / "Corpus/train-clean-5/one"
    for take in range(22):
        write_text(directory / f"a0_nohash_bad{take}.wav", "x")
    write_audio(directory / "a0_nohash_bad_nan.wav", np.full(800, np.nan), subtype="FLOAT")
    count = 23
    if not recipe.startswith(("speaker", "separation")):
        for name in ("a0_nohash_bad_long.wav", "b0_nohash_bad_long.wav"):
            write_audio(directory / name, np.zeros(121_000), 1000)
        count += 2
    with pytest.raises(InputError, match=f"{count} audio files .*skip_invalid_audio") as error:
        prepare(recipe)
    assert str(error.value).count("_nohash_bad") == count

    _, splits = prepare(recipe, "--skip_invalid_audio", "true")
    assert list(splits.values()).count("train") == 8
    assert f"Skipped {count} invalid audio files" in caplog.text


def test_a_split_that_only_copies_training_files_is_refused(corpus, prepare):
    shutil.rmtree(corpus / "Corpus/dev-clean-2")
    shutil.copytree(corpus / "Corpus/train-clean-5", corpus / "Corpus/valid")
    with pytest.raises(InputError, match=r"8 utterances have the same audio .* a split empty"):
        prepare("kws/tenet12")


def test_segments_of_one_file_are_duplicates_only_if_they_overlap(tmp_path):
    write_audio(tmp_path / "data/a.wav", np.stack([NOISE, NOISE], axis=1))
    sets = {"train": ["0 4 A"], "dev": ["6 7 A"], "test": ["3.9 6 A", "1 2 A", "1 3 B"]}
    for name, segments in sets.items():
        write_text(tmp_path / f"data/{name}/wav.scp", "a a.wav")
        lines = [f"{name}{index} a {times}\n" for index, times in enumerate(segments)]
        write_text(tmp_path / f"data/{name}/segments", "".join(lines))
    reader = CorpusReader(create_recipe("asr/tdnnf_small", tmp_path / "data"))
    [utterances] = reader.filter_utterances(reader.read_corpus("speaker", "text"))
    test = select_split(utterances, "test")
    assert [(item.start, item.channel) for item in test] == [(3.9, 0), (1, 1)]


def test_noise_and_speech_inside_the_corpus_are_not_classes(corpus):
    directory = corpus / "Corpus/train-clean-5"
    for word, take in itertools.product(("one", "six"), range(40)):
        write_audio(directory / f"{word}/{take}_nohash_0.wav")
    for name in ("hum/a.wav", "hum/test/b.wav", "talk/a.wav"):
        write_audio(directory / name)
    (corpus / "link").symlink_to(directory / "hum")
    options = "--noise_folder", corpus / "link", "--speech_folders", directory / "talk"
    sources = streams_data.read_stream_sources(
        create_recipe("kws/tenet12_stream", directory, *options)
    )
    assert sources.labels == ["_background_", "one", "six"]
    assert [item.id for item in select_split(sources.noise, "train")] == ["a.wav:train"]
    assert [item.seconds for item in select_split(sources.noise, "test")] == [0.1, 1]


@pytest.mark.parametrize("names", [["."], ["train-clean-5", "dev-clean-2", "test-clean"]])
def test_held_out_negative_speech_does_not_train(corpus, tmp_path, prepare, names):
    for name, speaker in itertools.product(SETS, range(4)):
        write_audio(tmp_path / f"speech/{name}/{speaker}/1.wav")
    directories = [tmp_path / "speech" / name for name in names]
    sources, _ = prepare("kws/tenet12_stream --keywords one", "--speech_folders", *directories)
    trained = {item.path.parts[-3] for item in select_split(sources.speech, "train")}
    assert trained == {"train-clean-5"}


def test_each_test_set_gets_its_share_of_the_silence_clips(corpus, tmp_path, prepare):
    noise = write_audio(tmp_path / "noise/a.wav").parent
    data, _ = prepare("kws/tenet12", "--noise_folder", noise, "--silence_percentage", 25)
    groups = group_by_test_set(data.clips).values()
    assert [[clip.label for clip in clips].count("_silence_") for clips in groups] == [2, 2]
