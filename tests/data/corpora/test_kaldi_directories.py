import numpy as np
import pytest
from helpers import NOISE, run_cli, write_audio, write_text
from manifest_samples import STEREO, read_utterances

from sb_espnet_ext.data.corpora.decode_commands import parse_decode_command
from sb_espnet_ext.errors import InputError


@pytest.fixture
def directory(tmp_path):
    write_audio(tmp_path / "audio/my call.wav")
    directory = tmp_path / "data/all"
    write_text(directory / "wav.scp", "call audio/my call.wav\n")
    write_text(directory / "segments", "a call 0.25 0.5\nb call 0.5 -1\nc call 0 1.2\n")
    write_text(directory / "text", "a  cafe\u0301  007\nb\nc no\n")
    write_text(directory / "utt2spk", "a ann\nb bob\nc ann\n")
    return directory


def test_a_directory_is_read_also_as_windows_saves_it(directory):
    utterances = read_utterances(directory)
    assert [(item.id, item.speaker, item.text, item.seconds) for item in utterances] == [
        ("a", "ann", "café 007", 0.25),
        ("b", "bob", "", 0.5),
        ("c", "ann", "no", 1.0),
    ]
    np.testing.assert_allclose(utterances[0].read_samples(8000), NOISE[2000:4000], atol=1e-4)

    for path in directory.iterdir():
        lines = [line.replace(" ", "\t", 1) for line in path.read_text("utf-8").splitlines()]
        path.write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    assert read_utterances(directory) == utterances


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("wav.scp", "call touch ran |", r"wav\.scp, line 1: contains a command, which is never"),
        ("wav.scp", "call gone.wav", r"wav\.scp, line 1: .*gone\.wav.*no such file"),
        ("wav.scp", "call,a.wav", "line 1: expected a key, white space and a value"),
        ("segments", "a call 0,25 0,5", "line 1: expected a recording, a start and an end"),
        ("segments", "\na call 250 500", "line 2: invalid segment start=250, end=500 for 'call'"),
        ("segments", "a call nan 1", "invalid segment start=nan"),
        ("segments", "a call 0 1 1", "a channel index below 1"),
        ("segments", "a call 0 1 left", "line 1: expected a channel such as 0"),
        ("segments", "a other 0 1", r"'other' is not in wav\.scp"),
        ("text", "a x\nb y\na z", "line 3: 'a' is also on line 1"),
        ("text", "a x", "lacks 2 of the utterances, such as 'b'"),
        ("utt2spk", "d ann", r"line 1: 'd' is not in wav\.scp or segments"),
    ],
)
def test_an_invalid_directory_is_refused_by_line(directory, name, text, message):
    write_text(directory / name, text)
    if name == "segments":
        for table_name in ("text", "utt2spk"):
            (directory / table_name).unlink()
    with pytest.raises(InputError, match=message):
        read_utterances(directory)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_text_in_another_encoding_is_refused(directory, encoding):
    (directory / "text").write_text("a café\nb x\nc y\n", encoding)
    with pytest.raises(InputError, match="text: is not UTF-8"):
        read_utterances(directory)


def test_data_directories_are_found_under_any_name(directory):
    for name in ("tr", "eval2000", "local/tmp"):
        write_text(directory.parent / name / "wav.scp", f"{name} audio/my call.wav")
    subsets = [utterance.subset for utterance in read_utterances(directory.parent)]
    assert subsets == ["all", "all", "all", "eval2000", "tr"]


def test_a_fifth_column_of_segments_selects_the_channel(tmp_path):
    write_audio(tmp_path / "call.wav", STEREO, 8000)
    write_text(tmp_path / "wav.scp", "call call.wav")
    write_text(tmp_path / "segments", "a call 0 1 0\nb call 0 1 1\nc call 0 1 B\n")
    samples = [utterance.read_samples(8000) for utterance in read_utterances(tmp_path)]
    np.testing.assert_allclose(samples, STEREO[:8000, [0, 1, 1]].T, atol=1e-4)


def test_an_archive_entry_is_read_at_its_offset(tmp_path):
    archive, lines = b"", []
    for key, samples in (("a", NOISE[:4000]), ("b", NOISE[4000:12000])):
        write_audio(tmp_path / "clip.wav", samples, 8000)
        lines.append(f"{key} wav.ark:{len(archive) + 2}")
        archive += f"{key} ".encode() + (tmp_path / "clip.wav").read_bytes()
    (tmp_path / "wav.ark").write_bytes(archive)
    write_text(tmp_path / "wav.scp", "\n".join(lines))
    samples = [utterance.read_samples(8000) for utterance in read_utterances(tmp_path)]
    np.testing.assert_allclose(np.concatenate(samples), NOISE[:12000], atol=1e-4)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -c -d -s /a/1.flac", ("/a/1.flac", None)),
        ("flac -cds 'my 1.flac'", ("my 1.flac", None)),
        ("/kaldi/tools/sph2pipe_v2.5/sph2pipe -f wav -p -c 2 sw.sph", ("sw.sph", 1)),
        ("sox a.mp3 -t wav -r 16k -b 16 -e signed -c 1 -", ("a.mp3", None)),
        ("ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le -", ("a.m4a", None)),
        ("ffmpeg -i a.mp3 -f wav -ar 16000 -ab 16 -ac 1 -", ("a.mp3", None)),
        ("ffmpeg -i a.flac -ar 16000 -map_channel 0.0.1  -f wav -threads 1 pipe:1", ("a.flac", 1)),
        ("flac -c -d -s 1.flac | sox -t wav - -t wav - speed 0.9", None),
        ("sox a.wav -t wav - remix 2", None),
        ("sph2pipe -f wav -t 1:2 sw.sph", None),
        ("ffmpeg -ss 3 -i a.mp3 -f wav -", None),
        ("cat $HOME/a.wav", None),
        ("cat a.wav b.wav", None),
    ],
)
def test_only_a_command_that_decodes_one_file_is_recognized(command, expected):
    assert parse_decode_command(command) == expected


def test_a_command_in_wav_scp_runs_only_on_request(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "data/a.wav")
    write_text(tmp_path / "data/wav.scp", "x touch ran; cat data/a.wav |\ny data/a.wav\n")
    write_text(tmp_path / "data/text", "x no\ny 007\n")
    with pytest.raises(InputError, match=r"line 1: contains a command.*run-wav-scp"):
        read_utterances(tmp_path / "data")
    assert not (tmp_path / "ran").exists()

    assert run_cli("run-wav-scp", "data", "copy") == 0
    utterances = read_utterances(tmp_path / "copy")
    assert [(item.label, item.seconds) for item in utterances] == [("no", 1), ("007", 1)]

    write_text(tmp_path / "data/wav.scp", "x false | cat |\n")
    assert run_cli("run-wav-scp", "data", "failed") == 1
    assert "line 1: the command exited with status 1" in capsys.readouterr().err
    assert not (tmp_path / "failed").exists()
