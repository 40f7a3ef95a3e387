import random
import re

import numpy as np
import pytest
import torch
from helpers import REFERENCE, export_to_onnx_runtime, pad_batch, run_cli
from torch.testing import assert_close

from sb_espnet_ext import convert, lobes
from sb_espnet_ext.errors import InputError

TEXT_MODEL = REFERENCE / "kaldi_tdnnf_ivector.mdl.txt"
BINARY_MODEL = REFERENCE / "kaldi_deltas.raw"
MODEL_NAMES = ["kaldi_tdnnf.mdl", "kaldi_tdnnf_ivector.mdl", TEXT_MODEL.name, BINARY_MODEL.name]
TOLERANCES = {"atol": 1e-4, "rtol": 1e-4}


def read_reference_batch(name, subsampling):
    """Return the inputs of all reference cases as one batch, and Kaldi's outputs for them."""
    arrays = np.load(REFERENCE / f"{name.partition('.')[0]}.npz")

    def read_tensors(key):
        return [torch.from_numpy(arrays[f"case{case}.{key}"]) for case in range(4)]

    ivectors = torch.stack(read_tensors("ivector")) if "case0.ivector" in arrays else None
    features, lengths = pad_batch(read_tensors("input"), torch.nan)
    outputs, _ = pad_batch(read_tensors(f"output_subsampling{subsampling}"))
    return (features, lengths, ivectors), outputs


@pytest.mark.parametrize("subsampling", [1, 3])
@pytest.mark.parametrize("name", MODEL_NAMES)
def test_output_matches_kaldi_including_edge_frames(name, subsampling):
    model = convert.from_kaldi(REFERENCE / name, subsampling)
    (x, lengths, ivectors), expected = read_reference_batch(name, subsampling)
    assert not model.training
    for variant in (model, model.fused(), lobes.Accelerated(model, "fp32")):
        assert_close(variant(x, lengths, ivectors), expected, **TOLERANCES)
    row = int(lengths.argmax())
    unbatched = model(x[row, None], ivectors=None if ivectors is None else ivectors[row, None])
    assert_close(unbatched[0], expected[row], **TOLERANCES)


def test_raw_text_network_with_crlf_line_endings_matches_kaldi(tmp_path):
    text = re.search(r"(?s)<Nnet3>.*</Nnet3> ", TEXT_MODEL.read_text())[0]
    (tmp_path / "final.raw").write_bytes(text.replace("\n", "\r\n").encode())
    batch, expected = read_reference_batch(TEXT_MODEL.name, 1)
    assert_close(convert.from_kaldi(tmp_path / "final.raw")(*batch), expected, **TOLERANCES)


def test_converted_model_can_be_fine_tuned_saved_and_exported(tmp_path, capsys):
    path, name = tmp_path / "model.pt", "kaldi_tdnnf.mdl"
    assert run_cli("convert", REFERENCE / name, path, "--subsampling", 3) == 0
    model = convert.load(path)
    (x, lengths, _), expected = read_reference_batch(name, 3)
    assert_close(model(x, lengths), expected, **TOLERANCES)
    assert run_cli("convert", REFERENCE / name, path) == 1
    assert "exists" in capsys.readouterr().err

    initial_lda, initial_errors = model.transform.weight.clone(), lobes.constraint_errors(model)
    optimizer = torch.optim.Adam(model.train().parameters(), 1e-3)
    for _ in range(40):
        optimizer.zero_grad()
        loss = model(x, lengths).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < expected.square().mean() / 2
    assert torch.equal(model.transform.weight, initial_lda)
    assert sum(lobes.constraint_errors(model).values()) < sum(initial_errors.values()) / 2
    convert.save(model, path)
    exported = export_to_onnx_runtime(convert.load(path), torch.randn(2, 200, 40), torch.ones(2))
    assert_close(exported(x.nan_to_num(), lengths), model.eval()(x, lengths), **TOLERANCES)
    with pytest.raises(ValueError, match="save the original"):
        convert.save(model.fused(), path)


def test_model_with_ivectors_exports_to_onnx():
    (x, lengths, ivectors), expected = read_reference_batch(BINARY_MODEL.name, 3)
    example = torch.randn(2, 200, 6), torch.ones(2), torch.ones(2, 3)
    exported = export_to_onnx_runtime(convert.from_kaldi(BINARY_MODEL, 3), *example)
    assert_close(exported(x, lengths, ivectors), expected, **TOLERANCES)


