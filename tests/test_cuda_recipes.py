"""Each recipe with mixed precision on a GPU, and ``load`` there against the CPU."""

import re

import numpy as np
import pytest
import torch

import sb_espnet_ext
from sb_espnet_ext.data.audio import read_audio
from sb_espnet_ext.demo import CORPUS
from sb_espnet_ext.tasks.kws.clips.brain import KeywordBrain
from sb_espnet_ext.tasks.kws.streams.brain import SpottingBrain
from sb_espnet_ext.tasks.speaker.brain import SpeakerBrain

pytestmark = pytest.mark.cuda

SPEECHBRAIN = "--precision bf16 --num_workers 2"
ESPNET = "--use_amp true --num_workers 2 --use_matplotlib false --max_epoch 2"
STRINGS = "--train_strings 240 --valid_strings 16 --test_strings 16 --batch_seconds 16"
TRIALS = "--valid_trials 100 --test_trials 200 --batch_size 32"
RECIPES = {
    "kws/tenet6": f"{SPEECHBRAIN} --number_of_epochs 20 --batch_size 32",
    "kws/tenet12_stream": f"{SPEECHBRAIN} --number_of_epochs 6 --keywords one,two,six "
    "--batch_size 4",
    "asr/tdnnf_small": f"{SPEECHBRAIN} --number_of_epochs 2 {STRINGS}",
    "speaker/se_resnet_small": f"{SPEECHBRAIN} --number_of_epochs 4 {TRIALS}",
    "kws/tenet12_espnet": f"{ESPNET} --steps_per_epoch 60 --batch_size 32",
    "asr/tdnnf_small_espnet": f"{ESPNET} --steps_per_epoch 20 {STRINGS}",
    "speaker/se_resnet_small_espnet": f"{ESPNET} --steps_per_epoch 20 {TRIALS}",
    "separation/eend_ss_small": f"{ESPNET} --steps_per_epoch 30 --train_mixtures 120 "
    "--valid_mixtures 12 --test_mixtures 6 --mixture_seconds 2",
}
CLIPS = sorted(CORPUS.glob("*/m7_nohash_0.ogg"))


def forbid_synchronization(base_class):
    class StrictBrain(base_class):
        def fit_batch(self, batch):
            # The first epoch moves constants to the device.
            torch.cuda.set_sync_debug_mode("error" if self.history else "default")
            try:
                return super().fit_batch(batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")

    return StrictBrain


def read_training_losses(directory):
    log = (directory / "log.txt").read_text()
    pattern = r"train loss: ([\d.e+-]+)|\[train\].*? loss=([\d.e+-]+)"
    return [float("".join(groups)) for groups in re.findall(pattern, log)]


def compute_outputs(model):
    audio = [read_audio(path, model.sample_rate) for path in CLIPS]
    if model.info.task == "separation":
        return [model.network(np.concatenate(audio), min_speakers=3).sources.sum(0)]
    if model.info.task == "spotting":
        return [list(result.scores.values()) for result in model.classify(audio, model.sample_rate)]
    return model.network.run_items(audio)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_learns_and_loads_on_cuda(name, tmp_path):
    arguments = [*RECIPES[name].split(), f"--data_folder={CORPUS}", f"--output_folder={tmp_path}"]
    # torch's CTC loss reads its lengths on the host.
    is_strict = SPEECHBRAIN in RECIPES[name] and not name.startswith("asr")
    brain_classes = map(forbid_synchronization, [KeywordBrain, SpottingBrain, SpeakerBrain])
    sb_espnet_ext.train(name, arguments, brain_classes=[*brain_classes] if is_strict else [])
    losses = read_training_losses(tmp_path)
    assert losses[-1] < losses[0]

    expected = compute_outputs(sb_espnet_ext.load(tmp_path))
    for precision, tolerance in {"fp32": 0.01, "bf16": 0.1}.items():
        model = sb_espnet_ext.load(tmp_path, device="cuda", precision=precision)
        assert model.network.device.type == "cuda"
        for actual, reference in zip(compute_outputs(model), expected, strict=True):
            error = np.asarray(actual)[: len(reference)] - reference  # without padded frames
            assert np.linalg.norm(error) < tolerance * np.linalg.norm(reference)
