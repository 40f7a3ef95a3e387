"""Models and exports of every format version still open, with the outputs that they had.

The directories under ``stored/`` were trained briefly on the bundled corpus, or converted from a
reference. They are never regenerated.
"""

import numpy as np
import pytest
import torch
from espnet2.bin.asr_inference import Speech2Text
from espnet2.bin.cls_inference import Classification
from espnet2.bin.spk_inference import Speech2Embedding
from helpers import CHIRP, STORED
from speechbrain.inference import EncoderASR, EncoderClassifier, SpeakerRecognition

from sb_espnet_ext import convert, load
from sb_espnet_ext.config.model_info import ModelInfo


@torch.no_grad()
def compute_output(directory):
    waveform = torch.from_numpy(CHIRP)
    if directory.name == "converted":
        features = waveform.view(1, -1, 6)[:, ::50]
        return convert.load(directory / "model.pt")(features, None, torch.ones(1, 3))
    if directory.name.startswith(("export", "spotting", "graph")):
        path = directory / "model.onnx" if directory.name.startswith("export") else directory
        return load(path).network.run_items([CHIRP[:5120]])[0]
    info, files = ModelInfo.read(directory), (directory / "config.yaml", directory / "model.pth")
    match info.task, info.toolkit:
        case "separation", _:
            return load(directory).separate(CHIRP, 8000).sources[:, ::50]
        case "kws", "espnet":
            return Classification(*files)(CHIRP)[1]
        case "kws", "speechbrain":
            return EncoderClassifier.from_hparams(str(directory))(waveform)[0]
        case "asr", "espnet":
            model = Speech2Text(*files, ctc_weight=1).asr_model
            frames, _ = model.encode(waveform[None], torch.tensor([len(waveform)]))
            return model.ctc.log_softmax(frames)
        case "asr", "speechbrain":
            recognizer = EncoderASR.from_hparams(str(directory))
            [text], _ = recognizer.transcribe_batch(waveform[None], torch.ones(1))
            assert set(text) <= set(info.labels)
            return recognizer(waveform[None], torch.ones(1))
        case "speaker", "espnet":
            return Speech2Embedding(*files)(CHIRP)
    return SpeakerRecognition.from_hparams(str(directory)).encode_batch(waveform)


@pytest.mark.parametrize(
    "output_path",
    sorted(STORED.parent.glob("*/*.npy")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_a_stored_directory_gives_its_output(output_path):
    expected = np.load(output_path)
    assert expected.size
    np.testing.assert_allclose(compute_output(output_path.with_suffix("")), expected, atol=1e-3)
