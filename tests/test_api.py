"""The arguments of ``load``."""

import shutil
from unittest import mock

import pytest
from helpers import CHIRP, CLIP, STORED

from sb_espnet_ext import load
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.nnet.precision import cpu_precisions


@pytest.mark.parametrize(
    "name", ["kws_speechbrain", "asr_espnet", "graph_asr_espnet", "spotting", "separation"]
)
def test_model_json_is_read_once(name):
    with mock.patch("io.open", wraps=open) as open_file:  # pathlib calls it
        model = load(STORED / name)
    paths = [str(call.args[0]) for call in open_file.call_args_list]
    assert paths.count(str(STORED / name / "model.json")) == 1
    assert model.info == ModelInfo.read(STORED / name)


def test_each_precision_stays_near_fp32():
    expected = load(STORED / "speaker_espnet").embed(CLIP)
    for precision in cpu_precisions():
        model = load(STORED / "speaker_espnet", precision=precision)
        assert model.network.network.encoder.precision == precision
        assert model.compare(expected, model.embed(CLIP)).score > 0.99


def test_an_export_runs_on_the_cpu_for_any_device(caplog):
    model = load("commands", device="cuda")
    assert "runs on the CPU and not on device='cuda'" in caplog.text
    assert model.classify(CHIRP, 16000) == load("commands").classify(CHIRP, 16000)


def test_an_invalid_argument_is_refused_by_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "kws_espnet", "commands")
    for name, options, message in [
        ("comands", {}, r"no such directory or file.*commands"),
        ("commands", {}, "both a bundled model and a local one"),
        (tmp_path, {}, "is not a model directory"),
        (CLIP, {}, "neither a model directory nor an export"),
        ("./commands", {"device": "abacus"}, "cannot use device='abacus'"),
        ("./commands", {"precision": "int8"}, "for TDNN-F and SE-ResNet"),
        (STORED / "export_asr/model.onnx", {"precision": "int8"}, "is an export"),
    ]:
        with pytest.raises(InputError, match=message):
            load(name, **options)
