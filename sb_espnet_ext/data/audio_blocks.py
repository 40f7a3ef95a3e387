"""Operations on decoded audio: mixing, resampling, and dividing a stream into blocks."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from sb_espnet_ext.errors import InputError

Samples = NDArray[np.float32]

SAMPLE_RATES = range(1000, 768_001)
# Channels with a lower correlation are one signal in opposite polarity, and would cancel.
MIN_CHANNEL_CORRELATION = -0.8
MIN_REFERENCE_ENERGY = 0.01  # relative to the loudest channel
POLARITY_STRIDE = (
    31  # between the frames that estimate the correlation; a prime is no tone's period
)
MIN_STRIDED_FRAMES = 2**13
INT16_SCALE = np.float32(2**15)


class Header(NamedTuple):
    sample_rate: int
    channel_count: int
    frame_count: int


class Block(NamedTuple):
    samples: Samples  # [frames, channels]
    sample_rate: int


def format_rate_error(rate: object) -> str:
    return f"expected a sample rate from {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz, found {rate!r}"


def mix_to_mono(samples: Samples) -> Samples:
    """Average the columns, after inverting those whose polarity is opposite to the first one's."""
    if samples.ndim == 1 or samples.shape[1] == 1:
        return samples.reshape(-1)
    rows = samples[::POLARITY_STRIDE].copy() if len(samples) > MIN_STRIDED_FRAMES else samples
    products = rows.T @ rows
    energies = products.diagonal()
    reference = np.argmax(energies >= MIN_REFERENCE_ENERGY * energies.max())
    min_products = MIN_CHANNEL_CORRELATION * np.sqrt(energies * energies[reference])
    signs = np.where(products[reference] < min_products, -1, 1)
    return samples @ (signs / len(signs)).astype(np.float32)  # numpy.mean takes ten times as long


class Resampler:
    """Resamples a stream, chunk by chunk."""

    def __init__(self, source_rate: int, target_rate: int) -> None:
        if source_rate not in SAMPLE_RATES:
            raise InputError(format_rate_error(source_rate))
        self._stream = None
        if source_rate != target_rate:
            self._stream = soxr.ResampleStream(source_rate, target_rate, 1)

    def __call__(self, chunk: Samples, is_last: bool = False) -> Samples:
        if self._stream is None:
            return chunk
        return np.asarray(self._stream.resample_chunk(np.ascontiguousarray(chunk), is_last))


def resample_blocks(
    blocks: Iterable[Samples], source_rate: int, target_rate: int
) -> Iterator[Samples]:
    """Yield mono ``blocks`` at ``target_rate``, each without waiting for the next."""
    resample = Resampler(source_rate, target_rate)
    yield from filter(len, map(resample, blocks))
    if len(remainder := resample(np.zeros(0, np.float32), is_last=True)):
        yield remainder


def conform_blocks(
    blocks: Iterable[Block], sample_rate: int, channel_count: int
) -> Iterator[Samples]:
    """Yield ``[frames, channel_count]`` at ``sample_rate``. Concatenated files can differ."""
    runs = groupby(blocks, lambda block: (block.sample_rate, block.samples.shape[1]))
    for (run_rate, run_channel_count), run in runs:
        if (run_rate, run_channel_count) == (sample_rate, channel_count):
            yield from (block.samples for block in run)
        else:
            mono_blocks = (mix_to_mono(block.samples) for block in run)
            for samples in resample_blocks(mono_blocks, run_rate, sample_rate):
                yield samples[:, None].repeat(channel_count, 1)


def concatenate_blocks(blocks: list[Samples]) -> Samples:
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)


def regroup_blocks(
    blocks: Iterable[Samples], size: int, start: int, frame_count: float
) -> Iterator[Samples]:
    """Yield ``frame_count`` frames from frame ``start``, in blocks of ``size`` and a last one."""
    pending: list[Samples] = []
    pending_count = 0
    for block in blocks:
        position, start = min(start, len(block)), max(0, start - len(block))
        while position < len(block) and frame_count > 0:
            count = int(min(len(block) - position, size - pending_count, frame_count))
            pending.append(block[position : position + count])
            position += count
            pending_count += count
            frame_count -= count
            if pending_count == size:
                yield concatenate_blocks(pending)
                pending, pending_count = [], 0
        if frame_count <= 0:
            break
    if pending:
        yield concatenate_blocks(pending)
