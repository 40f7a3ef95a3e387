"""``load`` and ``export`` open ESPnet's experiment directories, with its own results."""

import shutil

import numpy as np
import pytest
import torch
import yaml
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.asr.frontend.melspec_torch import MelSpectrogramTorch
from espnet2.bin.spk_inference import Speech2Embedding
from espnet2.main_funcs.pack_funcs import pack
from espnet2.tasks.asr import ASRTask
from espnet2.tasks.cls import CLSTask
from espnet2.tasks.spk import SpeakerTask
from espnet2.text.build_tokenizer import build_tokenizer
from espnet2.utils.yaml_no_alias_safe_dump import yaml_no_alias_safe_dump
from helpers import CLIP, STORED, pad_batch, randomize_norms, write_audio, write_text
from stock_directories import SPEECH

from sb_espnet_ext import load
from sb_espnet_ext.api import export
from sb_espnet_ext.data.utterance import normalize_text
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet import register
from sb_espnet_ext.espnet.stock_front_end import convert_front_end
from sb_espnet_ext.runtime.allowlist import UntrustedCodeError

WAVEFORM, LENGTHS = torch.from_numpy(SPEECH)[None], torch.tensor([len(SPEECH)])
ASR_CONFIG = {
    "frontend_conf": {"fs": "16k", "n_mels": 12},
    "encoder": "tdnnf",
    "encoder_conf": {"hidden_size": 16, "bottleneck": 4, "output_size": 8},
    "model_conf": {"ctc_weight": 1.0},
    "best_model_criterion": [["valid", "cer_ctc", "min"]],
}


def create_experiment(task, directory, weights_name, **options):
    """Write the config and random weights as ESPnet's trainer does, and return the model."""
    register()
    arguments = task.get_parser().parse_args([])
    vars(arguments).update(options)
    model = randomize_norms(task.build_model(arguments)).eval().requires_grad_(False)
    write_text(directory / "config.yaml", yaml_no_alias_safe_dump(vars(arguments)))
    torch.save(model.state_dict(), directory / weights_name)
    return model


def edit_config(directory, **changes):
    config = yaml.safe_load((directory / "config.yaml").read_text())
    write_text(directory / "config.yaml", yaml.safe_dump(config | changes))


@pytest.mark.parametrize(
    "stock",
    [
        DefaultFrontend(),
        DefaultFrontend(8000, 255, 200, 80, "hamming", normalized=True, n_mels=20, htk=True),
        MelSpectrogramTorch(log=True, normalize="mn"),
        MelSpectrogramTorch(preemp=False, log=True, window_fn="hann", mel_scale="slaney"),
    ],
)
def test_a_converted_front_end_gives_each_padded_item_espnets_features(stock):
    items = [WAVEFORM[0], WAVEFORM[0, 1000:4200]]
    batch, lengths = convert_front_end(stock, 16000).with_lengths(*pad_batch(items, torch.nan))
    for item, row, length in zip(items, batch, lengths, strict=True):
        expected = stock.eval()(item[None], torch.tensor([len(item)]))[0][0]
        torch.testing.assert_close(
            row[: round(float(length * len(row)))], expected, atol=0.01, rtol=0
        )


@pytest.mark.parametrize(
    ("token_type", "tokens"),
    [
        ("char", ["<space>", *"abc"]),
        ("word", ["yes", "no", "007"]),
        ("bpe", ["▁a", "b", "▁", "cd"]),
    ],
)
def test_a_recognizer_gives_espnets_text_without_its_statistics_file(tmp_path, token_type, tokens):
    tokens, directory = ["<blank>", *tokens, "<unk>", "<sos/eos>"], tmp_path / "exp/asr"
    np.savez(tmp_path / "stats.npz", count=2, sum=-np.arange(12), sum_square=np.full(12, 200))
    model = create_experiment(
        ASRTask,
        directory,
        "valid.cer_ctc.best.pth",
        **ASR_CONFIG,
        normalize="global_mvn",
        normalize_conf={"stats_file": str(tmp_path / "stats.npz")},
        token_type=token_type,
        token_list=tokens,
    )
    (tmp_path / "stats.npz").unlink()
    frames = model.encode(WAVEFORM, LENGTHS)[0]
    model.ctc.ctc_lo.bias -= model.ctc.ctc_lo(frames).mean((0, 1))  # the best token then varies
    model.ctc.ctc_lo.bias[-2:] = -1e3
    torch.save(model.state_dict(), directory / "valid.cer_ctc.ave_2best.pth")
    decoded = [tokens[i] for i in model.ctc.argmax(frames)[0].unique_consecutive() if i]
    if token_type == "bpe":
        expected = "".join(decoded).replace("▁", " ")
        write_text(tmp_path / "data/tokens.txt", "\n".join(tokens))
        edit_config(directory, token_list="data/tokens.txt", bpemodel="data/absent.model")
    else:
        expected = build_tokenizer(token_type).tokens2text(decoded)
    assert len(set(decoded)) > 1
    assert load(directory).transcribe(CLIP) == normalize_text(expected)


