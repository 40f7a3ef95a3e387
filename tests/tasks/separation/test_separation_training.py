import numpy as np
import pytest
import torch
from espnet2.bin.diar_inference import DiarizeSpeech
from helpers import CLIP, read_results, train_recipe
from pyannote.database.util import load_rttm
from pyannote.metrics.diarization import DiarizationErrorRate

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import read_audio

RECIPE = (
    "separation/eend_ss_small --train_mixtures 24 --valid_mixtures 6 --test_mixtures 6 "
    "--mixture_seconds 1.5 --max_epoch 2 --steps_per_epoch 15 --filters 16 --bottleneck 16 "
    "--hidden 16 --blocks 2 --stacks 1 --diarizer_width 8 --diarizer_blocks 1 --lr 0.02 "
    "--use_matplotlib false"
)


@pytest.fixture(scope="module")
def output_directory(two_word_corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("separation")
    assert train_recipe(RECIPE, two_word_corpus, directory) == 0
    return directory


@pytest.fixture
def mixture(output_directory):
    path = output_directory / "prepared/mixtures/2speakers/test/mix_both/000001.wav"
    return read_audio(path, 8000)


def test_training_lowers_both_losses(output_directory):
    reporter = torch.load(output_directory / "save/checkpoint.pth", weights_only=False)["reporter"]
    first, last = (reporter["stats"][epoch]["train"] for epoch in (1, 2))
    assert last["loss_enh"] < first["loss_enh"] - 1
    assert last["loss_diar"] < first["loss_diar"]


@pytest.mark.filterwarnings("ignore:'uem' was approximated")
def test_the_reported_der_is_that_of_the_rttm_files_and_a_rerun_repeats_it(
    output_directory, two_word_corpus
):
    results = read_results(output_directory)
    reference, hypothesis = (
        load_rttm(output_directory / f"{name}.rttm") for name in ("reference", "hypothesis")
    )
    error_rate = DiarizationErrorRate()
    for name, turns in reference.items():
        error_rate(turns, hypothesis.get(name, turns.empty()))
    assert results["mixtures"] == len(reference) == 6
    assert results["der"] == pytest.approx(abs(error_rate))
    assert hypothesis

    assert train_recipe(RECIPE, two_word_corpus, output_directory) == 0
    assert read_results(output_directory) == results


def force_speaker_count(attractor, bias):
    """Make the attractor find no speaker or all of them, and make each one active."""
    attractor.linear_projection.bias.data.fill_(bias)

    def use_first_frame(module, inputs, outputs):
        return inputs[0][:, :1].expand_as(outputs[0]), outputs[1]

    attractor.register_forward_hook(use_first_frame)


@pytest.mark.parametrize(("bias", "count"), [(-100, 1), (100, 3)])
def test_the_speaker_count_is_bounded_and_stock_inference_agrees(
    output_directory, mixture, bias, count
):
    model = output_directory / "model"
    stock = DiarizeSpeech(model / "config.yaml", model / "model.pth", enh_s2t_task=True)
    separator = load(model)
    separator.network.normalizes_level = False  # stock inference removes no silence
    force_speaker_count(stock.diar_model.attractor, bias)
    force_speaker_count(separator.network._diarizer.attractor, bias)

    expected = np.concatenate(stock(mixture[None])[0])
    sources, turns = separator.separate(mixture, 8000)
    assert sources.shape == expected.shape == (count, len(mixture))
    assert {turn.speaker for turn in turns} == set(range(count))
    correlations = np.abs(np.corrcoef(expected, sources)[:count, count:])
    np.testing.assert_allclose(correlations.max(axis=1), 1, atol=1e-4)
    # The sources have the mixture's level and sign, which the loss does not determine.
    assert (mixture - sources.sum(axis=0)).std() < mixture.std()


def test_gain_and_added_zeros_change_no_speaker_source_or_turn(output_directory, mixture):
    separator = load(output_directory)
    force_speaker_count(separator.network._diarizer.attractor, 100)
    expected = separator.separate(mixture, 8000)
    sources, turns = separator.separate(np.pad(mixture / 100, (16000, 3333)), 8000)
    # The forced speakers have equal activity, so rounding decides their order.
    actual = np.sort(100 * sources[:, 16000:-3333], axis=0)
    np.testing.assert_allclose(actual, np.sort(expected.sources, axis=0), atol=1e-3)
    assert not sources[:, :16000].any()
    np.testing.assert_allclose(np.subtract(turns, (0, 2, 2)), expected.turns, atol=1e-6)
    assert len(sources) == 3


def test_silence_has_no_speakers_and_any_length_is_accepted(output_directory, mixture):
    separator = load(output_directory)
    for length in (0, 1, 8000):
        sources, turns = separator.separate(np.zeros(length), 8000)
        assert (sources.shape, turns) == ((0, length), [])
    for length in (1, 80, 333, 4001):
        sources, turns = separator.separate(mixture[6000 : 6000 + length], 8000)
        assert sources.shape[1] == length
        assert np.isfinite(sources).all()
        assert all(0 <= turn.start < turn.end <= length / 8000 for turn in turns)
    assert separator.separate_file(CLIP).sources.shape[1] == len(read_audio(CLIP, 8000))
