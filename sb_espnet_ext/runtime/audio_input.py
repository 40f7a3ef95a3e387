"""Files and arrays as blocks at a model's sample rate, so that memory is bounded."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sb_espnet_ext.data.audio import (
    BLOCK_SECONDS,
    Resampler,
    Samples,
    convert_to_samples,
    read_blocks,
)
from sb_espnet_ext.data.audio_sources import Source, is_source
from sb_espnet_ext.data.turns import FRAME_SECONDS, compute_frame_energies
from sb_espnet_ext.errors import InputError

type Audio = Source | NDArray[Any]
PAUSE_FRAMES = 20


def is_single_recording(audio: object) -> bool:
    """Return whether ``audio`` is one recording, as opposed to a collection of recordings."""
    if is_source(audio) or hasattr(audio, "shape"):
        return True
    return not isinstance(audio, Iterable)


def iter_audio_blocks(audio: Any, audio_rate: int | None, model_rate: int) -> Iterator[Samples]:
    """Yield mono blocks at ``model_rate`` of a file, or of an array at ``audio_rate``."""
    if is_source(audio):
        yield from read_blocks(audio, model_rate)
        return
    samples = convert_to_samples(audio)
    if audio_rate is None:
        raise InputError("an array needs its sample_rate")
    resample = Resampler(audio_rate, model_rate)
    size = BLOCK_SECONDS * int(audio_rate)
    for start in range(0, len(samples), size):
        yield resample(samples[start : start + size], is_last=start + size >= len(samples))


def split_at_pauses(
    blocks: Iterable[Samples], sample_rate: int, max_seconds: float
) -> Iterator[Samples]:
    """Yield chunks of at most ``max_seconds``, each ending at the lowest energy in its range."""
    max_length, frame_size = round(max_seconds * sample_rate), round(FRAME_SECONDS * sample_rate)
    # Ending by 90% of max_length keeps the last chunk from being very short.
    search_start = max_length * 6 // 10 // frame_size * frame_size
    search_end = max_length * 9 // 10
    buffer = np.zeros(0, np.float32)
    for block in blocks:
        buffer = np.concatenate([buffer, block]) if len(buffer) else block
        while len(buffer) > max_length:
            energies = compute_frame_energies(buffer[search_start:search_end], frame_size)
            pause_frame = np.convolve(energies, np.ones(PAUSE_FRAMES), "valid").argmin()
            boundary = search_start + (pause_frame + PAUSE_FRAMES // 2) * frame_size
            yield buffer[:boundary]
            buffer = buffer[boundary:]
    if len(buffer):
        yield buffer
