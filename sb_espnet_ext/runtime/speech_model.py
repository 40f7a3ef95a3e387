"""The base of the inference classes whose result has no meaning without speech."""

from typing import NamedTuple

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.speech_activity import find_sound, measure_speech_seconds
from sb_espnet_ext.runtime.batched_model import BatchedModel


class SpeechChunk(NamedTuple):
    samples: Samples  # the network's input
    speech_seconds: float


class SpeechModel[Result](BatchedModel[Result]):
    """Measures the speech in each chunk, and removes the silence around it if the model allows."""

    def _find_speech(self, chunk: Samples) -> SpeechChunk:
        sound = chunk[find_sound(chunk, self.sample_rate)]
        samples = sound if self.network.normalizes_level else chunk
        return SpeechChunk(samples, measure_speech_seconds(sound, self.sample_rate))
