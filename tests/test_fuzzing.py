"""A corrupt file raises InputError, and no other exception.

For a longer search: MUTATION_COUNT=20000 pytest tests/test_fuzzing.py
"""

import os
import shutil
from functools import partial

import pytest
from helpers import REFERENCE, write_text
from manifest_samples import SAMPLES, read_utterances, write_sample
from mutation import run_mutations

from sb_espnet_ext.convert import from_kaldi
from sb_espnet_ext.data.corpora.rttm import read_rttm
from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.tasks.speaker.trials import read_trials

SEEDS = range(int(os.environ.get("MUTATION_COUNT", "60")))


@pytest.mark.parametrize(
    ("sample", "file_name"), [(sample, name) for sample in SAMPLES for name in SAMPLES[sample]]
)
def test_mutated_manifest(tmp_path, sample, file_name):
    write_sample(tmp_path, sample)
    parse = partial(read_utterances, tmp_path, "speaker")
    assert run_mutations(tmp_path / file_name, parse, SEEDS) > 0


def test_mutated_rttm(tmp_path):
    text = "SPEAKER mix 1 0.5 2 <NA> <NA> ann <NA> <NA>\nNON-SPEECH mix 1 3 1 <NA> noise <NA>\n"
    path = write_text(tmp_path / "a.rttm", text * 2)
    assert run_mutations(path, partial(read_rttm, path), SEEDS) > 0


@pytest.mark.parametrize(
    "text",
    ["1 ann/1.wav ann/2.wav\n0 ann/1 bob/1\n", "enrol,test,label\nann/1,2,target\n2,bob/1,0\n"],
    ids=["voxceleb", "csv"],
)
def test_mutated_trial_list(tmp_path, text):
    names = ("ann/1.wav", "ann/2.wav", "bob/1.wav")
    utterances = [Utterance(name, tmp_path / name, 1, "test") for name in names]
    path = write_text(tmp_path / "trials", text)
    assert run_mutations(path, partial(read_trials, path, utterances), SEEDS) > 0


@pytest.mark.parametrize(
    "name", ["kaldi_deltas.raw", "kaldi_tdnnf_ivector.mdl", "kaldi_tdnnf_ivector.mdl.txt"]
)
def test_mutated_nnet3_model(tmp_path, name):
    path, seeds = shutil.copyfile(REFERENCE / name, tmp_path / name), SEEDS[::3]
    assert run_mutations(path, partial(from_kaldi, path), seeds) > 0
