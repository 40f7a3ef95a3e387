import pytest
from helpers import write_text

from sb_espnet_ext.filesystem import write_atomically, write_lines


def read_tree(root):
    """Map each path below ``root``, hidden ones too, to its text, or a directory to ``None``."""
    return {
        path.relative_to(root).as_posix(): path.read_text() if path.is_file() else None
        for path in root.rglob("*")
    }


def test_a_file_is_replaced_only_at_the_end(tmp_path):
    path = write_text(tmp_path / "file", "old")
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert path.read_text() == "old"
    assert read_tree(tmp_path) == {"file": "new"}


@pytest.mark.parametrize("exists", [False, True], ids=["absent", "empty"])
def test_a_directory_gets_its_files_only_at_the_end(exists, tmp_path):
    path = tmp_path / "run/model"
    if exists:
        path.mkdir(parents=True)
    with write_atomically(path) as temporary_path:
        write_text(temporary_path / "weights", "new")
        assert not (path / "weights").exists()
    assert read_tree(tmp_path) == {"run": None, "run/model": None, "run/model/weights": "new"}


def test_an_update_of_a_directory_keeps_the_users_files(tmp_path):
    write_text(tmp_path / "model/weights", "old")
    write_text(tmp_path / "model/notes", "mine")
    with write_atomically(tmp_path / "model") as temporary_path:
        write_text(temporary_path / "weights", "new")
    assert read_tree(tmp_path) == {"model": None, "model/weights": "new", "model/notes": "mine"}


@pytest.mark.parametrize("error_type", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("exists", [False, True], ids=["absent", "existing"])
@pytest.mark.parametrize("file_name", ["", "weights"], ids=["file", "directory"])
def test_a_failed_write_changes_nothing(file_name, exists, error_type, tmp_path):
    if exists:
        write_text(tmp_path / "target" / file_name, "complete")
    expected = read_tree(tmp_path)

    def fail_during_write():
        with write_atomically(tmp_path / "target") as temporary_path:
            write_text(temporary_path / file_name, "partial")
            raise error_type("disk full")

    with pytest.raises(error_type, match="disk full"):
        fail_during_write()
    assert read_tree(tmp_path) == expected


def test_an_error_in_the_lines_keeps_the_old_file(tmp_path):
    path = write_text(tmp_path / "file", "old")
    with pytest.raises(ZeroDivisionError):
        write_lines(path, (str(1 / number) for number in (1, 0)))
    assert read_tree(tmp_path) == {"file": "old"}
