import pytest
from helpers import NOISE, write_audio, write_text

from sb_espnet_ext.data.corpora.librimix import read_librimix
from sb_espnet_ext.data.turns import Turn
from sb_espnet_ext.errors import InputError

RTTM = """SPEAKER my%20mix 1 0.5 2 <NA> <NA> 007 <NA> <NA>
SPEAKER my%20mix 1 2.25 2.8 <NA> <NA> no <NA> <NA>
"""


def parse_turns(text, root):
    for name in ("mix_both", "s1", "s2"):
        write_audio(root / "dev" / name / "my mix.wav", NOISE, 16000)
    write_text(root / "dev/mix_both.rttm", text)
    return read_librimix(root, [root / "dev"], "mix_both")[0].find_turns(8000)


@pytest.mark.parametrize(
    "text",
    [
        RTTM,
        "\ufeff;; note\r\n" + RTTM.replace(" ", "\t").replace("\n", "\t\r\n"),
        "SPEAKER my%20mix 1 0.1 0.000 <NA> <NA> third <NA> <NA>\n" + RTTM,
        "# note\nNON-SPEECH my%20mix 1 0 0.5 <NA> noise <NA> <NA> <NA>\n"
        "LEXEME my%20mix 1 0.5 0.2 hello lex 007 <NA> <NA>\n" + RTTM,
    ],
    ids=["plain", "windows", "zero_length_turn", "other_line_types"],
)
def test_an_rttm_file_gives_the_turns(text, tmp_path):
    assert parse_turns(text, tmp_path) == [Turn(0, 0.5, 2.5), Turn(1, 2.25, 5)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.25", "2,25", "line 2: expected 'SPEAKER"),
        ("2.8", "-1", "line 2: expected 'SPEAKER"),
        ("SPEAKER", "SPEAKR", "line 1: expected 'SPEAKER"),
        ("2.8", "9", "line 2: my mix lasts only 5 s"),
        (" no ", " 007 ", "names 1 speakers for my mix, which has 2"),
        ("007 <NA> <NA>\n", "007\nSPEAKER other 1 0 1 - - a\n", "line 2: there is no mixture"),
    ],
)
def test_an_invalid_rttm_file_is_refused_by_line(old, new, message, tmp_path):
    with pytest.raises(InputError, match=rf"mix_both\.rttm[,:] {message}"):
        parse_turns(RTTM.replace(old, new), tmp_path)
