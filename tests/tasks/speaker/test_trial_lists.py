from pathlib import Path

import pytest
from helpers import write_text

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.speaker.trials import read_trials

UTTERANCES = [
    Utterance(str(index), Path("/wav", name), 1, "test")
    for index, name in enumerate(("ann/a.wav", "ann/b, c.wav", "bob/a.wav"))
]


def parse_trials(text, tmp_path):
    trials = read_trials(write_text(tmp_path / "trials", text), UTTERANCES)
    ids = [[trials.utterances[index].id for index in pair] for pair in trials.pairs]
    return list(zip(ids, trials.is_target, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        "1 0 1\n0 0 2",
        "0 1 target\n0 2 nontarget",
        "0*1 1\n0*2 0",
        "label enrol test\n1 0 1\n0 0 2",
        "enrol,test,target\n0, 1, target\n0, 2, nontarget",
        '# VoxCeleb\nLabel,File 1,File 2\n1,ann/a.wav,"ann/b, c.wav"\n0,ann/a,bob/a\n,,\n',
        "sep=;\nenrolment;test;same speaker\nann/a;b, c;TRUE;\nann/a;bob/a;FALSE;",
        "Trials of March,,\n,,\nnote,label,enrol_id,test_id\nx,1,0,1\ny,0,0,2",
        "Speaker 1,Speaker 2,Target\nann/a,1,1\nann/a,2,0",
        "a b key\n0 1 1\n0 2 0",
        "ann/a\tb, c\t1\nann/a\tbob/a\t0",
    ],
)
def test_trial_list_formats(tmp_path, text):
    assert parse_trials(text, tmp_path) == [(["0", "1"], True), (["0", "2"], False)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0 1\n0 0 2\n0 0 1", "line 3: .* both a target and a non-target trial.* line 1"),
        ("1 0 1\n0 0 2\n1 bob/a ann/a.wav", "line 3: .* both a target and a non-target.* line 2"),
        ("0 1 traget\n0 1 target\n0 2 nontarget", "line 1: 'traget' matches no utterance"),
        ("ann/a bob/a maybe\n0 1 target\n0 2 nontarget", "line 1: expected '1"),
        ("1 0 1\nlabel enrol test\n0 0 2", "line 2: expected '1"),
    ],
)
def test_a_contradictory_or_invalid_trial_is_refused_by_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_trials(text, tmp_path)


def test_a_first_trial_whose_ids_resemble_a_header_is_kept(tmp_path):
    utterances = [Utterance(name, tmp_path, 1, "test") for name in ("utt1", "utt2", "utt3")]
    path = write_text(tmp_path / "trials", "utt1 utt2 target\nutt1 utt3 nontarget\n")
    assert read_trials(path, utterances).is_target.tolist() == [True, False]
