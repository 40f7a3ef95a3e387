import pytest
import torch
import torchaudio
from helpers import CLIP, export_to_onnx_runtime, pad_batch, randomize_norms
from torch.testing import assert_close

from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.lobes import MFCC, LogMel, TENet6, WaveformModel
from sb_espnet_ext.nnet.padding import find_padding
from sb_espnet_ext.nnet.pooling import average_over_time

CLOSE = {"atol": 1e-3, "rtol": 1e-4}
FRONT_ENDS = [LogMel(), MFCC(), LogMel(8000, 23, min_seconds=0.5)]
parametrize_front_ends = pytest.mark.parametrize(
    "front_end", FRONT_ENDS, ids=["mel", "mfcc", "extended"]
)


@pytest.mark.parametrize("shape", [(1, 16000), (12, 16000), (2, 200_000)])  # in one block, or many
def test_equals_torchaudio(shape):
    wav = torch.randn(shape) / 10
    mel = {"n_fft": 480, "hop_length": 160, "n_mels": 64, "f_min": 80, "f_max": 7600}
    expected = torchaudio.transforms.MelSpectrogram(center=False, **mel)(wav)
    found = LogMel(n_mels=64, window_ms=30, f_min=80, f_max=7600)(wav)
    assert_close(found, (expected + 1e-6).log().transpose(1, 2), **CLOSE)
    expected = torchaudio.transforms.MFCC(log_mels=True, melkwargs=mel | {"center": False})(wav)
    assert_close(MFCC()(wav), expected.transpose(1, 2), **CLOSE)


@parametrize_front_ends
def test_padding_changes_neither_frames_nor_their_count(front_end):
    clips = [torch.randn(length) for length in [1, 399, 400, 560, *torch.randint(20000, (30,)) + 1]]
    features, lengths = front_end.with_lengths(*pad_batch(clips, torch.nan))
    for clip, found, length in zip(clips, features, lengths, strict=True):
        count = round(float(length) * len(found))
        assert_close(found[:count], front_end(clip[None])[0], **CLOSE)


def test_waveform_model_output_is_the_same_in_any_batch():
    model = WaveformModel(MFCC(), randomize_norms(TENet6(40, 12))).eval()
    clips = [torch.randn(length) / 10 for length in (160_000, 16000, 15839, 100)]
    for clip, found in zip(clips, model(*pad_batch(clips)), strict=True):
        assert_close(found, model(clip[None])[0], atol=1e-4, rtol=1e-4)


def test_the_mean_is_that_of_the_valid_frames():
    clips = [torch.randn(length) for length in (8000, 3000, 100)]
    for clip, found in zip(clips, LogMel(subtract_mean=True)(*pad_batch(clips, 9.0)), strict=True):
        plain = LogMel()(clip[None])[0]
        assert_close(found[: len(plain)], plain - plain.mean(0), **CLOSE)


@pytest.mark.parametrize("front_end_class", [LogMel, MFCC])
def test_normalized_features_ignore_gain_silence_and_padding(front_end_class):
    front_end = front_end_class(subtract_mean=True, normalize_level=True)
    clip = torch.from_numpy(read_audio(CLIP, 16000))
    clip = torch.nn.functional.pad(clip, (480, 480))  # added frames then contain only zeros
    [expected] = front_end(clip[None])
    extended = torch.nn.functional.pad(clip, (0, 80_000))
    batch = pad_batch([clip / 100, clip * 8, extended, torch.zeros(900)], 9.0)
    features = front_end(*batch)
    for found in features[:3]:
        assert_close(found[: len(expected)], expected, atol=5e-3, rtol=0)
    assert features[3].isfinite().all()


@pytest.mark.parametrize("front_end_class", [LogMel, MFCC])
@pytest.mark.parametrize("frame_count", [98, 600])
def test_double_precision_equals_single(front_end_class, frame_count):
    wav = torch.randn(2, 160 * frame_count, dtype=torch.float64)
    found = front_end_class(subtract_mean=True).double()(wav, torch.tensor([1, 0.5]))
    assert found.dtype == torch.float64
    expected = front_end_class(subtract_mean=True)(wav, torch.tensor([1, 0.5]))
    assert_close(found.float(), expected, **CLOSE)


def test_streaming_equals_offline_features():
    front_end, wav = MFCC(), torch.randn(1, 8000) * torch.logspace(-4, 0, 8000)
    windows = wav.unfold(1, front_end.window_samples, front_end.hop_samples)[0]
    frames = torch.cat([front_end(window[None]) for window in windows], 1)
    assert_close(frames, front_end(wav), **CLOSE)


@parametrize_front_ends
def test_silence_and_full_scale_are_finite_and_autocast_changes_nothing(front_end):
    wav = torch.stack([torch.zeros(4000), torch.ones(4000), torch.randn(4000).sign()])
    with torch.autocast("cpu", torch.bfloat16):
        found = front_end(wav)
    assert found.isfinite().all()
    assert torch.equal(found, front_end(wav))
    assert front_end(wav.half()).isfinite().all()


class MaskedMean(torch.nn.Module):
    def forward(self, x, lengths):
        return average_over_time(x, find_padding(x, lengths))


@pytest.mark.parametrize("front_end", [LogMel(), MFCC(8000, 23, n_mfcc=13, min_seconds=0.5)])
def test_compiles_and_exports_with_dynamic_axes(front_end):
    model = WaveformModel(front_end, MaskedMean()).eval()
    inputs = torch.randn(2, 16000), torch.tensor([1, 0.6])
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, backend="eager", dynamic=False)
    assert_close(compiled(*inputs), model(*inputs), **CLOSE)

    exported = export_to_onnx_runtime(model, *inputs)
    for sizes in [(50,), (3999, 100, 2000), (100_000, 60_001)]:
        batch = pad_batch([torch.randn(size) for size in sizes])
        assert_close(exported(*batch), model(*batch), **CLOSE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: LogMel(8000, f_max=7600), "f_max=7600"),
        (lambda: LogMel(n_mels=256), "empty of n_mels=256"),
        (lambda: LogMel(hop_ms=0), "hop_ms=0"),
        (lambda: MFCC(n_mels=20), "at most n_mels=20, found 40"),
        (lambda: LogMel()(torch.zeros(800)), r"\[batch, samples\], found .* \[800\]"),
        (lambda: LogMel()(torch.zeros(1, 800, dtype=torch.int16)), "found torch.int16"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
