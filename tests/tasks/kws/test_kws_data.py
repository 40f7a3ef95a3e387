import shutil
from collections import Counter

import numpy as np
import pytest
from helpers import (
    KWS_SPEECHBRAIN,
    create_recipe,
    create_small_corpus,
    train_recipe,
    write_audio,
    write_text,
)
from speechbrain.dataio.encoder import CategoricalEncoder

from sb_espnet_ext import load
from sb_espnet_ext.data.utterance import select_split
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.kws.clips.data import read_keyword_data
from sb_espnet_ext.tasks.kws.streams.data import read_stream_sources


@pytest.fixture
def corpus(tmp_path):
    return create_small_corpus(tmp_path / "data", {"one": "yes", "two": "no", "three": "007"})


def read_data(corpus, options=""):
    return read_keyword_data(create_recipe(f"kws/tenet12 {options}", corpus))


def test_keywords_unknown_and_silence(corpus):
    assert read_data(corpus).labels == ["007", "no", "yes"]
    counts = Counter(clip.label for clip in read_data(corpus, "--keywords 007").clips)
    assert counts == {"007": 72, "_unknown_": 144}

    data = read_data(corpus, "--keywords [yes,no] --unknown_percentage 25 --silence_percentage 50")
    assert data.labels == ["yes", "no", "_silence_", "_unknown_"]
    counts = Counter(clip.label for clip in select_split(data.clips, "test"))
    assert counts == {"yes": 12, "no": 12, "_unknown_": 6, "_silence_": 12}
    [train_noise] = data.noise
    for clip in data.clips:
        if clip.label == "_silence_":
            assert (clip.start < train_noise.start + train_noise.seconds) == (clip.split == "train")
            assert len(clip.read_samples(16000)) == 16000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--keywords yes,maybe", r"\['maybe'\] have no subdirectory"),
        ("--keywords yes --unknown_percentage 0", "two classes"),
        ("--noise_folder absent", "contains no audio"),
        ("--unknown_percentage many", "must be a number"),
    ],
)
def test_invalid_options_are_refused_by_cause(corpus, options, message):
    with pytest.raises(InputError, match=message):
        read_data(corpus, options)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (shutil.rmtree, "no such directory"),
        (lambda root: write_audio(root / "a.wav"), r"a\.wav: must be in a subdirectory"),
        (lambda root: write_text(root / "yes/a.m4a", "x"), r"a\.m4a: cannot be read"),
        (lambda root: write_audio(root / "no/a.wav", np.zeros(61 * 8000)), "lasts 61 s"),
        (lambda root: (root / "testing_list.txt").unlink(), "both or neither"),
        (lambda root: write_text(root / "testing_list.txt", ""), "the test split"),
        (lambda root: shutil.rmtree(root / "_background_noise_"), "needs recordings of background"),
    ],
)
def test_an_invalid_corpus_is_refused_by_cause(corpus, corrupt, message):
    corrupt(corpus)
    with pytest.raises(InputError, match=message):
        read_data(corpus, "--silence_percentage 10")


def test_a_spotter_requires_negatives_and_they_contain_no_keyword(tmp_path):
    corpus = create_small_corpus(tmp_path / "words", {"one": "go"})
    with pytest.raises(InputError, match="pass --speech_folders"):
        read_stream_sources(create_recipe("kws/tenet12_stream", corpus))

    rows = ["path,text,split"]
    for split in ("train", "valid", "test"):
        for text in ("LET US GO", "long ago"):
            write_audio(tmp_path / f"{len(rows)}.wav")
            rows.append(f"{len(rows)}.wav,{text},{split}")
    manifest = write_text(tmp_path / "speech.csv", "\n".join(rows))
    sources = read_stream_sources(
        create_recipe("kws/tenet12_stream", corpus, "--speech_folders", manifest)
    )
    assert [utterance.text for utterance in sources.speech] == ["long ago"] * 3


def test_labels_stay_as_typed(tmp_path):
    labels = ["a => b", "back\\slash"]
    corpus = create_small_corpus(tmp_path / "data", dict(zip(("one", "six"), labels, strict=True)))
    assert read_data(corpus, f"--keywords {labels[1]}").labels == [labels[1], "_unknown_"]
    assert train_recipe(KWS_SPEECHBRAIN, corpus, tmp_path / "out", "--number_of_epochs", 1) == 0
    assert load(tmp_path / "out").labels == labels
    encoder = CategoricalEncoder.from_saved(tmp_path / "out/model/label_encoder.ckpt")
    assert list(encoder.lab2ind) == labels
