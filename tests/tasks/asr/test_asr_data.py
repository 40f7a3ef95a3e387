import numpy as np
import pytest
from helpers import create_fsdd_corpus, create_librispeech_corpus, prepare_task_data, write_audio

from sb_espnet_ext.data.utterance import SPLITS, select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.asr import data as asr_data


def prepare_transcripts(corpus, *options):
    return prepare_task_data(asr_data, "asr/tdnnf_small", corpus, *options)


def test_librispeech_is_transcribed_and_split_by_speaker(tmp_path):
    corpus = create_librispeech_corpus(tmp_path / "corpus", range(12))
    data = prepare_transcripts(corpus)
    assert "".join(data.characters) == " HIOUY"
    assert [utterance.text for utterance in data.utterances[:2]] == ["HI YOU", "OH"]
    speakers = [{item.speaker for item in select_split(data.utterances, split)} for split in SPLITS]
    assert list(map(len, speakers)) == [6, 3, 3]

    write_audio(corpus / "0/1/0-1-0002.flac")
    with pytest.raises(InputError, match=r"no transcript, such as .*0-1-0002"):
        prepare_transcripts(corpus)


def test_text_with_more_characters_than_frames_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"more characters than frames.*lower subsampling"):
        prepare_transcripts(create_librispeech_corpus(tmp_path / "corpus", range(12), "A" * 20))


def test_digit_strings_are_cached_and_deterministic(tmp_path):
    fsdd = create_fsdd_corpus(tmp_path / "fsdd")
    counts = "--train_strings", 9, "--valid_strings", 2, "--test_strings", 3
    utterances = prepare_transcripts(fsdd, *counts).utterances
    assert [len(select_split(utterances, split)) for split in SPLITS] == [9, 2, 3]
    assert {word for item in utterances for word in item.text.split()} == {"one", "two", "six"}

    first = utterances[0]
    modified_time, samples = first.path.stat().st_mtime_ns, first.read_samples(16000)
    assert prepare_transcripts(fsdd, *counts).utterances == utterances
    assert first.path.stat().st_mtime_ns == modified_time
    assert len(prepare_transcripts(fsdd, *counts, "--train_strings", 10).utterances) == 15
    np.testing.assert_array_equal(first.read_samples(16000), samples)
