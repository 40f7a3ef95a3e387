"""``load`` and ``export`` open what SpeechBrain writes, with the results of its own classes."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
import sentencepiece
import torch
from helpers import CLIP, CORPUS, pad_batch, randomize_norms, write_text
from hyperpyyaml import load_hyperpyyaml, resolve_references
from speechbrain.dataio.encoder import CTCTextEncoder
from speechbrain.decoders import ctc_greedy_decode
from speechbrain.inference import EncoderASR, EncoderClassifier, SpeakerRecognition
from speechbrain.lobes import features
from stock_directories import (
    RESNET_YAML,
    SPEECH,
    open_in_speechbrain,
    write_label_encoder,
    write_published_model,
)

from sb_espnet_ext import load, lobes
from sb_espnet_ext.api import export
from sb_espnet_ext.data.utterance import normalize_text
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.runtime.allowlist import UntrustedCodeError
from sb_espnet_ext.speechbrain.stock_front_end import convert_front_end
from sb_espnet_ext.tasks.loading import load_modules

pytestmark = pytest.mark.usefixtures("_disable_gradients")
WAVEFORM = torch.from_numpy(SPEECH)[None]
TENET_YAML = """
compute_features: !new:speechbrain.lobes.features.MFCC
  {n_mfcc: 6, left_frames: 1, right_frames: 0}
mean_var_norm: !new:speechbrain.processing.features.InputNormalization {norm_type: sentence}
embedding_model: !new:sb_espnet_ext.lobes.TENet6Narrow {input_size: 36}
classifier: !new:speechbrain.nnet.linear.Linear
  input_size: !ref <embedding_model.embedding_size>
  n_neurons: 4
softmax: !new:speechbrain.nnet.activations.Softmax {apply_log: True}
modules:
  compute_features: !ref <compute_features>
  embedding_model: !ref <embedding_model>
  classifier: !ref <classifier>
  softmax: !ref <softmax>
  mean_var_norm: !ref <mean_var_norm>
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: !PLACEHOLDER
  recoverables:
    embedding_model: !ref <embedding_model>
    classifier: !ref <classifier>
    normalizer: !ref <mean_var_norm>
"""
CTC_MODULES_YAML = """
compute_features: !new:speechbrain.lobes.features.Fbank {n_mels: 12}
normalize: !new:speechbrain.processing.features.InputNormalization {norm_type: global}
tdnnf: !new:sb_espnet_ext.lobes.TDNNF
  {input_size: 12, hidden_size: 16, bottleneck: 4, output_size: 8}
ctc_lin: !new:speechbrain.nnet.linear.Linear {input_size: 8, n_neurons: 16}
model: !new:torch.nn.ModuleList [[!ref <tdnnf>, !ref <ctc_lin>]]
"""
CTC_RESULTS_YAML = f"""{CTC_MODULES_YAML}
blank_index: 0
modules: {{ctc_lin: !ref <ctc_lin>, encoder: !ref <tdnnf>, normalize: !ref <normalize>}}
checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
  checkpoints_dir: !PLACEHOLDER
  recoverables: {{model: !ref <model>, normalizer: !ref <normalize>}}
"""
CTC_PRETRAINED_YAML = f"""{CTC_MODULES_YAML}
modules:
  encoder: !new:speechbrain.nnet.containers.LengthsCapableSequential
    input_shape: [null, null]
    compute_features: !ref <compute_features>
    normalize: !ref <normalize>
    tdnnf: !ref <tdnnf>
    ctc_lin: !ref <ctc_lin>
    log_softmax: !new:torch.nn.LogSoftmax {{dim: -1}}
decoding_function: !name:speechbrain.decoders.ctc_greedy_decode
  blank_id: BLANK
tokenizer: !new:TOKENIZER
pretrainer: !new:speechbrain.utils.parameter_transfer.Pretrainer
  loadables: {{asr: !ref <model>, normalizer: !ref <normalize>, tokenizer: !ref <tokenizer>}}
