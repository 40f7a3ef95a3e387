"""Speeds as new speakers, the margin's warm-up and the cohort."""

import numpy as np
import pytest
import torch
from espnet2.spk.loss.aamsoftmax import AAMSoftmax
from espnet2.train.dataset import ESPnetDataset
from espnet2.train.preprocessor import SpkPreprocessor
from helpers import create_recipe, write_audio, write_text
from speechbrain.nnet.losses import AdditiveAngularMargin, LogSoftmaxWrapper
from torch.testing import assert_close

from sb_espnet_ext.data.utterance import Utterance
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.espnet.segments import SEGMENT_TYPE, write_segments
from sb_espnet_ext.tasks.speaker.brain import create_training_set
from sb_espnet_ext.tasks.speaker.cohort import compute_cohort
from sb_espnet_ext.tasks.speaker.data import SpeakerData
from sb_espnet_ext.tasks.speaker.espnet import SpeedPreprocessor
from sb_espnet_ext.tasks.speaker.objective import load_speeds, load_warmup, warm_up_margin

RATE = 8000
SPEEDS = [100, 90, 113]
TONE = np.sin(2 * np.pi * 1000 * np.arange(3 * RATE) / RATE) / 2
# The second of two speakers, by class: a second of audio, and the tone's frequency.
EXPECTED_ITEMS = {(1, RATE, 1000), (3, RATE, 900), (5, RATE, 1130)}


def describe_item(waveform, target):
    return int(target), len(waveform), int(np.abs(np.fft.rfft(waveform, RATE)).argmax())


def test_speechbrain_gives_each_speed_its_own_class(tmp_path):
    utterance = Utterance("b", write_audio(tmp_path / "b.wav", TONE), 3, "train", speaker="b")
    data = SpeakerData(["a", "b"], [utterance], None, None, [])
    dataset = create_training_set(data, RATE, 1.0, SPEEDS)
    items = [dataset[index % len(dataset)] for index in range(60)]
    assert {describe_item(item["wav"].numpy(), item["target"]) for item in items} == EXPECTED_ITEMS


def test_espnet_gives_each_speed_its_own_class(tmp_path):
    speakers = str(write_text(tmp_path / "spk2utt", "a\nb\n"))
    stock = SpkPreprocessor(True, 1.0, speakers, RATE, rir_apply_prob=0, noise_apply_prob=0)
    preprocess = SpeedPreprocessor(stock, SPEEDS)
    items = [preprocess("key", {"speech": TONE, "spk_labels": "b"}) for _ in range(60)]
    assert {describe_item(x["speech"], x["spk_labels"][0]) for x in items} == EXPECTED_ITEMS


@pytest.mark.parametrize(("progress", "margin"), [(0, 0), (0.2, 0), (0.3, 0.1), (0.9, 0.2)])
def test_a_warming_loss_equals_the_toolkits_loss_with_that_margin(progress, margin):
    cosines, targets = torch.rand(50, 4) * 2 - 1, torch.randint(4, (50, 1))
    loss, expected = (LogSoftmaxWrapper(AdditiveAngularMargin(m, 30)) for m in (0.2, margin))
    espnet_loss, espnet_expected = (AAMSoftmax(4, 4, m, 30) for m in (0.2, margin))
    espnet_expected.load_state_dict(espnet_loss.state_dict())
    for step_progress in (0, progress):
        warm_up_margin(torch.nn.ModuleList([loss, espnet_loss]), [0.2, 0.4], step_progress)
    assert_close(loss(cosines, targets), expected(cosines, targets))
    assert_close(espnet_loss(cosines, targets), espnet_expected(cosines, targets))


@pytest.mark.parametrize(
    ("load_key", "key", "value"),
    [
        *((load_speeds, "speaker_speeds", text) for text in ("[]", "[0.9]", "[90,90]", "90")),
        *((load_warmup, "margin_warmup", text) for text in ("0.1", "[0.5,0.2]", "[20,40]")),
    ],
)
def test_invalid_settings_are_refused(tmp_path, load_key, key, value):
    with pytest.raises(InputError, match=f"{key}: expected"):
        load_key(create_recipe("speaker/se_resnet", tmp_path, f"--{key}", value))


def test_the_cohort_is_each_speakers_mean_unit_embedding(tmp_path):
    vectors = {1: [2.0, 0.0], 2: [-3.0, 0.0], 3: [0.0, 5.0]}  # by duration
    train = [Utterance("", tmp_path, n, "train", speaker="ab"[n % 2]) for n in vectors]

    def embed(utterances):
        return torch.tensor([vectors[utterance.seconds] for utterance in utterances])

    assert sorted(compute_cohort(embed, train, 9, 9).tolist()) == [[-1, 0], [0.5, 0.5]]
    assert sorted(compute_cohort(embed, train, 9, 1).tolist()) == [[-1, 0], [0, 1]]
    assert len(compute_cohort(embed, train, 1, 9)) == 1


def test_espnets_dataset_reads_a_segment_in_place(tmp_path):
    path = write_audio(tmp_path / 'два  "1".flac', np.stack([TONE, TONE / 4], 1))
    segment = Utterance("id", path, 0.5, "train", start=1.2, channel=1)
    table = write_segments(tmp_path / "wav.scp", [segment], 16000)
    _, item = ESPnetDataset([(table, "speech", SEGMENT_TYPE)])[0]
    np.testing.assert_array_equal(item["speech"], segment.read_samples(16000), strict=True)
