from unittest import mock

import pytest
import torch
from helpers import CLIP, STORED

from sb_espnet_ext import load


def test_verification_embeds_each_recording_once():
    model, files = load(STORED / "speaker_speechbrain"), sorted(CLIP.parent.iterdir())[:20]
    embeddings = torch.from_numpy(model.embed(files))
    scores = torch.cosine_similarity(embeddings[:1], embeddings[1:])
    model.threshold = scores.median().item() - 1e-5
    with mock.patch.object(model.network, "run_items", wraps=model.network.run_items) as run_items:
        results = model.verify(files[0], files[1:])

    assert sum(len(call.args[0]) for call in run_items.call_args_list) == len(files)
    assert [result.score for result in results] == pytest.approx(scores.tolist(), abs=1e-5)
    assert sum(result.same_speaker for result in results) == 10
    assert model.verify(files[:1] * 2, files[1]).score == pytest.approx(results[0].score, abs=1e-5)
