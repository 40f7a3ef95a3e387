import json
import re
import shutil
import sys

import numpy as np
import onnx
import pytest
from helpers import CHIRP, CLIP, ROOT, STORED, assert_runs_without_torch, run_cli, write_text

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.torch_network import TorchNetwork
from sb_espnet_ext.tasks.loading import read_model_info, read_modules

INT8_REPORTS = {"kws": "change their label", "asr": "of the words change", "speaker": "a cosine of"}


@pytest.fixture(
    scope="module",
    params=[f"{task}_{toolkit}" for task in INT8_REPORTS for toolkit in ("speechbrain", "espnet")],
)
def model_directory(request):
    return STORED / request.param


@pytest.fixture(scope="module")
def export_path(model_directory, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    assert run_cli("export", model_directory, path) == 0
    return path


@pytest.fixture(scope="module")
def eager_network(model_directory):
    spec, info = read_model_info(model_directory)
    return TorchNetwork(info, read_modules(spec, model_directory, info))


def test_an_export_is_one_valid_file_without_local_paths(export_path):
    assert list(export_path.parent.iterdir()) == [export_path]
    onnx.checker.check_model(export_path, full_check=True)
    content = export_path.read_bytes()
    assert not [path for path in (ROOT, sys.prefix) if str(path).encode() in content]


def test_an_export_equals_the_model_at_any_length(export_path, eager_network):
    network = load(export_path).network
    assert network.info == eager_network.info
    for frame_count in (0, 23, 24, 2000):
        items = [np.resize(CHIRP[shift:], 160 * frame_count + 240) for shift in (0, 700, 1900)]
        expected = eager_network.run_items(items)
        np.testing.assert_allclose(network.run_items(items), expected, rtol=1e-3, atol=2e-3)


def test_an_export_runs_without_torch(export_path):
    assert_runs_without_torch(export_path)


def test_int8_is_near_fp32_and_reports_the_change(export_path, eager_network, tmp_path, capsys):
    assert run_cli("export", export_path, tmp_path / "int8.onnx", "--int8", CORPUS / "six") == 0
    pattern = f"On 36 files that did not calibrate it.*{INT8_REPORTS[eager_network.info.task]}"
    assert re.search(pattern, capsys.readouterr().out)

    items = [read_audio(clip, 16000)[:4000] for clip in CORPUS.glob("six/f*")]
    outputs = load(tmp_path / "int8.onnx").network.run_items(items)
    assert 0.9 < np.corrcoef(np.ravel(outputs), np.ravel(eager_network.run_items(items)))[0, 1] < 1


def test_a_graph_that_differs_from_the_model_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("sb_espnet_ext.export.front_end.ENERGY_FLOOR", 1.0)
    with pytest.raises(InputError, match="differs from the modules"):
        export(STORED / "kws_speechbrain", tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_an_impossible_export_is_refused_by_cause(tmp_path):
    existing, path = write_text(tmp_path / "existing.onnx", "text"), tmp_path / "model.onnx"
    for arguments, message in [
        ((STORED / "kws_espnet", existing), r"existing\.onnx exists"),
        ((STORED / "separation", path), "task='separation' is unsupported"),
        ((STORED / "kws_espnet", path, [CLIP]), "two audio files"),
    ]:
        with pytest.raises(InputError, match=message):
            export(*arguments)
    assert list(tmp_path.iterdir()) == [existing]
    assert existing.read_text() == "text"


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"model.json": json.dumps({"format_version": 2})}, "format version 2"),
        ({}, "did not write"),
    ],
)
def test_a_later_format_and_a_foreign_graph_are_refused(metadata, message, tmp_path):
    path = shutil.copy(STORED / "export_spotting/model.onnx", tmp_path)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, path)
    with pytest.raises(InputError, match=message):
        load(path)