def test_a_classifier_gives_espnets_scores_in_onnx_and_when_packed(tmp_path, monkeypatch):
    model = create_experiment(
        CLSTask,
        tmp_path / "exp",
        "valid.acc.best.pth",
        frontend="default",
        frontend_conf={"n_mels": 12},
        normalize="utterance_mvn",
        normalize_conf={"norm_vars": True},
        encoder="tenet",
        encoder_conf={"preset": "TENet6Narrow"},
        decoder="linear",
        model_conf={"classification_type": "multi-class"},
        token_list=["no", "007", "<unk>"],
    )
    monkeypatch.chdir(tmp_path)
    files = {"classification_model_file": "exp/valid.acc.best.pth"}
    pack(files, {"classification_train_config": "exp/config.yaml"}, "packed.zip")
    shutil.unpack_archive("packed.zip", "packed")
    export("exp", "model.onnx")
    for path in ("exp", "packed", "model.onnx"):
        scores = load(path).classify(CLIP).scores
        assert list(scores) == ["no", "007"]
        np.testing.assert_allclose(list(scores.values()), model.score(WAVEFORM)[0], atol=1e-3)


def test_a_speaker_model_gives_espnets_embedding_in_onnx_too(tmp_path):
    create_experiment(
        SpeakerTask,
        tmp_path,
        "valid.eer.best.pth",
        frontend="melspec_torch",
        frontend_conf={"log": True, "normalize": "mn", "n_mels": 12},
        encoder="se_resnet",
        encoder_conf={"channels": [4] * 4, "block_sizes": [1] * 4},
        pooling="se_resnet",
        projector="se_resnet",
        projector_conf={"output_size": 8},
        spk_num=3,
    )
    expected = Speech2Embedding(tmp_path / "config.yaml", tmp_path / "valid.eer.best.pth")(SPEECH)
    export(tmp_path, tmp_path / "model.onnx")
    for path in (tmp_path, tmp_path / "model.onnx"):
        np.testing.assert_allclose(load(path).embed(CLIP), expected[0], atol=2e-3)
    with pytest.raises(InputError, match="threshold"):
        load(tmp_path).verify(CLIP, CLIP)


def test_a_separator_of_stock_classes_takes_its_rate_from_the_training_data(tmp_path):
    directory = shutil.copytree(STORED / "separation", tmp_path / "exp/enh")
    (directory / "model.json").unlink()
    (directory / "model.pth").rename(directory / "valid.loss.best.pth")
    edit_config(
        directory,
        enh_separator="tcn_nomask",
        enh_mask_module="multi_mask",
        diar_encoder="transformer",
        diar_attractor="rnn",
        train_data_path_and_name_and_type=[["dump/wav.scp", "speech", "sound"]],
    )
    with pytest.raises(InputError, match="has no sample rate"):
        load(directory)
    write_audio(tmp_path / "dump/a.wav", sample_rate=8000)
    write_text(tmp_path / "dump/wav.scp", "a dump/a.wav\n")
    separator, expected = load(directory), load(STORED / "separation")
    assert separator.info == expected.info
    np.testing.assert_array_equal(separator.separate(CLIP).sources, expected.separate(CLIP).sources)


@pytest.mark.parametrize(
    ("changes", "error_class", "expected"),
    [
        ({"encoder": "conformer"}, InputError, "encoder: conformer is unsupported; expected tdnnf"),
        ({"model_conf": {}}, InputError, "cannot build the model"),
        ({"input_size": 12}, InputError, "takes precomputed features"),
        ({"token_list": "absent.txt"}, InputError, "cannot find its token_list"),
        ({"frontend_conf": {"fs": "high"}}, InputError, "is not a sample rate"),
        ({"best_model_criterion": 1}, InputError, "best_model_criterion"),
        ({"frontend": "s3prl"}, UntrustedCodeError, "frontend: s3prl"),
    ],
)
def test_an_unsupported_experiment_is_refused(tmp_path, changes, error_class, expected):
    tokens = ["<blank>", "a", "<sos/eos>"]
    create_experiment(ASRTask, tmp_path, "valid.acc.best.pth", **ASR_CONFIG, token_list=tokens)
    edit_config(tmp_path, **changes)
    with pytest.raises(error_class, match=expected):
        load(tmp_path)
