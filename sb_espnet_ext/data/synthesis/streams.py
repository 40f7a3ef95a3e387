"""Continuous audio with known keyword times, concatenated from the recordings of one split."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np
import soxr

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.turns import FRAME_SECONDS, compute_frame_energies
from sb_espnet_ext.data.utterance import (
    Split,
    Utterance,
    get_test_set_name,
    group_by_test_set,
    select_split,
)
from sb_espnet_ext.errors import InputError

WORD_RANGE_DB = 25  # below a clip's loudest frame
TRIM_PROBABILITY = 0.7
MARGIN_SECONDS = (0.06, 0.3)  # that a trimmed clip keeps around its word
PAUSE_SECONDS = (0.1, 1.5)
SPEECH_SECONDS = (0.8, 3.0)
FRAGMENT_SECONDS = (0.25, 0.8)
FADE_SECONDS = 0.03
TELEPHONE_RATE = 8000


@dataclass(frozen=True)
class StreamSources:
    """The labels in the order of the logits, background first, and the audio of each type."""

    labels: list[str]
    clips: list[Utterance]  # of keywords
    other_words: list[Utterance]
    speech: list[Utterance]
    noise: list[Utterance]
    is_speaker_independent: bool | None = None  # of the keyword corpus's test

    def list_utterances(self) -> list[Utterance]:
        return [*self.clips, *self.other_words, *self.speech, *self.noise]

    def select_split(self, split: Split) -> "StreamSources":
        groups = self.clips, self.other_words, self.speech, self.noise
        clips, other_words, speech, noise = (select_split(group, split) for group in groups)
        return replace(self, clips=clips, other_words=other_words, speech=speech, noise=noise)

    def group_by_test_set(self) -> dict[str, "StreamSources"]:
        """Return the words of each test set, each with all the test speech and noise."""
        test = self.select_split("test")
        return {
            name: replace(
                test,
                clips=clips,
                other_words=[word for word in test.other_words if get_test_set_name(word) == name],
            )
            for name, clips in group_by_test_set(test.clips).items()
        }


class KeywordSpan(NamedTuple):
    """A keyword in a stream, and the interval in which it may be detected."""

    label_index: int
    start: float  # seconds
    end: float


class Segment(NamedTuple):
    samples: Samples
    keyword: KeywordSpan | None = None


@dataclass(frozen=True)
class StreamSettings:
    """The recipe keys that control training streams. The recipe's YAML describes each."""

    stream_seconds: float
    shares: dict[str, float]
    gain_db: tuple[float, float]
    telephone_share: float
    memory_hours: float


