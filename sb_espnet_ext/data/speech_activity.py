"""Find the silence around a recording, and measure how much of it could be speech.

Every threshold is relative to the recording itself, so gain changes no result. The test for speech
excludes silence, steady noise, hum and most impacts. It accepts other voices, such as an animal's.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.data.turns import FRAME_SECONDS, compute_frame_energies

SILENT_SAMPLE_RATIO = 3e-3  # to the largest sample; 1e-2 raised the EER on isolated words
BACKGROUND_QUANTILE = 0.2  # over time
BACKGROUND_FACTOR = 2  # an amplitude must exceed the background's by this factor to be active
MARGIN_SECONDS = 0.25  # of background beside the sound, which can hide a weak consonant
# Relative to the loudest frame. A frame above the range is active, and one below it is not.
SOUND_RANGE_DB = (-math.inf, -25)
SPEECH_RANGE_DB = (-35, -14)

# A tightly cropped word has no background to estimate, so its range of energies identifies it.
MAX_WORD_SECONDS, WORD_RANGE = 0.5, 30

BLOCK_SECONDS = 2  # each block has its own estimate of the background spectrum
ANALYSIS_RATE = 4000  # Hz, approximately; the sizes below are at this rate
WINDOW = np.hanning(160).astype(np.float32)
HOP_SIZE, FFT_SIZE = 80, 256
RUMBLE_BINS = slice(5)  # below 80 Hz
PITCH_LAGS = slice(8, 67)  # from 500 to 60 Hz
# Noise reaches a higher maximum in more frames, so the threshold rises with the duration,
# which is the geometric mean of the total and the active time.
VOICING_SECONDS, MIN_VOICING = (1, 5), (0.13, 0.25)


def _select_background(values: Samples) -> Samples:
    """Select along the first axis. ``numpy.quantile`` takes ten times as long."""
    index = int(BACKGROUND_QUANTILE * len(values))
    return np.asarray(np.partition(values, index, axis=0)[index])


def _find_true_range(is_true: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the range from the first to the last true value, or all indices if none is true."""
    return int(is_true.argmax()), len(is_true) - int(is_true[::-1].argmax())


def _compute_energies(samples: Samples, sample_rate: int) -> Samples:
    return compute_frame_energies(samples, min(round(FRAME_SECONDS * sample_rate), len(samples)))


def _find_active_frames(energies: Samples, range_db: tuple[float, float]) -> NDArray[np.bool_]:
    low, high = (float(energies.max()) * 10 ** (level / 10) for level in range_db)
    return energies > min(
        max(BACKGROUND_FACTOR**2 * float(_select_background(energies)), low), high
    )


def find_sound(
    samples: Samples,
    sample_rate: int,
    margin_seconds: float = MARGIN_SECONDS,
    silent_ratio: float = SILENT_SAMPLE_RATIO,
) -> slice:
    """Return the range without leading and trailing silence. Added zeros select the same audio."""
    magnitudes = np.abs(samples)
    start, end = _find_true_range(magnitudes > magnitudes.max() * silent_ratio)
    frame_size, margin = round(FRAME_SECONDS * sample_rate), round(margin_seconds * sample_rate)
    is_active = _find_active_frames(
        _compute_energies(samples[start:end], sample_rate), SOUND_RANGE_DB
    )
    first, last = (start + index * frame_size for index in _find_true_range(is_active))
    return slice(max(start, first - margin), min(end, last + margin))


def strip_zeros(blocks: Iterable[Samples]) -> Iterator[Samples]:
    """Yield a stream without its leading and trailing zeros, and at least one of its samples."""
    has_started, zero_count = False, 0
    for block in blocks:
        if not block.any():
            zero_count += len(block)
            continue
        start, end = _find_true_range(block != 0)
        if has_started:
            for offset in range(0, zero_count, len(block)):
                yield np.zeros(min(len(block), zero_count - offset), np.float32)
        yield block[0 if has_started else start : end]
        has_started, zero_count = True, len(block) - end
    if zero_count and not has_started:
        yield np.zeros(1, np.float32)


def _iter_voicing(sound: Samples, sample_rate: int) -> Iterator[Samples]:
    """Yield for each block the periodicity, over 80 ms, of what exceeds the steady background."""
    factor = max(1, round(sample_rate / ANALYSIS_RATE))
    for block in np.array_split(sound, max(1, len(sound) // (BLOCK_SECONDS * sample_rate))):
        # Aliasing preserves periodicity, so a sum of adjacent samples is filter enough.
        signal = block[: len(block) // factor * factor].reshape(-1, factor) @ np.ones(factor, "f")
        if len(signal) < len(WINDOW) + 2 * HOP_SIZE:
            return
        frames = sliding_window_view(signal, len(WINDOW))[::HOP_SIZE]
        spectra = np.abs(np.fft.rfft(frames * WINDOW, FFT_SIZE))
        spectra[:, RUMBLE_BINS] = 0
        excess = np.maximum(spectra - BACKGROUND_FACTOR * _select_background(spectra), 0)
        peaks = np.fft.irfft(excess)[:, PITCH_LAGS].max(1) / (spectra.mean(1) + 1e-30)
        yield (peaks[:-2] + peaks[1:-1] + peaks[2:]) / 3


def measure_voiced_seconds(sound: Samples, sample_rate: int) -> float:
    """Return the duration of the clearly periodic frames."""
    blocks = _iter_voicing(sound, sample_rate)
    return sum(int((block >= MIN_VOICING[1]).sum()) for block in blocks) * HOP_SIZE / ANALYSIS_RATE


def measure_speech_seconds(sound: Samples, sample_rate: int) -> float:
    """Return the active duration of what ``find_sound`` selected, or 0 if none of it is voiced."""
    energies = _compute_energies(sound, sample_rate)
    seconds = int(_find_active_frames(energies, SPEECH_RANGE_DB).sum()) * FRAME_SECONDS
    if len(sound) < MAX_WORD_SECONDS * sample_rate and energies.max() > WORD_RANGE * energies.min():
        return seconds
    duration = math.sqrt(seconds * len(sound) / sample_rate)
    threshold = np.interp(duration, VOICING_SECONDS, MIN_VOICING)
    is_voiced = any(block.max() >= threshold for block in _iter_voicing(sound, sample_rate))
    return seconds if is_voiced else 0