def test_convert_command_accepts_keras_model(tmp_path):
    assert run_cli("convert", REFERENCE / "mltk_small.h5", tmp_path / "model.pt") == 0
    original, x = convert.from_keras(REFERENCE / "mltk_small.h5"), torch.randn(1, 45, 13)
    assert_close(convert.load(tmp_path / "model.pt")(x), original(x))
    with pytest.raises(InputError, match="is not a converted model"):
        convert.load(REFERENCE / "mltk_small.h5")


def test_missing_or_unexpected_ivectors_are_rejected():
    x = torch.zeros(2, 9, 40)
    with pytest.raises(ValueError, match=r"ivectors of shape \[2, 10\], found None"):
        convert.from_kaldi(TEXT_MODEL)(x)
    with pytest.raises(ValueError, match=r"ivectors of shape None, found \[2, 10\]"):
        convert.from_kaldi(REFERENCE / "kaldi_tdnnf.mdl")(x, ivectors=torch.zeros(2, 10))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("RectifiedLinearComponent>", "SigmoidComponent>", r"\.relu is a SigmoidComponent"),
        ("[ -3 0 ]", "[ -3 3 ]", r"offsets -s,0 in tdnnf4.linear"),
        ("Scale(0.66, tdnnf3.noop)", "Scale(0.66, tdnnf2.noop)", "bypass around tdnnf4.linear"),
        ("Scale(0.66, tdnnf3.noop)", "Scale(0.5, tdnnf3.noop)", "one finite bypass scale"),
        ("input=tdnnf4.noop", "input=Append(tdnnf4.noop, lda)", "prefinal-l appends"),
        ("input=tdnn1.batchnorm", "input=tdnn1.dropout", "has a cycle"),
        ("Offset(input, 1)", "IfDefined(input)", r"IfDefined\(...\) is not supported"),
        ("Offset(input, 1)", "Offset(input, 99999999)", "offset over 16 frames"),
        ("dim=40", "dim=999999999", "1 to 2048 channels"),
        ("<TargetRms> 1", "<TargetRms> 0.5", "expected target-rms 1 .*found 0.5"),
        ("<Count> 1023.977", "<Count> 0", "never trained"),
        ("-0.00101309", "nan", "lda has no finite vector"),
        ("-0.00101309", "1,5", "corrupt in or after the component lda"),
        ("<Nnet3>", "<DIMENSION>", "GMM or nnet2"),
    ],
)
def test_error_identifies_unsupported_construct(tmp_path, old, new, message):
    assert old in TEXT_MODEL.read_text()
    (tmp_path / "final.mdl").write_text(TEXT_MODEL.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"final\.mdl: .*{message}"):
        convert.from_kaldi(tmp_path / "final.mdl")


@pytest.mark.parametrize("path", [TEXT_MODEL, BINARY_MODEL])
def test_error_locates_truncation(tmp_path, path):
    data = path.read_bytes()
    for end in range(100, data.index(b"</Nnet3>"), len(data) // 60):
        (tmp_path / "final.mdl").write_bytes(data[:end])
        with pytest.raises(InputError, match="is truncated"):
            convert.from_kaldi(tmp_path / "final.mdl")
    (tmp_path / "final.mdl").write_bytes(data[: data.index(b"<ComponentName> tdnnf2.affine") + 300])
    with pytest.raises(InputError, match=r"truncated in or after the component tdnnf2\.affine"):
        convert.from_kaldi(tmp_path / "final.mdl")


def test_fuzzed_file_returns_model_or_raises_input_error(tmp_path):
    rng, original, outcomes = random.Random(0), BINARY_MODEL.read_bytes(), []
    for _ in range(600):
        data = bytearray(original)
        for _ in range(rng.randint(1, 3)):
            start, source_start = (rng.randrange(len(data)) for _ in range(2))
            size = rng.choice([1, 1, 4, 30])
            copied = original[source_start : source_start + size]
            patch = rng.choice([rng.randbytes(size), b"", copied, b"9"])
            data[start : start + size] = patch
        (tmp_path / "fuzzed").write_bytes(data)
        try:
            outcomes.append(type(convert.from_kaldi(tmp_path / "fuzzed")))
        except InputError:
            outcomes.append(InputError)
    assert set(outcomes) == {lobes.ChainModel, InputError}
