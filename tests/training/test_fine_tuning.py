"""``--init_from``, ``--freeze_encoder`` and ESPnet's ``--init_param``."""

import re
import shutil

import pytest
import torch
from helpers import (
    CLIP,
    KWS_ESPNET,
    KWS_SPEECHBRAIN,
    REFERENCE,
    STORED,
    assert_equal_weights,
    create_small_corpus,
    train_recipe,
    write_text,
)
from speechbrain.inference import EncoderClassifier
from stock_directories import open_in_speechbrain, write_published_model
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torchaudio.compliance import kaldi

from sb_espnet_ext import convert, load
from sb_espnet_ext.config.recipe_source import read_recipe_source
from sb_espnet_ext.convert import chain_encoder
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.tasks.loading import load_modules

AUDIO = read_audio(CLIP, 16000)
SPEECHBRAIN = "--optimizer_step_limit 1 --noprogressbar"
ESPNET = "--max_epoch 1 --steps_per_epoch 1 --use_matplotlib false"
ASR = "--train_strings 8 --valid_strings 2 --test_strings 2 --batch_seconds 8 --bf16 false"
SPEAKER = "--batch_size 8 --valid_trials 20 --crop_seconds 0.4 --cohort_size 0 --bf16 false"
RECIPES = {
    "kws": f"kws/tenet12 {SPEECHBRAIN} --batch_size 8",
    "kws_espnet": f"kws/tenet12_espnet {ESPNET} --batch_size 8",
    "spotting": f"kws/tenet12_stream {SPEECHBRAIN} --stream_seconds 2 --time_masks 1 "
    "--keywords one --false_alarms_per_hour 1e9",
    "asr": f"asr/tdnnf_small {SPEECHBRAIN} {ASR}",
    "asr_espnet": f"asr/tdnnf_small_espnet {ESPNET} {ASR}",
    "speaker": f"speaker/se_resnet_small {SPEECHBRAIN} {SPEAKER}",
    "speaker_espnet": f"speaker/se_resnet_small_espnet {ESPNET} {SPEAKER}",
    "separation": f"separation/eend_ss_small {ESPNET} --train_mixtures 6 --valid_mixtures 3 "
    "--test_mixtures 3 --mixture_seconds 1 --blocks 1 --stacks 1",
}
UNCHANGED = "--lr", 1e-9


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Its labels and characters overlap those of the stored models, at other indices."""
    directory = tmp_path_factory.mktemp("fine_tuning") / "data"
    return create_small_corpus(directory, {"five": "five", "one": "one"})


def read_parameters(model):
    """The encoder's parameters, and the weight and bias of each label's output row."""
    _, info, modules = load_modules(model)
    encoder = dict(modules.get_encoder().named_parameters())
    encoder = {key: value for key, value in encoder.items() if not key.startswith("head.")}
    layers = [layer for layer in modules.network.modules() if isinstance(layer, torch.nn.Linear)]
    rows = torch.cat([layers[-1].weight, layers[-1].bias[:, None]], 1) if info.labels else []
    return encoder, dict(zip(info.labels, rows, strict=True))


def compute_features(model):
    return load_modules(model)[2].front_end(torch.from_numpy(AUDIO)[None])


def assert_initialized(directory, source):
    """Check a run whose learning rate has changed nothing."""
    (encoder, rows), (source_encoder, source_rows) = map(read_parameters, (directory, source))
    torch.testing.assert_close(encoder, source_encoder)
    for label in rows:
        is_copied = [torch.allclose(rows[label], row, atol=1e-6) for row in source_rows.values()]
        assert is_copied == [label == source_label for source_label in source_rows]
    return rows.keys() & source_rows.keys()


@pytest.mark.parametrize(
    ("recipe", "source", "shared_labels"),
    [
        ("kws", "kws_espnet", {"one"}),
        ("kws_espnet", "kws_speechbrain", {"one"}),
        ("spotting", "spotting", {"_background_", "one"}),
        ("asr", "asr_espnet", {"<blank>", *" eino"}),
        ("asr_espnet", "asr_speechbrain", {"<blank>", *" eino"}),
        ("speaker", "speaker_espnet", set()),
        ("speaker_espnet", "speaker_speechbrain", set()),
    ],
)
def test_a_run_starts_from_the_encoder_and_the_matching_rows(
    recipe, source, shared_labels, corpus, tmp_path
):
    source = STORED / source
    assert train_recipe(RECIPES[recipe], corpus, tmp_path, "--init_from", source, *UNCHANGED) == 0
    assert assert_initialized(tmp_path, source) == shared_labels
    features, expected = compute_features(tmp_path), compute_features(source)
    frame_count = min(features.shape[1], expected.shape[1])  # clip_seconds stays the recipe's
    torch.testing.assert_close(features[:, :frame_count], expected[:, :frame_count])
    log = (tmp_path / "log.txt").read_text()
    assert f"Loaded the encoder from {source}" in log
    assert not shared_labels or f"loaded {len(shared_labels)} [" in log


@pytest.mark.parametrize(
    ("recipe", "run", "pattern", "key_prefix"),
    [
        ("kws_espnet", "kws_speechbrain", "*/embedding_model.ckpt", ""),
        ("kws", "kws_espnet", "1epoch.pth", "encoder.tenet."),
    ],
)
def test_an_unfinished_run_is_an_initial_model(recipe, run, pattern, key_prefix, corpus, tmp_path):
    source = STORED / "runs" / run
    assert train_recipe(RECIPES[recipe], corpus, tmp_path, "--init_from", source, *UNCHANGED) == 0
    weights, encoder = torch.load(*source.glob(f"save/{pattern}")), read_parameters(tmp_path)[0]
    torch.testing.assert_close(encoder, {key: weights[key_prefix + key] for key in encoder})


@pytest.mark.parametrize("recipe", ["speaker", "speaker_espnet"])
def test_a_stock_model_is_fine_tuned_behind_its_own_front_end(recipe, corpus, tmp_path):
    source = write_published_model(tmp_path / "source")
    options = "--init_from", source, *UNCHANGED
    assert train_recipe(RECIPES[recipe], corpus, tmp_path / "out", *options) == 0
    assert_initialized(tmp_path / "out", source)
    stock = open_in_speechbrain(EncoderClassifier, source).mods
    expected = stock.mean_var_norm(stock.compute_features(torch.from_numpy(AUDIO)[None]))
    modules = load_modules(tmp_path / "out")[2]
    features = modules.normalizer(modules.front_end(torch.from_numpy(AUDIO)[None]))
    torch.testing.assert_close(features, expected, atol=0.02, rtol=0)


def test_a_separator_of_two_speakers_initializes_one_of_three(corpus, tmp_path, capsys):
    first, second, recipe = tmp_path / "first", tmp_path / "second", RECIPES["separation"]
    assert train_recipe(recipe, corpus, first, "--max_speakers", 2) == 0
    options = "--init_from", first, "--seed", 7, "--freeze_encoder", *UNCHANGED
    assert train_recipe(recipe, corpus, second, *options, "--stride", 4) == 1
    assert "weight.shape is" in capsys.readouterr().err
    assert train_recipe(recipe, corpus, second, *options) == 0
    source, weights = (torch.load(path / "model/model.pth") for path in (first, second))
    torch.testing.assert_close({key: weights[key] for key in source}, source)
    [new_key] = weights.keys() - source.keys()
    assert f"initialized 1 [{new_key}]" in (second / "log.txt").read_text()


@pytest.mark.parametrize("recipe", ["kws", "asr", "asr_espnet", "speaker", "speaker_espnet"])
def test_a_frozen_encoder_keeps_its_weights_and_statistics(recipe, corpus, tmp_path):
    source = STORED / f"{recipe.partition('_')[0]}_speechbrain"
    options = ["--init_from", source, "--freeze_encoder"]
    options += ["--constraint_interval", 1] if recipe.startswith("asr") else []
    assert train_recipe(RECIPES[recipe], corpus, tmp_path, *options) == 0
    states = [load_modules(model)[2].get_encoder().state_dict() for model in (source, tmp_path)]
    changed = {
        key.partition(".")[0]
        for key in states[0]
        if not states[0][key].equal(states[1][key]) and not key.endswith("progress")
    }
    if recipe.startswith("speaker"):
        assert changed == {"attention", "norm_stats", "fc_embed", "norm_embed"}
    else:
        assert not changed
        label = "o" if recipe.startswith("asr") else "one"
        assert not torch.equal(*(read_parameters(model)[1][label] for model in (source, tmp_path)))


@pytest.mark.parametrize("recipe", [KWS_SPEECHBRAIN, KWS_ESPNET], ids=["speechbrain", "espnet"])
def test_a_copied_recipe_resumes_without_the_initial_model(recipe, corpus, tmp_path, capsys):
    name, options = recipe.replace("--preset TENet6Narrow", "").split(maxsplit=1)
    text = re.sub(r"(?m)^(init_from|freeze_encoder):.*\n", "", read_recipe_source(name).text)
    recipe = f"{write_text(tmp_path / 'mine.yaml', text)} {options} --batch_size 200"
    source = shutil.copytree(STORED / "spotting", tmp_path / "source")
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    assert train_recipe(recipe, corpus, whole, "--init_from", source) == 0

    def interrupt_second_epoch(*_):
        if any(resumed.glob("save/CKPT*")) or (resumed / "save/checkpoint.pth").exists():
            raise KeyboardInterrupt

    with register_optimizer_step_pre_hook(interrupt_second_epoch):
        assert train_recipe(recipe, corpus, resumed, "--init_from", source) == 130
    shutil.rmtree(source)
    assert train_recipe(recipe, corpus, resumed, "--init_from", source) == 0
    assert train_recipe(recipe, corpus, resumed) == 0
    assert_equal_weights(resumed, whole)
    assert load(resumed).sample_rate == 8000

    assert train_recipe(recipe, corpus, resumed, "--init_from", STORED / "kws_espnet") == 1
    assert "differs in the initial model" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recipe", "source", "options", "message"),
    [
        ("kws", "speaker_speechbrain", [], "SEResNet in the model and TENet12 here"),
        ("kws_espnet", "asr_espnet", [], "TDNNF in the model and TENet12 here"),
        ("kws", "separation", [], "its network differs"),
        ("kws", "kws_speechbrain", ["--n_mels", 50], "--n_mels is 50, and --init_from needs 64"),
        ("kws", "kws_speechbrain", ["--mtconv", "false"], "--mtconv would be ignored"),
        ("kws", "spotting", ["--sample_rate", 16000], "--init_from needs 8000"),
        ("kws_espnet", "kws_speechbrain", ["--preset", "TENet6"], "--preset is TENet6"),
        ("kws_espnet", "kws_speechbrain", ["--normalize", "utterance_mvn"], "other features"),
        ("kws", "export_spotting/model.onnx", [], "is an export"),
        ("kws", "absent", [], "no such"),
        ("kws", None, ["--freeze_encoder"], "--freeze_encoder needs --init_from"),
    ],
)
def test_a_mismatch_is_refused_by_name(recipe, source, options, message, corpus, tmp_path, capsys):
    options = [*options, "--init_from", STORED / source] if source else options
    assert train_recipe(RECIPES[recipe], corpus, tmp_path, *options) == 1
    assert message in capsys.readouterr().err
    assert not any(tmp_path.glob("save/*"))


def test_a_class_beyond_the_allowlist_needs_trust_remote_code(corpus, tmp_path, capsys):
    source = shutil.copytree(STORED / "kws_speechbrain", tmp_path / "source")
    path = source / "hyperparams.yaml"
    path.write_text(path.read_text().replace("[0.1]", "[!apply:math.sqrt [0.01]]"))
    arguments = RECIPES["kws"], corpus, tmp_path / "out", "--init_from", source
    assert train_recipe(*arguments) == 1
    assert "math.sqrt is not on the allowlist" in capsys.readouterr().err
    assert train_recipe(*arguments, "--trust_remote_code") == 0


@pytest.mark.parametrize("norm_type", ["global", "sentence"])
def test_the_normalizer_is_taken_over_in_both_toolkits(norm_type, corpus, tmp_path):
    norm = "mean_var_norm: !new:speechbrain.processing.features.InputNormalization"
    text = read_recipe_source("kws/tenet6_narrow").text
    text += f"{norm} {{norm_type: {norm_type}, std_norm: {norm_type == 'global'}}}\n"
    source, recipe = tmp_path / "source", write_text(tmp_path / "mine.yaml", text)
    assert train_recipe(recipe, corpus, source, *SPEECHBRAIN.split()) == 0
    for name in ("kws_espnet", "kws"):
        options = "--init_from", source, "--freeze_encoder", *UNCHANGED
        assert train_recipe(RECIPES[name], corpus, tmp_path / name, *options) == 0
        scores = load(tmp_path / name).classify(CLIP).scores
        assert scores == pytest.approx(load(source).classify(CLIP).scores, abs=1e-4)


@pytest.mark.parametrize("sample_rate", [8000, 16000])
def test_log_mel_bands_map_to_kaldis_cepstra(sample_rate):
    audio = torch.from_numpy(read_audio(CLIP, sample_rate))[None]
    audio = audio + 0.003 * torch.randn(audio.shape)
    low_freq, high_freq = (40, -200) if sample_rate == 8000 else (20, -400)
    options = {"num_ceps": 40, "num_mel_bins": 40, "low_freq": low_freq, "high_freq": high_freq}
    expected = kaldi.mfcc(audio * 2**15, sample_frequency=sample_rate, **options)
    bands = chain_encoder.create_kaldi_bands(sample_rate, 40)
    matrix, offset = chain_encoder.compute_cepstral_map(bands)
    errors = bands(audio)[0] @ matrix + offset - expected
    assert errors.norm() < 0.15 * (expected - expected.mean(0)).norm()


@pytest.mark.parametrize(
    ("recipe", "file_name"), [("asr", "kaldi_tdnnf_ivector.mdl"), ("asr_espnet", "kaldi_tdnnf.mdl")]
)
def test_a_kaldi_network_trains_under_a_ctc_head(recipe, file_name, corpus, tmp_path):
    chain = convert.from_kaldi(REFERENCE / file_name, subsampling=3)
    convert.save(chain, tmp_path / "kaldi.pt")
    options = "--init_from", tmp_path / "kaldi.pt", "--freeze_encoder"
    assert train_recipe(RECIPES[recipe], corpus, tmp_path / "out", *options) == 0

    modules = load_modules(tmp_path / "out")[2]
    features = modules.front_end(torch.from_numpy(AUDIO)[None])
    matrix, offset = chain_encoder.compute_cepstral_map(modules.front_end)
    ivectors = torch.zeros(1, chain.ivector_size) if chain.ivector_size else None
    expected = chain(features @ matrix + offset, None, ivectors)
    actual = chain.output(modules.get_encoder()(features))
    torch.testing.assert_close(actual, expected, atol=1e-3 * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("recipe", ["kws", "kws_espnet"])
def test_a_keras_network_initializes_a_classifier(recipe, corpus, tmp_path):
    network = convert.from_keras(REFERENCE / "mltk_small.h5")
    convert.save(network, tmp_path / "keras.pt")
    options = "--init_from", tmp_path / "keras.pt", *UNCHANGED
    assert train_recipe(RECIPES[recipe], corpus, tmp_path / "out", *options) == 0
    network.head = None
    torch.testing.assert_close(
        read_parameters(tmp_path / "out")[0], dict(network.named_parameters())
    )
    assert "does not contain its front end" in (tmp_path / "out/log.txt").read_text()


def test_init_param_matches_rows_by_token(corpus, tmp_path, capsys):
    source = STORED / "asr_espnet"
    recipe = f"{RECIPES['asr_espnet']} --hidden_size 16 --bottleneck 4 --output_size 8 --n_mels 12"
    options = "--time_strides", "[1,3]", *UNCHANGED, "--init_param"
    assert train_recipe(recipe, corpus, tmp_path / "out", *options, source / "model.pth") == 0
    assert assert_initialized(tmp_path / "out", source) >= {"<blank>", *" eino"}

    without_tokens = shutil.copy(tmp_path / "out/model/model.pth", tmp_path)
    assert train_recipe(recipe, corpus, tmp_path / "other", *options, without_tokens) == 1
    assert "cannot be matched by token" in capsys.readouterr().err
