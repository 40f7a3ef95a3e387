import itertools
import shutil
from collections import Counter

import numpy as np
import pytest
from espnet2.fileio.rttm import RttmReader
from helpers import NOISE, prepare_task_data, write_audio

from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet import register
from sb_espnet_ext.tasks.separation import data as separation_data
from sb_espnet_ext.tasks.separation.espnet import write_mixtures

RECIPE = "separation/eend_ss_small --train_mixtures 30 --valid_mixtures 3 --test_mixtures 3"


def prepare_mixtures(corpus, output_directory, options=""):
    recipe = f"{RECIPE} {options}"
    return prepare_task_data(separation_data, recipe, corpus, "--output_folder", output_directory)


@pytest.fixture(scope="module")
def simulated_mixtures(two_word_corpus, tmp_path_factory):
    return prepare_mixtures(two_word_corpus, tmp_path_factory.mktemp("simulated"))


def test_simulated_mixtures_are_sums_of_partly_overlapping_sources(simulated_mixtures):
    assert Counter(len(mixture.sources) for mixture in simulated_mixtures) == {1: 12, 2: 12, 3: 12}
    overlap_ratios = []
    for mixture in simulated_mixtures:
        samples = mixture.audio.read_samples(8000)
        noise = samples - sum(source.read_samples(8000) for source in mixture.sources)
        assert len(samples) == 32000
        assert noise.std() < 0.04 * samples.std()
        assert np.abs(samples).max() < 1
        speaker_counts = np.zeros(400)
        for _, start, end in mixture.find_turns(8000):
            speaker_counts[round(100 * start) : round(100 * end)] += 1
        if len(mixture.sources) == 2:
            overlap_ratios.append((speaker_counts == 2).sum() / (speaker_counts > 0).sum())
    assert 0.2 < np.mean(overlap_ratios) < 0.7


def test_simulation_is_deterministic_and_follows_its_settings(
    simulated_mixtures, two_word_corpus, tmp_path
):
    def read_files(mixtures):
        return {mixture.audio.id: mixture.audio.path.read_bytes() for mixture in mixtures}

    fewer = read_files(prepare_mixtures(two_word_corpus, tmp_path, "--train_mixtures 3"))
    assert len(fewer) == 9
    assert fewer.items() <= read_files(simulated_mixtures).items()
    reseeded = prepare_mixtures(two_word_corpus, tmp_path, "--train_mixtures 3 --mixture_seed 1")
    assert not set(read_files(reseeded).values()) & set(fewer.values())


def test_espnet_reads_the_turns(simulated_mixtures, tmp_path):
    register()
    write_mixtures(tmp_path, simulated_mixtures, 8000)
    labels = RttmReader(str(tmp_path / "espnet_rttm"))
    for key, mixture in zip(labels, simulated_mixtures, strict=True):
        expected = np.zeros((32000, len(mixture.sources)))
        for speaker, start, end in mixture.find_turns(8000):
            expected[round(8000 * start) : round(8000 * end), speaker] = 1
        np.testing.assert_array_equal(labels[key], expected)


def test_too_few_speakers_and_too_long_mixtures_are_refused(two_word_corpus, tmp_path):
    with pytest.raises(InputError, match="found 6 in the valid split"):
        prepare_mixtures(two_word_corpus, tmp_path, "--max_speakers 7")
    with pytest.raises(InputError, match=r"from 0\.1 to 60 s, found 61"):
        prepare_mixtures(two_word_corpus, tmp_path, "--mixture_seconds 61")


@pytest.fixture
def librimix(tmp_path):
    versions = {"wav8k/min": 8000, "wav8k/max": 8000, "wav16k/max": 16000}
    for count, version, split in itertools.product((2, 3), versions, ("train-100", "dev", "test")):
        for signal in ["mix_both", "mix_clean", "noise", *["s1", "s2", "s3"][:count]]:
            path = tmp_path / f"data/Libri{count}Mix/{version}/{split}/{signal}/a.wav"
            samples = np.roll(NOISE, len(split))[: versions[version] // 5]
            write_audio(path, samples, versions[version])
    return tmp_path / "data"


def test_one_version_of_librimix_is_read(librimix, tmp_path):
    mixtures = prepare_mixtures(librimix, tmp_path / "out", "--librimix_mixture mix_clean")
    expected = list(itertools.product((2, 3), ("valid", "test", "train")))
    assert [(len(mixture.sources), mixture.audio.split) for mixture in mixtures] == expected
    assert all(mixture.audio.path.match("wav8k/max/*/mix_clean/a.wav") for mixture in mixtures)
    assert len(prepare_mixtures(librimix / "Libri2Mix/wav8k/min", tmp_path / "out")) == 3


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda path: path.unlink(), "", r"s2/a\.wav.*no such file"),
        (lambda path: write_audio(path, NOISE[:2400]), "", r"lasts 0\.3 s, and its mixture 0\.2"),
        (lambda path: write_audio(path, np.zeros(1600)), "", r"s2/a\.wav: is silent"),
        (lambda path: shutil.rmtree(path.parents[1]), "", r"no mixtures .* splits \['valid'\]"),
        (lambda path: None, "--max_speakers 1", "has 2 sources, and max_speakers is 1"),
        (lambda path: None, "--librimix_mixture mix", "set librimix_mixture to one of"),
    ],
)
def test_invalid_mixtures_are_refused_by_cause(librimix, tmp_path, corrupt, options, message):
    corpus = librimix / "Libri2Mix/wav8k/max"
    corrupt(corpus / "dev/s2/a.wav")
    with pytest.raises(InputError, match=message):
        write_mixtures(tmp_path / "scp", prepare_mixtures(corpus, tmp_path / "out", options), 8000)


def test_the_sets_of_wsj0_mix_are_read_without_invalid_or_repeated_mixtures(tmp_path):
    root = tmp_path / "data"
    for index, name in enumerate(("tr", "cv", "tt", "extra")):
        for signal, take in itertools.product(("mix", "s1", "s2"), range(3)):
            write_audio(root / f"{name}/{signal}/{index}-1-{take}_9{index}-1-0.wav")
    (root / "tr/s2/0-1-0_90-1-0.wav").write_text("x")
    shutil.copy(root / "tr/mix/0-1-1_90-1-0.wav", root / "tt/mix/2-1-0_92-1-0.wav")
    options = "--librimix_mixture mix --skip_invalid_audio true"
    mixtures = prepare_mixtures(root, tmp_path / "out", options)
    counts = Counter((mixture.audio.subset, mixture.audio.split) for mixture in mixtures)
    assert counts == {("tr", "train"): 2, ("cv", "valid"): 3, ("tt", "test"): 2}
    assert mixtures[0].is_speaker_independent is True
