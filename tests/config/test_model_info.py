import json

import pytest

from sb_espnet_ext import load
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.errors import InputError

FIELDS = {"format_version": 1, "task": "kws", "toolkit": "espnet", "sample_rate": 8000}


def test_the_fields_survive_a_round_trip(tmp_path):
    info = ModelInfo("kws", "espnet", 8000, ["no", "007", "да"], 0.25)
    (tmp_path / "model.json").write_text(info.to_json())
    assert ModelInfo.read(tmp_path) == info


def test_a_directory_without_the_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a model directory"):
        ModelInfo.read(tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2}, r"format version 2.*upgrade"),
        (FIELDS | {"sample_rate": "8k"}, r"model\.json is invalid"),
        (FIELDS | {"task": "tts"}, "task='tts' with toolkit='espnet' is unsupported"),
    ],
)
def test_invalid_fields_are_refused_by_cause(fields, message, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(fields))
    with pytest.raises(InputError, match=message):
        load(tmp_path)
