"""The bundled model, on real speech where the shared corpora are beside the checkout."""

import io
import json
import re
import zipfile

import numpy as np
import pytest
import soundfile
import soxr
from helpers import SPEECH_COMMANDS, run_cli, run_python

from sb_espnet_ext import load
from sb_espnet_ext.data.corpora.splits import choose_split_by_hash
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.tasks.loading import locate_model


@pytest.fixture(scope="module")
def clips():
    """The label and the samples of each clip of the test list."""
    if not SPEECH_COMMANDS.exists():
        pytest.skip("needs Speech Commands")
    with zipfile.ZipFile(SPEECH_COMMANDS) as archive:
        return [
            (name.split("/")[1], soundfile.read(io.BytesIO(archive.read(name)))[0])
            for name in sorted(archive.namelist())
            if "_nohash_" in name
            and choose_split_by_hash(name.split("/")[2].split("_")[0]) == "test"
        ]


def test_it_is_small_and_detects_nothing_in_silence_or_noise():
    assert locate_model("commands").stat().st_size < 10**6
    model, noise = load("commands"), np.random.default_rng(0).normal(0, 0.1, 160_000)
    assert len(model.labels) == 12
    assert model.spot([np.zeros(160_000), noise], 16000) == [[], []]
    assert model.classify(np.zeros(16000), 16000).label == "_background_"


def test_silence_noise_and_other_words_are_classified_as_background():
    rng = np.random.default_rng(0)
    noise = [rng.normal(0, level, 16000) for level in np.logspace(-5, -1, 20)]
    model = load("commands")
    assert {result.label for result in model.classify(noise, 16000)} == {"_background_"}
    labels = [result.label for result in model.classify(sorted(CORPUS.glob("*/m?_*_0.ogg")))]
    assert len(labels) > 50
    assert labels.count("_background_") >= 0.95 * len(labels)


def test_the_model_card_gives_its_accuracy(clips):
    labels, audio = zip(*clips, strict=True)
    predicted = [result.label for result in load("commands").classify(audio, 16000)]
    card = locate_model("commands").with_suffix(".md").read_text()
    documented = float(re.search(r"accuracy.*?([\d.]+)%", card)[1])
    assert 100 * np.mean(np.array(predicted) == labels) == pytest.approx(documented, abs=0.16)


@pytest.mark.parametrize(("rate", "channel_count"), [(8000, 1), (44100, 2), (48000, 1)])
def test_other_sample_rates_give_the_same_labels(clips, rate, channel_count, tmp_path, capsys):
    audio = [samples for _, samples in clips[::20]]
    for index, samples in enumerate(audio):
        converted = np.outer(soxr.resample(samples, 16000, rate), np.ones(channel_count))
        soundfile.write(tmp_path / f"{index:03}.flac", converted, rate)
    # At the stored threshold, a score near it would decide the comparison.
    assert run_cli("classify", "commands", tmp_path, "--json", "--threshold", 0.01) == 0

    labels = [json.loads(line)["label"] for line in capsys.readouterr().out.splitlines()]
    model = load("commands")
    model.threshold = 0.01
    expected = [result.label for result in model.classify(audio, 16000)]
    # 8 kHz has only half of the bands.
    assert np.mean(np.array(labels) == expected) >= (0.95 if rate == 8000 else 1)


def test_a_new_process_detects_each_spoken_keyword_once(clips, tmp_path):
    spoken = clips[::14]
    audio = np.concatenate([np.pad(samples, (0, 32000 - len(samples))) for _, samples in spoken])
    soundfile.write(tmp_path / "my.wav", audio, 16000)
    result = run_python("-m", "sb_espnet_ext", "spot", "commands", tmp_path / "my.wav", "--json")

    rows = list(map(json.loads, result.stdout.splitlines()))
    assert list(rows[0]) == ["file", "label", "time", "score"]
    labels = {int(row["time"] // 2): row["label"] for row in rows}
    assert len(labels) == len(rows)
    assert sum(label == spoken[index][0] for index, label in labels.items()) > 0.8 * len(spoken)
