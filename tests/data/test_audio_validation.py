"""Each corpus reader reports all files with an invalid header in one error."""

import hashlib
import os
import sys
from pathlib import Path

import pytest
from audio_files import create_sweep, encode_audio
from helpers import write_audio, write_text

from sb_espnet_ext.data import audio_cache, audio_validation
from sb_espnet_ext.data.audio_validation import hash_audio_files, read_durations, validate_audio
from sb_espnet_ext.data.corpora.layouts import read_corpus
from sb_espnet_ext.data.corpora.librimix import read_librimix
from sb_espnet_ext.errors import InputError


def get_error_lines(function, *arguments):
    with pytest.raises(InputError, match=r"^\d+ audio files must be repaired") as error:
        function(*arguments)
    return str(error.value).split("\n  ")


@pytest.mark.parametrize(
    ("list_name", "text"),
    [
        ("wav.scp", "\na a.wav\nb b.wav\nc c.wav\nd d.wav\n"),
        ("manifest.csv", "path,label\na.wav,x\nb.wav,x\nc.wav,x\nd.wav,x\n"),
    ],
    ids=["kaldi", "manifest"],
)
def test_a_list_reports_each_invalid_file_with_its_line(list_name, text, tmp_path):
    write_audio(tmp_path / "a.wav")
    write_text(tmp_path / "b.wav", "not audio")
    write_audio(tmp_path / "d.wav", [])
    path = write_text(tmp_path / list_name, text)

    summary, invalid, absent, empty = get_error_lines(read_corpus, tmp_path, "word")
    assert summary.startswith("3 ")
    assert invalid.startswith(f"{path}, line 3: {tmp_path}/b.wav: cannot be read as audio")
    assert absent == f"{path}, line 4: {tmp_path}/c.wav: cannot be read as audio: no such file"
    assert empty == f"{path}, line 5: {tmp_path}/d.wav: contains no audio"


def test_kaldi_directories_report_the_invalid_files_of_all_splits(tmp_path):
    paths = [write_text(tmp_path / split / "a.wav", "not audio") for split in ("dev", "train")]
    for path in paths:
        write_text(path.with_name("wav.scp"), f"{path.parent.name} {path}\n")
    _, *lines = get_error_lines(read_corpus, tmp_path, "word")
    assert [line.split(": ")[1] for line in lines] == list(map(str, paths))


def test_librimix_reports_the_invalid_files_of_all_splits(tmp_path):
    directories = [tmp_path / "dev", tmp_path / "train"]
    for directory in directories:
        for name in ("mix_both/a", "mix_both/b", "s1/a", "s1/b", "s2/a", "s2/b"):
            write_audio(directory / f"{name}.wav")
    names = "dev/mix_both/a.wav", "dev/s2/b.wav", "train/s1/a.wav"
    paths = [str(write_text(tmp_path / name, "not audio")) for name in names]
    _, *lines = get_error_lines(read_librimix, tmp_path, directories, "mix_both")
    assert [line.partition(": ")[0] for line in lines] == paths


def test_a_long_report_lists_all_files(tmp_path):
    paths = [tmp_path / f"{index:03}.wav" for index in range(200)]
    summary, *lines = get_error_lines(read_durations, paths)
    assert summary.startswith("200 ")
    assert [line.partition(": ")[0] for line in lines] == list(map(str, paths))


@pytest.fixture
def decoded_names(tmp_path, monkeypatch):
    """The name of each file that validation decodes, with an empty cache."""
    monkeypatch.setenv(audio_cache.DIRECTORY_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(audio_cache, "MIN_FILE_AGE_SECONDS", 0)
    names, decode_file = [], audio_validation._decode_file

    def record_name(reader):
        names.append(Path(reader.file.path).name)
        return decode_file(reader)

    monkeypatch.setattr(audio_validation, "_decode_file", record_name)
    return names


@pytest.mark.parametrize("cache_state", ["new", "not a directory", "corrupt"])
def test_a_file_is_decoded_again_only_after_it_changes(tmp_path, decoded_names, cache_state):
    if cache_state != "new":
        name = f"cache/{audio_cache.DATABASE_FILE}" if cache_state == "corrupt" else "cache"
        write_text(tmp_path / name, "not a database" * 100)
    paths = [encode_audio(tmp_path / name, create_sweep(1)) for name in ("a.m4a", "a.wav")]
    durations, summary = read_durations(paths), validate_audio(paths)
    assert (read_durations(paths), validate_audio(paths)) == (durations, summary)
    assert decoded_names == ["a.m4a", "a.wav"]

    encode_audio(paths[1], create_sweep(2))
    assert read_durations(paths)[paths[1]] == 2
    assert validate_audio(paths).digest != summary.digest
    assert decoded_names[2:] == ["a.wav"]


def test_invalid_files_are_collected_instead_of_raised(tmp_path):
    valid, corrupt = (encode_audio(tmp_path / n, create_sweep(1)) for n in ("a.wav", "a.flac"))
    corrupt.write_bytes(corrupt.read_bytes()[:-2000])
    invalid = {}
    digests = hash_audio_files([valid, corrupt, tmp_path / "absent.wav"], invalid)
    assert digests == {valid: hashlib.sha256(valid.read_bytes()).digest()}
    assert "truncated" in invalid[corrupt]
    assert "no such file" in invalid[tmp_path / "absent.wav"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity mask")
def test_validation_has_no_more_threads_than_its_affinity_mask_has_cpus():
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert audio_validation._get_thread_count() == 1
    finally:
        os.sched_setaffinity(0, cpus)
