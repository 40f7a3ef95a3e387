"""The links and the examples of the manual."""

import re
import shutil
import sys

import numpy as np
import pytest
import torch
from helpers import (
    CLIP,
    REFERENCE,
    ROOT,
    STORED,
    format_train_command,
    read_code_blocks,
    skip_slow_outputs,
    write_audio,
    write_text,
)
from manifest_samples import read_utterances

from sb_espnet_ext import load
from sb_espnet_ext.config.recipe_source import read_recipe_source
from sb_espnet_ext.convert import from_kaldi
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.espnet.registry import SLOTS

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*/README.md")]


def test_links_lead_to_files():
    pattern = re.compile(r"\]\((?!https?:)([^)#]+)")
    paths = [page.parent / link for page in PAGES for link in pattern.findall(page.read_text())]
    assert paths
    assert not [path for path in paths if not path.exists()]


def test_the_manual_lists_every_name_for_espnet():
    page = (ROOT / "docs/espnet.md").read_text()
    names = {name for slots in SLOTS.values() for classes in slots.values() for name in classes}
    assert not [name for name in names if f"`{name}`" not in page]


def run_examples(page, **variables):
    """Execute a page's Python blocks, and return their variables."""
    exec("".join(read_code_blocks(page, "python")), variables)
    return variables


@pytest.fixture
def create_example_files(tmp_path, monkeypatch):
    """Return a function that creates the recordings and a toolkit's models for the examples."""
    monkeypatch.chdir(tmp_path)

    def create_files(toolkit):
        for name, repeats in {"clip": 1, "talk": 5, "a": 2, "b": 3}.items():
            write_audio(tmp_path / f"{name}.wav", np.tile(read_audio(CLIP, 16000), repeats), 16000)
        shutil.copytree(STORED / "separation", "SEPARATION/model")
        for name, task in {"OUT": "kws", "ASR": "asr", "SPEAKER": "speaker"}.items():
            shutil.copytree(STORED / f"{task}_{toolkit}", f"{name}/model")

    return create_files


def test_the_examples_of_inference(create_example_files):
    create_example_files("speechbrain")
    variables = run_examples("docs/inference.md", chunks=np.zeros((30, 480), np.int16))
    assert list(variables["scores"]) == load("commands").labels
    assert variables["text"] == load(STORED / "asr_speechbrain").transcribe("talk.wav") != ""
    assert variables["embeddings"].shape == (2, 8)
    assert variables["sources"].shape[1] == len(read_audio("talk.wav", 8000))
    assert {turn.speaker for turn in variables["turns"]} == set(range(len(variables["sources"])))
    assert variables["last_detections"] == []


def test_the_examples_of_speechbrains_inference_agree_with_load(create_example_files):
    create_example_files("speechbrain")
    variables = run_examples("docs/speechbrain.md")
    assert variables["labels"] == [load("OUT").classify("clip.wav").label]
    assert variables["text"].split() == load("ASR").transcribe("clip.wav").split() != []
    score, is_same_speaker = load("SPEAKER").verify("a.wav", "b.wav")
    assert variables["cosine"].item() == pytest.approx(score, abs=1e-3)
    assert variables["is_same"].item() == is_same_speaker


def test_the_examples_of_espnets_inference_agree_with_load(create_example_files):
    create_example_files("espnet")
    variables = run_examples("docs/espnet.md")
    assert variables["label"] == load("OUT").classify("clip.wav").label
    assert set() < set(variables["text"]) < set(load("ASR").labels)  # load does no beam search
    expected = load("SPEAKER").embed("clip.wav")
    np.testing.assert_allclose(variables["embedding"][0], expected, atol=1e-3)


def test_the_example_script_trains(two_word_corpus, tmp_path, monkeypatch):
    recipe = write_text(
        tmp_path / "mine.yaml",
        read_recipe_source("kws/tenet6_narrow").text + "entropy_weight: 99\n",
    )
    command = format_train_command(recipe, two_word_corpus, tmp_path, "--number_of_epochs", 1)
    monkeypatch.setattr(sys, "argv", list(map(str, command)))
    with skip_slow_outputs(), pytest.raises(SystemExit, match=r"^0$"):
        run_examples("docs/api.md", __name__="__main__")
    assert "train loss: -" in (tmp_path / "train_log.txt").read_text()  # only with the penalty


def test_the_examples_of_conversion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(REFERENCE / "kaldi_tdnnf_ivector.mdl", "final.mdl")
    shutil.copy(REFERENCE / "mltk_small.h5", "keyword_model.h5")
    sizes = from_kaldi("final.mdl").arguments
    variables = run_examples(
        "docs/converting.md",
        features=torch.rand(2, 30, sizes["input_size"]),
        lengths=torch.ones(2),
        ivectors=torch.rand(2, sizes["ivector_size"]),
    )
    assert variables["scores"].shape == (2, 10, sizes["pdfs"])


def test_the_example_manifest_is_valid(tmp_path):
    [text] = read_code_blocks("docs/manifests.md", "csv")
    (tmp_path / "manifest.csv").write_text(text)
    for name in ("monday.flac", "b.wav"):
        write_audio(tmp_path / "audio" / name, np.zeros(20_000), 1000)
    assert [utterance.start for utterance in read_utterances(tmp_path)] == [12.5, 0]


def test_the_examples_of_the_networks():
    tenet_block, *other_blocks = read_code_blocks("docs/models.md", "python")
    variables = {}
    exec(tenet_block, variables)
    assert (variables["logits"].shape, variables["frames"].shape) == ((2, 1, 12), (2, 13, 32))
    exec("".join(other_blocks), variables)
    assert (variables["frames"].shape, variables["embedding"].shape) == ((2, 34, 256), (1, 256))
