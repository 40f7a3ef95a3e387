import unicodedata

import numpy as np
import pytest
from helpers import NOISE, write_audio
from manifest_samples import read_utterances

from sb_espnet_ext.errors import InputError

MANIFEST = """path,label,speaker,text,start,end,split
sub/дай 1.wav,007,no,"well, =1+1",0.5,1.5,train
sub/дай 1.wav,yes,no,,2,3.25,dev
b.WAV,$x,1e3,"say ""hi"" ",,,test
"""


@pytest.fixture
def parse_manifest(tmp_path):
    write_audio(tmp_path / "sub/дай 1.wav", NOISE, 16000)
    write_audio(tmp_path / "b.WAV", NOISE, 16000)

    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "manifest.csv").write_bytes(text.encode(encoding))
        return read_utterances(tmp_path / "manifest.csv")

    return write_and_read


def test_cells_stay_text(parse_manifest, tmp_path):
    utterances = parse_manifest(MANIFEST)
    assert [(u.label, u.speaker, u.text, u.start, u.seconds, u.subset) for u in utterances] == [
        ("007", "no", "well, =1+1", 0.5, 1, "train"),
        ("yes", "no", "", 2, 1.25, "dev"),
        ("$x", "1e3", 'say "hi"', 0, 5, "test"),
    ]
    np.testing.assert_allclose(utterances[0].read_samples(16000), NOISE[8000:24000], atol=1e-4)
    assert read_utterances(tmp_path) == utterances


def convert_to_german_locale(text):
    text = text.replace(",", ";").replace("well;", "well,")
    return text.replace(".5", ",5").replace(".25", ",25")


@pytest.mark.parametrize(
    "convert_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("/", "\\"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(",", "\t").replace("well\t", "well,"),
        lambda text: text.replace("\n", ",,\n") + ",,,,,,,,\n\n",
        lambda text: text.replace("path,label", "Path , LABEL").replace("train", " train"),
        lambda text: unicodedata.normalize("NFD", text),
        convert_to_german_locale,
        lambda text: "sep=;\n" + convert_to_german_locale(text),
        lambda text: 'Recordings, "March\n,,,\n# by path, label\n' + text,
        lambda text: "# " + text.replace("\nb.WAV", '\n# "odd, one\n#b.WAV,x,y,,,,test\nb.WAV'),
        lambda text: text.replace("well, ", "well,\r\n\r\n"),
        lambda text: text.replace("\nb.WAV", "\n" + text.partition("\n")[0] + "\nb.WAV"),
        lambda text: text.replace("\n", ",x,y\n").replace("x,y", "state,test", 1),
    ],
)
def test_a_spreadsheets_format_gives_the_same_utterances(parse_manifest, convert_text):
    assert parse_manifest(convert_text(MANIFEST)) == parse_manifest(MANIFEST)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("path,", "name,", "line 1: expected a header with path"),
        ("split", "spilt", "line 1: rename the column 'spilt'; did you mean split"),
        ("end,", "to,", "line 1: the column start needs a column end or duration"),
        ("text", "label", "line 1: the column label occurs twice"),
        ('"well, =1+1"', "well, =1+1", "line 2: expected 7 cells, found 8"),
        ('=1+1"', "=1+1", "line 2: a quoted cell must end"),
        ("0.5,1.5", "0:00:01,2", "line 2: expected start in seconds, such as 1.5"),
        ("0.5,1.5", "500,1500", "line 2: invalid segment start=500, end=1500"),
        ("0.5,1.5", "nan,1", "line 2: expected start in seconds"),
        ("2,3.25", "0.5,1.5", r"line 3: .* is also on line 2"),
        ("2,3.25", ",3.25", "line 3: expected a start and an end"),
        ("yes", "", "line 3: the label is empty"),
        ("$x", "Yes", "line 4: the label 'Yes' is spelled 'yes' on line 3"),
        ("b.WAV", "c.wav", r"line 4: .*c\.wav.*no such file"),
        (",test", ",", "line 4: the split is empty"),
        (
            '=1+1",0.5,1.5,train\nsub/дай 1.wav,yes,no,',
            '=1+1,0.5,1.5,train\nsub/дай 1.wav,yes,no,6"',
            "line 2: a quoted cell must end .* contains another row",
        ),
    ],
)
def test_an_invalid_manifest_is_refused_by_line(parse_manifest, old, new, message):
    with pytest.raises(InputError, match=rf"manifest\.csv[,:] {message}"):
        parse_manifest(MANIFEST.replace(old, new))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1251"])
def test_another_encoding_is_refused(parse_manifest, encoding):
    with pytest.raises(InputError, match=r"another encoding.*save it as UTF-8"):
        parse_manifest(MANIFEST, encoding)


def test_a_tsv_cell_may_start_with_a_quote(parse_manifest):
    text = 'path\ttext\nb.WAV\t"No, he said\nsub/дай 1.wav\t"Yes" is 6"\n'
    assert [item.text for item in parse_manifest(text)] == ['"No, he said', '"Yes" is 6"']


def test_a_file_name_or_a_label_may_start_with_a_hash(parse_manifest, tmp_path):
    write_audio(tmp_path / "audio/#1.wav")
    assert parse_manifest("path,label\n#1.wav,x\n")[0].id == "#1.wav"
    assert parse_manifest("label,path\n#x,b.WAV\n")[0].label == "#x"


def test_the_case_of_a_split_name_makes_no_second_set(parse_manifest):
    utterances = parse_manifest(MANIFEST.replace(",dev", ",TEST"))
    assert utterances[1].subset == utterances[2].subset
