import io
import json
import shutil
import sys

import numpy as np
import pytest
import soundfile
from audio_files import encode_audio
from helpers import CLIP, STORED, run_cli, run_python, write_audio, write_text
from pyannote.database.util import load_rttm

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS


@pytest.fixture
def audio_directory(tmp_path):
    """Two clips, an invalid file between them, and files that are not audio."""
    directory = tmp_path / "my audio"
    (directory / "да").mkdir(parents=True)
    for name in ("a $1.OGG", "да/c.ogg", "._a.wav"):
        shutil.copy(CLIP, directory / name)
    write_text(directory / "b.wav", "not audio")
    write_text(directory / "README", "")
    return directory


@pytest.mark.parametrize(
    ("command", "model_name", "keys"),
    [
        ("classify", "kws_espnet", ["label", "score"]),
        ("transcribe", "asr_speechbrain", ["text"]),
        ("embed", "speaker_espnet", ["embedding"]),
        ("verify", "speaker_speechbrain", ["score", "same_speaker"]),
        ("separate", "separation", ["speakers", "rttm", "wavs"]),
    ],
)
def test_a_command_reports_an_invalid_file_and_continues(
    command, model_name, keys, audio_directory, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    prefix = [command, STORED / model_name] + ([CLIP] if command == "verify" else [])
    assert run_cli(*prefix, audio_directory, "--json") == 1
    stdout, stderr = capsys.readouterr()
    first, second = map(json.loads, stdout.splitlines())
    assert first["file"] == str(audio_directory / "a $1.OGG")
    assert second["file"] == str(audio_directory / "да/c.ogg")
    assert list(first) == ["file", *keys]
    assert first[keys[0]] == pytest.approx(second[keys[0]], abs=1e-5)
    assert "b.wav: cannot be read as audio" in stderr

    files = [CLIP] if command == "separate" else [CLIP, CLIP]  # separate overwrites nothing
    assert run_cli(*prefix, *files) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert header.split() == ["file", *keys]
    assert rows[0].startswith(str(CLIP))
    assert rows == [rows[0]] * len(files)


def test_separate_writes_what_it_returns_and_overwrites_nothing(tmp_path, capsys):
    speech = np.concatenate([read_audio(path, 8000) for path in sorted(CORPUS.glob("t*/*.ogg"))])
    # The first two chunks are silent.
    path = write_audio(tmp_path / "a talk.flac", np.pad(speech, (70 * 8000, 0))[: 110 * 8000])
    command = "separate", STORED / "separation", path, "--output_folder", tmp_path / "out"
    assert run_cli(*command) == 0

    sources, turns = load(STORED / "separation").separate(path)
    written = [soundfile.read(file)[0] for file in sorted(tmp_path.glob("out/*.wav"))]
    assert sources.any()
    np.testing.assert_allclose(written, sources.clip(-1, 1), atol=1e-4)
    annotation = load_rttm(tmp_path / "out/a talk.rttm")["a%20talk"]
    assert len(annotation) == len({(turn.start, turn.end) for turn in turns})

    assert run_cli(*command) == 1
    assert "a talk.rttm exists" in capsys.readouterr().err


@pytest.mark.parametrize("options", [[], ["--json"]], ids=["table", "json"])
def test_spot_reports_on_stderr_that_it_found_nothing(options, tmp_path, capsys):
    silence = write_audio(tmp_path / "silence.wav", np.zeros(8000))
    assert run_cli("spot", "commands", silence, "--threshold", 0.75, *options) == 0
    stdout, stderr = capsys.readouterr()
    assert stdout == ""
    assert "found no keyword at threshold 0.75" in stderr
    assert ", ".join(load("commands").labels[1:]) in stderr


def test_spot_omits_that_notice_after_a_detection_or_without_a_readable_file(capsys):
    assert run_cli("spot", STORED / "spotting", CLIP, "--threshold", 0.01) == 0
    stdout, stderr = capsys.readouterr()
    assert str(CLIP) in stdout
    assert run_cli("spot", "commands", "absent.wav") == 1
    assert "found no keyword" not in stderr + capsys.readouterr().err


def test_a_model_of_another_task_and_an_empty_directory_are_reported(tmp_path, capsys):
    assert run_cli("spot", STORED / "kws_speechbrain", CLIP) == 1
    assert "for classify, not spot; kws/tenet12_stream" in capsys.readouterr().err
    assert run_cli("classify", STORED / "kws_speechbrain", tmp_path, CLIP) == 1
    assert "contains no audio files" in capsys.readouterr().err


def test_help_imports_no_large_package():
    result = run_python("-X", "importtime", "-m", "sb_espnet_ext", "spot", "--help")
    assert "--threshold" in result.stdout
    assert "argparse" in result.stderr
    assert not [name for name in ("numpy", "torch", "yaml", "tqdm") if name in result.stderr]


def test_a_directory_reports_the_files_that_are_not_audio(tmp_path, capsys):
    path = encode_audio(tmp_path / "memo.m4a", read_audio(CLIP, 16000), encoding="a.m4a")
    write_text(tmp_path / "notes.txt", "")
    assert run_cli("classify", "commands", tmp_path, "--json") == 0
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)["file"] == str(path)
    assert "skipped 1 file that is not audio (1 .txt)" in stderr


def test_a_model_takes_a_file_object_or_bytes_as_one_recording():
    model, file = load("commands"), io.BytesIO()
    file.write(CLIP.read_bytes())
    assert model.classify(file) == model.classify(file.getvalue()) == model.classify(CLIP)
    model.threshold = 1e-6
    assert model.spot([file]) == [model.spot(CLIP)]


def test_spot_decodes_standard_input(tmp_path, capsys, monkeypatch):
    path = encode_audio(tmp_path / "a.mp3", read_audio(CLIP, 16000))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    outputs = []
    for name in ("-", path):
        assert run_cli("spot", STORED / "spotting", name, "--threshold", 0.01, "--json") == 0
        rows = map(json.loads, capsys.readouterr().out.splitlines())
        outputs.append([row | {"file": None} for row in rows])
    assert outputs[0] == outputs[1] != []


@pytest.mark.parametrize(
    ("directory", "names", "status"),
    [
        ("voices", ["ann/1.ogg", "bob/1.ogg"], 1),
        ("voices", ["all/ann/1.ogg", "all/bob/1.ogg"], 1),
        ("vox", ["id00001/a/1.ogg", "id00002/a/1.ogg"], 1),
        ("id00001", ["a/00001.ogg", "b/00001.ogg"], 0),
        ("19", ["198/19-198-0000.ogg", "227/19-227-0000.ogg"], 0),
        ("ann", ["1.ogg", "more/2.ogg"], 0),
    ],
)
def test_verify_enrols_only_one_speaker(tmp_path, directory, names, status, capsys):
    for name in names:
        (tmp_path / directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CLIP, tmp_path / directory / name)
    assert run_cli("verify", STORED / "speaker_speechbrain", tmp_path / directory, CLIP) == status
    assert ("identify" in capsys.readouterr().err) == bool(status)


def test_classify_refuses_a_threshold_for_a_clip_classifier(capsys):
    assert run_cli("classify", STORED / "kws_speechbrain", CLIP, "--threshold", 0.5) == 1
    assert "--threshold needs a streaming model" in capsys.readouterr().err
