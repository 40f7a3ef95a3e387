import hashlib
import tarfile
from pathlib import Path
from unittest import mock

import pytest
from helpers import write_text

from sb_espnet_ext.data.corpora.download import download_corpus
from sb_espnet_ext.errors import InputError

NAMES = ["no/b.wav", "testing_list.txt", "yes/a.wav"]


@pytest.fixture
def archive(tmp_path):
    """The URL and the digest of an archive of NAMES."""
    path = tmp_path / "corpus.tar.gz"
    with tarfile.open(path, "w:gz") as file:
        for name in NAMES:
            file.add(write_text(tmp_path / "source" / name, name), name)
    return path.as_uri(), hashlib.sha256(path.read_bytes()).hexdigest()


def list_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def test_a_download_is_complete_or_absent(archive, tmp_path):
    target = tmp_path / "downloads/speech"
    with pytest.raises(InputError, match="invalid hash"):
        download_corpus(target, archive[0], "0" * 64)
    assert not list(target.iterdir())

    download_corpus(target, *archive)
    download_corpus(target, (tmp_path / "absent").as_uri())  # the target has content
    assert list_files(target) == NAMES


@pytest.mark.parametrize("has_target", [True, False])
def test_a_download_into_a_symbolic_link_fills_its_target(archive, tmp_path, has_target):
    link, target = tmp_path / "link", tmp_path / "disk"
    link.symlink_to(target)
    if has_target:
        target.mkdir()
    download_corpus(link, *archive)
    assert link.is_symlink()
    assert list_files(target) == NAMES


def test_a_mount_point_is_not_replaced_and_nothing_is_written_beside_it(archive, tmp_path):
    mount_point = tmp_path / "mnt/disk"
    (mount_point / "lost+found").mkdir(parents=True)
    inode, parent_time = mount_point.stat().st_ino, mount_point.parent.stat().st_mtime_ns
    download_corpus(mount_point, *archive)
    assert list_files(mount_point) == NAMES
    assert (mount_point.stat().st_ino, mount_point.parent.stat().st_mtime_ns) == (
        inode,
        parent_time,
    )


def test_an_interrupted_move_is_resumed(archive, tmp_path):
    target, replace = tmp_path / "speech", Path.replace

    def replace_until_interrupted(source, destination):
        if destination.name == "no":
            raise KeyboardInterrupt
        return replace(source, destination)

    with (
        mock.patch.object(Path, "replace", replace_until_interrupted),
        pytest.raises(KeyboardInterrupt),
    ):
        download_corpus(target, *archive)
    download_corpus(target, (tmp_path / "absent").as_uri())
    assert list_files(target) == NAMES
