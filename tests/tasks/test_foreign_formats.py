import shutil

import pytest
from helpers import REFERENCE, STORED, write_text

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.tasks.loading import load_modules


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (STORED / "converted/model.pt", r"train RECIPE --init_from \S+model\.pt"),
        (REFERENCE / "kaldi_tdnnf.mdl", r"convert \S+\.mdl model\.pt --subsampling 3"),
        (REFERENCE / "mltk_small.h5", r"convert \S+\.h5 model\.pt'"),
        (STORED / "asr_espnet/model.pth", r"pass its directory, \S+asr_espnet$"),
    ],
)
def test_a_file_in_another_format_is_named_with_its_command(path, expected, tmp_path):
    for open_path in (load, load_modules, lambda path: export(path, tmp_path / "model.onnx")):
        with pytest.raises(InputError, match=expected):
            open_path(path)


def test_a_vosk_directory_and_an_mltk_archive_are_named_with_their_command(tmp_path):
    write_text(tmp_path / "vosk model/am/final.mdl", "")
    with pytest.raises(InputError, match=r"convert '\S+vosk model/am/final\.mdl' model\.pt"):
        load(tmp_path / "vosk model")
    archive = shutil.make_archive(tmp_path / "keywords.mltk", "zip", REFERENCE, "mltk_small.h5")
    with pytest.raises(InputError, match=r"MLTK archive.*extract.*convert keywords\.h5"):
        load(archive)


def test_an_export_opens_under_any_name_but_has_no_modules(tmp_path):
    path = shutil.copy(STORED / "export_asr/model.onnx", tmp_path / "model.pt")
    assert load(path).info.task == "asr"
    with pytest.raises(InputError, match="no trainable weights"):
        load_modules(path)
