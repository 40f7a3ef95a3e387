"""Compute speaker embeddings, and verify speakers."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.errors import InputError, NoSpeechError
from sb_espnet_ext.runtime.audio_input import Audio, is_single_recording
from sb_espnet_ext.runtime.network import Network
from sb_espnet_ext.runtime.speech_model import SpeechModel

MIN_SPEECH_SECONDS = 0.115  # of active frames of 10 ms; a short word has 12


class Verification(NamedTuple):
    score: float  # the cosine
    same_speaker: bool


def normalize_embeddings(embeddings: Samples) -> Samples:
    """Scale the last axis to unit length."""
    return np.asarray(embeddings / np.linalg.norm(embeddings, axis=-1, keepdims=True).clip(1e-12))


class _ChunkEmbedding(NamedTuple):
    embedding: Samples
    sample_count: int
    speech_seconds: float


class Verifier(SpeechModel[Samples]):
    """A speaker model, with two attributes that can be set.

    ``threshold`` is the lowest cosine that it accepts. A recording with less speech than
    ``min_speech_seconds`` raises ``NoSpeechError``; with 0, any audio is embedded.
    """

    MAX_CHUNK_SECONDS = 30

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        self.threshold = network.info.threshold
        self.min_speech_seconds = MIN_SPEECH_SECONDS

    def embed(self, audio: Audio | Iterable[Audio], sample_rate: int | None = None) -> Samples:
        """Compute the embedding of one recording or several.

        Arguments
        ---------
        audio : path, array, or iterable of them
            The recordings.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        numpy.ndarray
            ``[size]``, or ``[recordings, size]`` for several.
        """
        return np.asarray(self.compute_results(audio, sample_rate))

    def verify(
        self,
        enrolment: Audio | Iterable[Audio],
        trial: Audio | Iterable[Audio],
        sample_rate: int | None = None,
    ) -> Any:
        """Verify one recording or several against one speaker.

        Arguments
        ---------
        enrolment : path, array, or iterable of them
            Recordings of the speaker. Each is embedded once.
        trial : path, array, or iterable of them
            The recordings to verify.
        sample_rate : int, optional
            The rate of the arrays.

        Returns
        -------
        Verification, or a list for several trials
            The cosine ``score``, and ``same_speaker``.
        """
        enrolled, embeddings = self.embed(enrolment, sample_rate), self.embed(trial, sample_rate)
        if is_single_recording(trial):
            return self.compare(enrolled, embeddings)
        return [self.compare(enrolled, embedding) for embedding in embeddings]

    def compare(self, enrolled: Samples, embedding: Samples) -> Verification:
        """Verify an embedding against stored embeddings.

        Arguments
        ---------
        enrolled : numpy.ndarray
            One embedding of the speaker, or a row for each of several.
        embedding : numpy.ndarray
            The embedding to verify.

        Returns
        -------
        Verification
            The cosine ``score``, and ``same_speaker``.
        """
        if np.size(enrolled) == 0:
            raise InputError("verification needs at least one enrolled recording")
        if self.threshold is None:
            raise InputError("the model has no threshold: set model.threshold or pass --threshold")
        if not -1 <= self.threshold <= 1:
            raise InputError(f"expected a cosine threshold from -1 to 1, found {self.threshold!r}")
        centroid = normalize_embeddings(normalize_embeddings(np.atleast_2d(enrolled)).mean(0))
        score = float(np.clip(centroid @ normalize_embeddings(embedding), -1, 1))
        return Verification(score, score >= self.threshold)

    def _compute_outputs(self, chunks: list[Samples]) -> list[_ChunkEmbedding]:
        items = list(map(self._find_speech, chunks))
        embeddings = self.network.run_items([item.samples for item in items])
        return [
            _ChunkEmbedding(embedding, len(item.samples), item.speech_seconds)
            for embedding, item in zip(embeddings, items, strict=True)
        ]

    def _merge_outputs(self, outputs: list[_ChunkEmbedding], lengths: list[int]) -> Samples:
        seconds = sum(output.speech_seconds for output in outputs)
        if seconds < self.min_speech_seconds:
            raise NoSpeechError(
                f"is too short: it has {seconds:.2f} s of speech; expected at least "
                f"{self.min_speech_seconds:g} s"
                if seconds
                else "contains no speech, or the speech is too short to detect"
            )
        outputs = [output for output in outputs if output.speech_seconds] or outputs
        embeddings, weights, _ = zip(*outputs, strict=True)
        return np.average(embeddings, axis=0, weights=weights).astype(np.float32)
