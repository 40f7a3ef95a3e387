"""The streaming recipe, and its model on files, in streams and on standard input."""

import io
import json
import shutil
import sys

import numpy as np
import pytest
import soxr
from helpers import (
    create_small_corpus,
    is_png,
    read_results,
    run_cli,
    substitute_once,
    train_recipe,
    write_audio,
    write_text,
)

from sb_espnet_ext import load
from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.config.recipe_source import read_recipe_source
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS

WORDS = {"seven": "007", "six": "да $x", "one": "other", "two": "another"}
SPOKEN_WORDS = ["seven", "one", "six", "six", "two", "seven"]
THRESHOLD = 0.5


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spotting")
    clips = [read_audio(path, 16000) for path in sorted(CORPUS.glob("nine/*"))]
    speech = write_audio(directory / "speech/talk.flac", np.concatenate(clips), 16000).parent
    text = read_recipe_source("kws/tenet12_stream").text
    text = substitute_once(r"lobes\.TENet12", "lobes.TENet6Narrow", text)
    status = train_recipe(
        write_text(directory / "recipe.yaml", text),
        create_small_corpus(directory / "words", WORDS),
        directory / "out",
        *("--keywords", "007,да $x", "--speech_folders", speech, "--noprogressbar"),
        *("--stream_seconds", 3, "--time_masks", 1, "--batch_size", 6, "--number_of_epochs", 30),
        saves_plots=True,
    )
    assert status == 0
    return directory / "out"


@pytest.fixture(scope="module")
def recording():
    """A word every 1.5 s. The last ends the recording."""
    clips = [read_audio(CORPUS / f"{word}/m1_nohash_0.ogg", 16000) for word in SPOKEN_WORDS]
    return np.concatenate([np.pad(clip, (24000 - len(clip), 0)) for clip in clips])


@pytest.fixture
def spotter(output_directory):
    model = load(output_directory)
    model.threshold = THRESHOLD
    return model


def test_the_recipe_learns_and_reports(output_directory):
    results = read_results(output_directory)
    keyword_confusion = np.array(results["confusion"])[1:, 1:]  # without rejections
    assert keyword_confusion.trace() > max(0.9 * keyword_confusion.sum(), 8)
    # The stored threshold is the highest that 24 validation clips allow, so the misses at it vary
    # widely with the seed. Those at the best threshold without a false alarm measure the model.
    assert results["misses_at_target_rate"] < 0.2
    keywords = results["by_keyword"].values()
    assert [counts["spoken"] for counts in keywords] == [12, 12]
    assert results["misses"] == sum(counts["missed"] for counts in keywords) / 24 < 1
    assert is_png(output_directory / "misses.png")


def test_the_stored_graph_alone_has_the_directorys_threshold(output_directory, tmp_path):
    graph = shutil.copy(output_directory / "model/graph.onnx", tmp_path)
    threshold = ModelInfo.read(output_directory / "model").threshold
    assert 0 < threshold == read_results(output_directory)["threshold"]
    assert load(graph).threshold == load(output_directory).threshold == threshold


def test_each_keyword_is_detected_near_its_end(spotter, recording):
    labels, times, _ = zip(*spotter.spot(recording, 16000), strict=True)
    assert labels == ("007", "да $x", "да $x", "007")
    assert times == pytest.approx([1.5, 4.5, 6, 9], abs=0.4)
    assert times[-1] <= 9


def test_a_stream_in_any_chunks_equals_the_entire_recording(spotter, recording):
    expected, stream = spotter.spot(recording, 16000), spotter.stream(16000)
    stream.feed(recording[:20_000])
    stream.reset()
    for chunk_size in (1, 160, 1000):
        chunks = recording.reshape(-1, chunk_size)
        detections = [detection for chunk in chunks for detection in stream.feed(chunk)]
        assert len(detections) == 3
        for detection, (label, time, score) in zip(
            detections + stream.flush(), expected, strict=True
        ):
            assert detection == (label, time, pytest.approx(score, abs=2e-3))


def test_an_export_spots_on_standard_input(
    spotter, output_directory, recording, tmp_path, monkeypatch, capsys
):
    assert run_cli("export", output_directory, tmp_path / "model.onnx") == 0
    pcm = (soxr.resample(recording, 16000, 48000) * 32767).astype("<i2").tobytes()
    # An odd size, so that reads end inside a sample.
    monkeypatch.setattr("sb_espnet_ext.data.audio_live.READ_BYTES", 999)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(pcm)))
    capsys.readouterr()
    options = "--json", "--threshold", THRESHOLD, "--sample_rate", 48000
    assert run_cli("spot", tmp_path / "model.onnx", "-", *options) == 0

    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    labels, times, _ = zip(*spotter.spot(recording, 16000), strict=True)
    assert [(row["file"], row["label"]) for row in rows] == [("-", label) for label in labels]
    assert [row["time"] for row in rows] == pytest.approx(times, abs=0.17)
