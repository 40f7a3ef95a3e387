import os

from helpers import write_text

from sb_espnet_ext.data.audio_search import list_directory


def test_links_give_each_file_once_under_its_own_name(tmp_path):
    corpus = tmp_path / "corpus"
    paths = [write_text(corpus / name, "") for name in ("b/1.wav", "b c/2.MP4")]
    write_text(tmp_path / "beside/3.wav", "")
    write_text(tmp_path / "linked/4.au", "")
    for name, target in {"a": "b", "b/loop": "..", "up": "..", "z": "../linked", "s": "s"}.items():
        (corpus / name).symlink_to(target)
    assert list_directory(corpus).audio_paths == [*paths, corpus / "z/4.au"]


def test_the_other_files_are_counted(tmp_path):
    for name in ("a.wav", "a.txt", "b/b.TXT", "LICENSE", ".DS_Store"):
        write_text(tmp_path / name, "")
    os.mkfifo(tmp_path / "pipe.wav")
    summary = list_directory(tmp_path).format_skipped()
    assert summary.startswith(f"{tmp_path}: skipped 4 files that are not audio (2 .txt, 1 ")
