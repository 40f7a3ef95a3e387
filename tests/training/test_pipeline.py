"""Every recipe, from a user's manifest to a model that ``load`` opens."""

import shutil

import numpy as np
import pytest
import soxr
from helpers import CHIRP, NOISE, read_results, train_recipe, write_audio, write_text

from sb_espnet_ext import load
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS

FORMATS = [
    *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")),
    *((suffix, None) for suffix in ("flac", "ogg", "Mp3")),
]
LABELS = {"one": "on", "two": "007", "six": "да $x"}
ONE_EPOCH = "--number_of_epochs 1 --noprogressbar"
TWO_STEPS = "--max_epoch 1 --steps_per_epoch 2 --use_matplotlib false"
SMALL_TDNNF = "--hidden_size 16 --bottleneck 4 --time_strides [1,3] --batch_seconds 8 --bf16 false"
SMALL_RESNET = "--n_mels 8 --batch_size 16 --valid_trials 20 --crop_seconds 0.4"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Three words of 14 voices in every format, sample rate and channel count."""
    directory, rows = tmp_path_factory.mktemp("my list, $1"), ["path,label,speaker,text"]
    for word, label in LABELS.items():
        for clip in sorted(CORPUS.glob(f"{word}/*"))[:28]:
            suffix, subtype = FORMATS[len(rows) % len(FORMATS)]
            rate, channel_count = (8000, 16000, 44100)[len(rows) % 3], 1 + len(rows) % 2
            samples = soxr.resample(read_audio(clip, 16000), 16000, rate)
            name = f"звук {len(rows)}.{suffix}"
            channels = np.outer(samples, np.ones(channel_count))
            write_audio(directory / name, channels, rate, subtype=subtype)
            rows.append(f"{name},{label},$ {clip.name.partition('_')[0]},{label}")
    return write_text(directory / "list.csv", "\n".join(rows))


def train_and_load(recipe, manifest, directory):
    assert train_recipe(recipe, manifest, directory) == 0
    return load(directory), read_results(directory)


@pytest.mark.parametrize(
    ("recipe", "labels"),
    [
        (f"kws/tenet6_narrow {ONE_EPOCH}", ["007", "on", "да $x"]),
        (f"kws/tenet12_espnet {TWO_STEPS} --batch_size 8", ["007", "on", "да $x"]),
        (
            f"kws/tenet12_stream {ONE_EPOCH} --keywords on,007 --stream_seconds 2 --time_masks 1",
            ["_background_", "on", "007"],
        ),
    ],
    ids=["speechbrain", "espnet", "stream"],
)
def test_a_manifest_trains_a_keyword_model(recipe, labels, manifest, tmp_path):
    model, results = train_and_load(recipe, manifest, tmp_path)
    assert model.labels == results["labels"] == labels


@pytest.mark.parametrize(
    "recipe",
    [f"asr/tdnnf_small {ONE_EPOCH}", f"asr/tdnnf_small_espnet {TWO_STEPS}"],
    ids=["speechbrain", "espnet"],
)
def test_a_manifest_trains_a_recognizer(recipe, manifest, tmp_path):
    model, results = train_and_load(f"{recipe} {SMALL_TDNNF}", manifest, tmp_path)
    assert set("".join(LABELS.values())) < set(model.labels)
    assert results["utterances"] == 3 * 2 * len(LABELS)  # speakers, takes, words


@pytest.mark.parametrize(
    "recipe",
    [f"speaker/se_resnet_small {ONE_EPOCH}", f"speaker/se_resnet_small_espnet {TWO_STEPS}"],
    ids=["speechbrain", "espnet"],
)
def test_a_manifest_trains_a_verifier(recipe, manifest, tmp_path):
    model, results = train_and_load(f"{recipe} {SMALL_RESNET}", manifest, tmp_path)
    assert (results["speakers"], results["threshold"]) == (3, model.threshold)
    *names, _, score, _ = (tmp_path / "scores.txt").read_text("utf-8").split("\n")[0].split("\t")
    verification = model.verify(*(manifest.with_name(name) for name in names))
    assert verification.score == pytest.approx(float(score), abs=1e-4)


def test_a_manifest_trains_a_separator(manifest, tmp_path):
    recipe = (
        f"separation/eend_ss_small {TWO_STEPS} --train_mixtures 6 --valid_mixtures 3 "
        "--test_mixtures 3 --mixture_seconds 1 --blocks 1"
    )
    model, results = train_and_load(recipe, manifest, tmp_path)
    assert list(results["counting_accuracy_by_speakers"]) == ["1", "2", "3"]
    assert model.separate(CHIRP, 16000).sources.shape[1] == len(CHIRP) // 2


def test_all_files_with_invalid_samples_are_reported_before_training(manifest, tmp_path, capsys):
    corpus = shutil.copytree(manifest.parent, tmp_path / "data")
    for number in (4, 12):
        write_audio(corpus / f"звук {number}.WAV", np.r_[NOISE[:9000], np.inf], subtype="FLOAT")
    assert train_recipe("kws/tenet6_narrow", corpus / "list.csv", tmp_path / "out") == 1
    assert capsys.readouterr().err.count("WAV: contains samples that are NaN or infinite") == 2
    assert not (tmp_path / "out").exists()
