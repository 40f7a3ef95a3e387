import shutil

import pytest
import torch
from helpers import STORED

from sb_espnet_ext import load
from sb_espnet_ext.errors import InputError


class PrintsWhenUnpickled:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize(
    ("name", "file_name"), [("kws_speechbrain", "classifier.ckpt"), ("kws_espnet", "model.pth")]
)
def test_weights_run_no_code_and_none_may_be_missing(name, file_name, tmp_path, capsys):
    path = shutil.copytree(STORED / name, tmp_path / "model") / file_name
    content, state = path.read_bytes(), torch.load(path)
    state.popitem()
    for corrupt, message in [
        (lambda: torch.save({"weight": PrintsWhenUnpickled()}, path), "objects other than weights"),
        (lambda: torch.save(state, path), "Missing key"),
        (lambda: path.write_bytes(content[:-500]), "does not contain this model's weights"),
        (path.unlink, "No such file"),
    ]:
        corrupt()
        with pytest.raises(InputError, match=message):
            load(path.parent)
    assert "code ran" not in capsys.readouterr().out
