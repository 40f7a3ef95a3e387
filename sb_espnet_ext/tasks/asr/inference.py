"""Transcribe speech with a CTC model."""

from collections.abc import Iterable
from typing import Any, overload

import numpy as np

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.speech_activity import measure_voiced_seconds
from sb_espnet_ext.data.utterance import normalize_text
from sb_espnet_ext.runtime.audio_input import Audio
from sb_espnet_ext.runtime.ctc import decode_greedily
from sb_espnet_ext.runtime.speech_model import SpeechChunk, SpeechModel

SPECIAL_LABELS = ("<unk>", "<sos/eos>")  # ESPnet's, which are not text
# Clatter with a few voiced sounds, such as an animal's, passes the test for speech.
MIN_JUDGED_SECONDS = 5  # of active frames
MIN_CONFIDENCE = 0.7  # the mean probability of the frames that emit a token
MIN_VOICED_FRACTION = 0.15  # of the active frames; clean speech has about 0.7


class Recognizer(SpeechModel[str]):
    """A speech recognizer, which decodes greedily. Audio without speech gives empty text."""

    MAX_CHUNK_SECONDS = 40

    @overload
    def transcribe(self, audio: Audio, sample_rate: int | None = None) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def transcribe(self, audio: Iterable[Audio], sample_rate: int | None = None) -> list[str]: ...
    def transcribe(self, audio: Any, sample_rate: int | None = None) -> Any:
        """Transcribe one recording or several.

        Arguments
        ---------
        audio : path, array, or iterable of them
            The recordings.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        str, or a list for several recordings
            The text.
        """
        return self.compute_results(audio, sample_rate)

    def _compute_outputs(self, chunks: list[Samples]) -> list[str]:
        items = list(map(self._find_speech, chunks))
        outputs = iter(self.network.run_items([i.samples for i in items if i.speech_seconds]))
        return [self._decode_text(next(outputs), i) if i.speech_seconds else "" for i in items]

    def _is_noise(self, log_probs: Samples, item: SpeechChunk) -> bool:
        """Return whether the network and the signal agree that a long sound is not speech."""
        if item.speech_seconds < MIN_JUDGED_SECONDS:
            return False
        confidences = np.exp(log_probs[log_probs.argmax(1) != 0].max(1))
        if confidences.sum() >= MIN_CONFIDENCE * len(confidences):
            return False
        voiced_seconds = measure_voiced_seconds(item.samples, self.sample_rate)
        return voiced_seconds < MIN_VOICED_FRACTION * item.speech_seconds

    def _decode_text(self, log_probs: Samples, item: SpeechChunk) -> str:
        if self._is_noise(log_probs, item):
            return ""
        labels = (self.labels[token] for token in decode_greedily(log_probs))
        return "".join(label for label in labels if label not in SPECIAL_LABELS)

    def _merge_outputs(self, outputs: list[str], lengths: list[int]) -> str:
        separator = " " if any(label.startswith(" ") for label in self.labels) else ""
        return normalize_text(separator.join(outputs))
