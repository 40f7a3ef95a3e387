"""A small file that declares a huge model is rejected before its weights are allocated."""

import re
import shutil

import h5py
import pytest
import torch
from helpers import REFERENCE, STORED

from sb_espnet_ext import convert
from sb_espnet_ext.errors import InputError


@pytest.mark.parametrize(
    ("class_name", "arguments", "message"),
    [
        ("ChainModel", {"pdfs": 10**9}, "over 250,000,000 parameters"),
        ("ChainModel", {"tdnnf": {"time_strides": [1] * 10**5}}, "1 to 200 layers"),
        ("ChainModel", {"tdnnf": {"time_strides": [10**9]}}, "time_strides up to 100"),
        ("ChainModel", {"pdfs": 50}, "expected .* of shape"),
        ("TENet", {"blocks": 10**9}, "1 to 200 layers"),
        ("TENet", {"scales": [3] * 10**5}, "at most 16 scales"),
    ],
)
def test_load_rejects_oversized_or_mismatched_arguments(tmp_path, class_name, arguments, message):
    record = torch.load(STORED / "converted/model.pt")
    record |= {"class": class_name, "arguments": {"input_size": 6} | arguments}
    torch.save(record, tmp_path / "model.pt")
    with pytest.raises(InputError, match=f"model.pt: .*{message}"):
        convert.load(tmp_path / "model.pt")


def test_from_keras_rejects_oversized_dataset(tmp_path):
    with h5py.File(shutil.copyfile(REFERENCE / "mltk_small.h5", tmp_path / "a.h5"), "r+") as file:
        layer = next(group for group in file["model_weights"].values() if len(group))
        name = layer.attrs["weight_names"][0]
        del layer[name]
        layer.create_dataset(name, (10**6, 10**6), "f4", chunks=True)
    with pytest.raises(InputError, match="over 250,000,000 parameters"):
        convert.from_keras(tmp_path / "a.h5")


@pytest.mark.parametrize("read_model", [convert.from_kaldi, convert.from_keras, convert.load])
def test_oversized_file_is_rejected(tmp_path, read_model):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**31 + 1)  # sparse
    with pytest.raises(InputError, match="larger than 2 GiB"):
        read_model(tmp_path / "huge")


def test_from_kaldi_bounds_parsing_work(tmp_path):
    text = (REFERENCE / "kaldi_tdnnf_ivector.mdl.txt").read_bytes()
    offsets = ", ".join(f"Offset(input, {offset})" for offset in range(-16, 17))
    wide = re.sub(rb"(name=input dim=)\d+", rb"\g<1>2048", text)
    wide = re.sub(rb"(name=lda component=lda input=).*", rb"\1Sum(%s)" % offsets.encode(), wide)
    component = b"\0B<Nnet3> <NumComponents> \4\1\0\0\0<ComponentName> a <NoOpComponent> "
    for data, message in [
        (wide, "over 33,554,432 matrix elements"),
        (component + b"<Dim> " + b"T" * 10**7, "over 100 values of <Dim>"),
        (component + b"<a> " * 10**6, "over 100 fields"),
        (b"<Nnet3>" + b"a\n" * 10**6 + b"<NumComponents> 1 <", "bytes of nodes"),
    ]:
        (tmp_path / "final.mdl").write_bytes(data)
        with pytest.raises(InputError, match=message):
            convert.from_kaldi(tmp_path / "final.mdl")