class StreamMixer:
    """Samples streams of equal length from one split.

    A keyword corpus differs acoustically from a speech corpus, and its words are isolated. Two
    segment types keep a model from relying on that: speech fragments between pauses, and
    time-reversed keywords.
    """

    def __init__(self, sources: StreamSources, sample_rate: int, settings: StreamSettings) -> None:
        self.sources, self.sample_rate, self.settings = sources, sample_rate, settings
        self.speech = sources.speech or sources.other_words
        self.speech_ends = list(accumulate(utterance.seconds for utterance in self.speech))
        self.weights = dict(settings.shares)
        if not sources.other_words:
            self.weights.pop("other_word", None)
        if not sources.noise:
            self.weights.pop("noise", None)
        if self.weights.keys() - self.SAMPLERS.keys() or not self.weights.get("keyword"):
            raise InputError(
                f"shares must name keyword, and any of {list(self.SAMPLERS)}; found {self.weights}"
            )
        utterances = sources.list_utterances()
        cumulative_hours = accumulate(utterance.seconds / 3600 for utterance in utterances)
        self.cache = {
            utterance: utterance.read_samples(sample_rate)
            for utterance, hours in zip(utterances, cumulative_hours, strict=True)
            if hours <= settings.memory_hours
        }

    def sample_stream(self, rng: random.Random) -> tuple[Samples, list[KeywordSpan]]:
        """Return the samples of one stream, and the keywords in it."""
        rate = self.sample_rate
        stream = np.zeros(round(self.settings.stream_seconds * rate), np.float32)
        keywords: list[KeywordSpan] = []
        position = 0
        while position < len(stream):
            [segment_type] = rng.choices(list(self.weights), list(self.weights.values()))
            samples, keyword = self.SAMPLERS[segment_type](self, rng)
            if keyword and position + len(samples) > len(stream):  # a partial one has no label
                samples, keyword = self._sample_speech(rng)
            if keyword:
                keywords.append(shift_span(keyword, position / rate))
            samples = samples[: len(stream) - position]
            gain = 10 ** (rng.uniform(*self.settings.gain_db) / 20)
            stream[position : position + len(samples)] = samples * gain
            position += len(samples)
        if rate > TELEPHONE_RATE and rng.random() < self.settings.telephone_share:
            narrowband = soxr.resample(stream, rate, TELEPHONE_RATE)
            stream = np.resize(soxr.resample(narrowband, TELEPHONE_RATE, rate), len(stream))
        return stream, keywords

    def _read_word(self, clip: Utterance, rng: random.Random) -> tuple[Samples, float, float]:
        """Return a clip, randomly trimmed, and its word's energy median and end in seconds."""
        samples = self._read_crop(clip, clip.seconds, rng)
        frame_size = round(FRAME_SECONDS * self.sample_rate)
        energies = compute_frame_energies(np.pad(samples, (0, frame_size)), frame_size)
        active = np.flatnonzero(energies >= energies.max() * 10 ** (-WORD_RANGE_DB / 10))
        start, end = active[0] * frame_size, min((active[-1] + 1) * frame_size, len(samples))
        middle = np.searchsorted(energies.cumsum(), energies.sum() / 2) * frame_size
        if rng.random() < TRIM_PROBABILITY:
            left_margin, right_margin = self._sample_margins(rng)
            offset = max(0, start - left_margin)
            samples = samples[offset : end + right_margin]
            middle, end = middle - offset, end - offset
        return samples, middle / self.sample_rate, end / self.sample_rate

    def _read_crop(self, source: Utterance, seconds: float, rng: random.Random) -> Samples:
        seconds = min(seconds, source.seconds)
        start = rng.uniform(0, source.seconds - seconds)
        samples = self.cache.get(source)
        if samples is not None:
            return samples[int(start * self.sample_rate) :][: math.ceil(seconds * self.sample_rate)]
        crop = replace(source, start=source.start + start, seconds=seconds)
        return crop.read_samples(self.sample_rate)

    def _read_speech(self, range_seconds: tuple[float, float], rng: random.Random) -> Samples:
        [source] = rng.choices(self.speech, cum_weights=self.speech_ends)
        return self._read_crop(source, rng.uniform(*range_seconds), rng)

    def _sample_margins(self, rng: random.Random) -> list[int]:
        return [round(rng.uniform(*MARGIN_SECONDS) * self.sample_rate) for _ in range(2)]

    def _sample_keyword(self, rng: random.Random) -> Segment:
        clip = rng.choice(self.sources.clips)
        samples, start, end = self._read_word(clip, rng)
        return Segment(samples, KeywordSpan(self.sources.labels.index(str(clip.label)), start, end))

    def _sample_reversed_keyword(self, rng: random.Random) -> Segment:
        return Segment(self._read_word(rng.choice(self.sources.clips), rng)[0][::-1])

    def _sample_other_word(self, rng: random.Random) -> Segment:
        return Segment(self._read_word(rng.choice(self.sources.other_words), rng)[0])

    def _sample_speech(self, rng: random.Random) -> Segment:
        return Segment(self._read_speech(SPEECH_SECONDS, rng))

    def _sample_fragment(self, rng: random.Random) -> Segment:
        samples = self._read_speech(FRAGMENT_SECONDS, rng)
        ramp = np.arange(len(samples), dtype=np.float32) / (FADE_SECONDS * self.sample_rate)
        faded = samples * np.minimum(ramp, ramp[::-1]).clip(max=1)
        return Segment(np.pad(faded, self._sample_margins(rng)))

    def _sample_noise(self, rng: random.Random) -> Segment:
        samples = self._read_crop(rng.choice(self.sources.noise), rng.uniform(*PAUSE_SECONDS), rng)
        return Segment(samples * 10 ** rng.uniform(-2, 0))

    def _sample_pause(self, rng: random.Random) -> Segment:
        return Segment(np.zeros(round(rng.uniform(*PAUSE_SECONDS) * self.sample_rate), np.float32))

    # By the keys of the recipe's ``shares``.
    SAMPLERS: ClassVar[dict[str, Callable[["StreamMixer", random.Random], Segment]]] = {
        "backwards": _sample_reversed_keyword,
        "fragment": _sample_fragment,
        "keyword": _sample_keyword,
        "noise": _sample_noise,
        "other_word": _sample_other_word,
        "pause": _sample_pause,
        "speech": _sample_speech,
    }


def shift_span(span: KeywordSpan, seconds: float) -> KeywordSpan:
    return KeywordSpan(span.label_index, span.start + seconds, span.end + seconds)