"""


@pytest.fixture
def _disable_gradients():
    with torch.no_grad():
        yield


def compute_cosine(first, second):
    return float(torch.cosine_similarity(torch.tensor(first), second.flatten(), dim=0))


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def create_results_directory(directory, text):
    """Write the resolved recipe, as ``create_experiment_directory`` does, and return its values."""
    text = text.replace("!PLACEHOLDER", str(directory / "save"))
    write_text(directory / "hyperparams.yaml", resolve_references(io.StringIO(text)).read())
    return load_hyperpyyaml(text)


def train_tokenizer(path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["one no on none", "ten net tone note"] * 9),
        model_writer=model,
        model_type="bpe",
        vocab_size=16,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def initialize_recognizer(hparams):
    """Give it global statistics, and scores whose maximum varies between frames."""
    features = hparams["normalize"](hparams["compute_features"](WAVEFORM), torch.ones(1))
    hparams["normalize"].eval()
    frames = randomize_norms(hparams["model"]).eval()[0](features)
    hparams["ctc_lin"].w.bias -= hparams["ctc_lin"](frames).mean((0, 1))
    return hparams["ctc_lin"](frames)


@pytest.mark.parametrize(
    "stock",
    [
        features.Fbank(),
        features.Fbank(n_fft=511, win_length=20, n_mels=23, deltas=True, filter_shape="gaussian"),
        features.Fbank(requires_grad=True, param_change_factor=0.5, sample_rate=8000),
        features.MFCC(),
        features.MFCC(deltas=False, left_frames=1, right_frames=3),
    ],
)
def test_a_converted_front_end_gives_each_padded_item_speechbrains_features(stock):
    items = [torch.cat([WAVEFORM[0], torch.zeros(2000)]), WAVEFORM[0, 1000:4200] / 100]
    front_end = convert_front_end(stock, 16000)
    front_end = type(front_end)(**front_end.arguments)
    batch, lengths = front_end.with_lengths(*pad_batch(items, torch.nan))
    for item, row, length in zip(items, batch, lengths, strict=True):
        expected = stock(item[None])[0]
        assert expected.shape[1] == front_end.output_size
        torch.testing.assert_close(
            row[: round(float(length * len(row)))], expected, atol=0.01, rtol=0
        )


def test_a_published_resnet_gives_speechbrains_embedding_and_threshold(tmp_path):
    directory = write_published_model(tmp_path / "published")
    files, stock = list_files(directory), open_in_speechbrain(SpeakerRecognition, directory)
    verifier, clips = load(directory), [SPEECH, SPEECH[:-900]]
    for clip, embedding in zip(clips, verifier.embed(clips, 16000), strict=True):
        expected = stock.encode_batch(torch.from_numpy(clip)).flatten()
        np.testing.assert_allclose(embedding, expected, atol=1e-3 * float(expected.abs().max()))
    assert verifier.threshold == stock.verify_batch.__defaults__[-1]
    assert isinstance(load_modules(directory)[2].get_encoder(), lobes.SEResNet)

    export(directory, tmp_path / "fp32.onnx")
    export(tmp_path / "fp32.onnx", tmp_path / "int8.onnx", sorted(CORPUS.glob("one/m*_0.ogg")))
    for name, min_cosine in (("fp32.onnx", 0.99999), ("int8.onnx", 0.999)):
        embedding = load(tmp_path / name).embed(CLIP)
        assert compute_cosine(embedding, stock.encode_batch(WAVEFORM)) > min_cosine
    assert list_files(directory) == files


def test_a_pretrained_classifier_gives_speechbrains_scores(tmp_path):
    text = RESNET_YAML.replace("ECAPA_TDNN.Classifier\n  input_size: 12", "Xvector.Classifier")
    text = text.replace("  out_neurons: 3", "  out_neurons: 3\n  input_shape: [null, null, 12]")
    directory = write_published_model(tmp_path, text)
    expected = open_in_speechbrain(EncoderClassifier, directory).classify_batch(WAVEFORM)
    result = load(directory).classify(CLIP)
    assert [result.label] == expected[3]
    np.testing.assert_allclose(list(result.scores.values()), expected[0][0].exp(), atol=1e-4)


def test_a_results_directory_gives_its_best_checkpoint_and_executes_nothing(tmp_path):
    hparams = create_results_directory(tmp_path / "run", TENET_YAML)
    write_label_encoder(tmp_path / "run/save/label_encoder.txt", ["no", "007", "on"])
    expected = {}
    for name, meta in {"a": {"ErrorRate": 0.5}, "b": {"ErrorRate": 0.25}, "c": {}}.items():
        x = hparams["mean_var_norm"](hparams["compute_features"](WAVEFORM))
        logits = randomize_norms(hparams["classifier"])(hparams["embedding_model"].eval()(x))
        expected[name] = logits.flatten()[:3].softmax(0)  # no label has the fourth output
        hparams["checkpointer"].save_checkpoint(meta | {"tensor": torch.ones(1)}, name=name)
    marker = tmp_path / "executed"
    with (tmp_path / "run/hyperparams.yaml").open("a") as file:
        file.write(
            f"__seed: !apply:os.mkdir [{marker}]\nearly: !applyref:os.mkdir [{marker}]\n"
            f"object: !!python/object/apply:os.mkdir [{marker}]\ndata_folder: !PLACEHOLDER\n"
            "included: !include:absent.yaml\npart: !ref <included[key]>\n"
        )
    with (tmp_path / "run/save/CKPT+a/CKPT.yaml").open("a") as file:
        file.write(f"object: !!python/object/apply:os.mkdir [{marker}]\n")
    export(tmp_path / "run", tmp_path / "model.onnx")
    for path, name in {"run": "b", "run/save/CKPT+c": "c", "model.onnx": "b"}.items():
        scores = load(tmp_path / path).classify(CLIP).scores
        assert list(scores) == ["no", "007", "on"]
        np.testing.assert_allclose(list(scores.values()), expected[name], atol=1e-3)
    assert not marker.exists()


def test_a_ctc_results_directory_decodes_its_pieces(tmp_path):
    hparams = create_results_directory(tmp_path, CTC_RESULTS_YAML)
    tokenizer = train_tokenizer(tmp_path / "save/16_bpe.model")
    [tokens] = ctc_greedy_decode(initialize_recognizer(hparams), torch.ones(1), 0)
    hparams["checkpointer"].save_checkpoint({"WER": 1.0})
    expected = normalize_text(tokenizer.decode_ids(tokens))
    assert " " in expected
    assert load(tmp_path).transcribe(CLIP) == expected


@pytest.mark.parametrize("blank", [0, 5, -1])
def test_a_pretrained_recognizer_gives_speechbrains_text_for_any_blank(tmp_path, blank):
    text = CTC_PRETRAINED_YAML.replace("BLANK", str(blank))
    if blank:
        encoder = CTCTextEncoder()
        encoder.update_from_iterable("abcdefg hijklmno", sequence_input=False)
        encoder.save(tmp_path / "tokenizer.ckpt")
        text = text.replace("TOKENIZER", "speechbrain.dataio.encoder.CTCTextEncoder")
    else:
        train_tokenizer(tmp_path / "tokenizer.ckpt")
        text = text.replace("TOKENIZER", "sentencepiece.SentencePieceProcessor")
    hparams = load_hyperpyyaml(write_text(tmp_path / "hyperparams.yaml", text).read_text())
    initialize_recognizer(hparams)
    torch.save(hparams["model"].state_dict(), tmp_path / "asr.ckpt")
    hparams["normalize"]._save(tmp_path / "normalizer.ckpt")
    [expected], _ = EncoderASR.from_hparams(tmp_path).transcribe_batch(WAVEFORM, torch.ones(1))
    recognizer = load(tmp_path)
    assert len(expected) > 5
    assert recognizer.transcribe(CLIP) == normalize_text(expected)
    assert (recognizer.labels[0], len(recognizer.labels)) == ("<blank>", 16)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ResNet.ResNet", "ECAPA_TDNN.ECAPA_TDNN", r"ECAPA_TDNN\.ECAPA_TDNN is unsupported"),
        ("features.Fbank", "features.Leaf", r"features\.Leaf is unsupported"),
        ("speechbrain.lobes.models.ResNet.ResNet", "os.mkdir", r"os\.mkdir is unsupported"),
        ("n_mels: 16", "n_mels: 40", "does not contain this model's weights"),
        ("Fbank\n  n_mels: !ref <n_mels>", "Fbank", "its modules do not fit"),
        ("n_mels: 16", "n_mels: !PLACEHOLDER", "n_mels"),
        ("n_mels: 16", "n_mels: -1", "cannot build the model"),
        ("n_mels: 16", "n_mels: 16\nthreshold: {[1]: 2}", "threshold"),
        ("n_mels: 16", "n_mels: [", "cannot be read as YAML"),
        ("n_mels: 16", "n_mels: 16\nsample_rate: high", "sample_rate"),
        ("loadables:\n    embedding_model", "loadables:\n    x: 1\n    #", "are in neither"),
        ("sentence", "global", r"mean_var_norm\.ckpt"),
    ],
)
def test_an_unsupported_or_invalid_directory_is_refused_with_its_cause(
    tmp_path, old, new, expected
):
    write_text(write_published_model(tmp_path) / "hyperparams.yaml", RESNET_YAML.replace(old, new))
    with pytest.raises(InputError, match=expected):
        load(tmp_path)


def test_a_module_that_the_script_may_run_is_refused(tmp_path):
    text = CTC_RESULTS_YAML.replace("modules: {", "modules: {a: !new:torch.nn.GRU [8, 8], ")
    create_results_directory(tmp_path, text)["checkpointer"].save_checkpoint()
    with pytest.raises(InputError, match=r"torch\.nn\.GRU is unsupported"):
        load(tmp_path)


@pytest.mark.parametrize("tag", ["!apply:", "!applyref:", "!new:", "!!python/object/apply:"])
@pytest.mark.parametrize("line", ["n_mels: 16", "  lin_neurons: 12", "sample_rate: 1"])
def test_a_call_among_the_models_arguments_is_refused(tmp_path, line, tag):
    call = f"{line.partition(':')[0]}: {tag}os.mkdir [{tmp_path / 'executed'}]"
    text = f"sample_rate: 1{RESNET_YAML}".replace(line, call).replace("rate: 1\n", "rate: 16000\n")
    write_text(write_published_model(tmp_path) / "hyperparams.yaml", text)
    with pytest.raises(UntrustedCodeError, match=re.escape("os.mkdir")):
        load(tmp_path)
    assert not (tmp_path / "executed").exists()


def test_a_checkpoint_is_not_unpickled(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save({"weight": Payload()}, write_published_model(tmp_path) / "embedding_model.ckpt")
    with pytest.raises(InputError, match="objects other than weights"):
        load(tmp_path)
    assert not (tmp_path / "executed").exists()
