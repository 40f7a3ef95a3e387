"""Speaker turns, and energy-based detection of speech in a clean signal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sb_espnet_ext.data.audio import Samples

FRAME_SECONDS = 0.01
SPEECH_RANGE_DB = 35  # below a clean source's loudest frame
MAX_PAUSE_SECONDS = 0.25  # inside a turn


class Turn(NamedTuple):
    speaker: int  # the index of the source
    start: float  # seconds
    end: float


def find_active_segments(
    is_active: NDArray[np.bool_], frame_seconds: float
) -> list[tuple[float, float]]:
    """Return the start and end in seconds of each run of active frames, merging short pauses."""
    edges = np.flatnonzero(np.diff(is_active, prepend=False, append=False)) * frame_seconds
    segments: list[tuple[float, float]] = []
    for start, end in edges.reshape(-1, 2).tolist():
        if segments and start - segments[-1][1] < MAX_PAUSE_SECONDS:
            start = segments.pop()[0]
        segments.append((start, end))
    return segments


def compute_frame_energies(samples: Samples, frame_size: int) -> Samples:
    """Return the mean square of each complete frame along the last axis."""
    trimmed = samples[..., : samples.shape[-1] // frame_size * frame_size]
    return np.asarray(np.square(trimmed).reshape(*samples.shape[:-1], -1, frame_size).mean(axis=-1))


def find_speech(source: Samples, sample_rate: int) -> list[tuple[float, float]]:
    """Return the segments of one speaker's clean signal that contain speech."""
    frame_size = round(FRAME_SECONDS * sample_rate)
    energies = compute_frame_energies(source, frame_size)
    is_active = energies > energies.max(initial=0) * 10 ** (-SPEECH_RANGE_DB / 10)
    return find_active_segments(is_active, frame_size / sample_rate)
