"""The front ends in ONNX.

ONNX Runtime's own STFT is slow, and one dense product for a frame of 480 samples takes a megabyte.
One step of Cooley and Tukey's factorisation needs a seventh of its arithmetic. Time is the last
axis throughout, so that no step transposes.
"""

import math

import numpy as np
from torch import Tensor

from sb_espnet_ext.export.builder import END, GraphBuilder
from sb_espnet_ext.lobes import MFCC, LogMel
from sb_espnet_ext.lobes.features import ENERGY_FLOOR, MIN_LEVEL, REFERENCE_LEVEL, SILENCE_ENERGY
from sb_espnet_ext.lobes.stock_features import StockFrontEnd
from sb_espnet_ext.runtime.modules import FrontEnd

FRONT_END_SCOPE = "front_end/"  # the prefix of the node names


def add_front_end(add: GraphBuilder, wav: str, front_end: LogMel, pad_short_input: bool) -> str:
    """``[batch, samples]`` to ``[batch, output_size, frames]``."""
    outer_scope, add.scope = add.scope, FRONT_END_SCOPE
    if pad_short_input:
        wav = _add_extension(add, wav, front_end.min_samples)
    frames = _add_framing(add, wav, front_end)
    x = _add_band_energies(add, frames, front_end.window_samples, front_end.filters[::2])
    if front_end.normalize_level:
        totals = add("ReduceSum", x, [1])
        level = add("Add", _add_weighted_average(add, totals, totals), MIN_LEVEL)
        gain = add("Div", REFERENCE_LEVEL, level)
        x, totals = add("Mul", x, gain), add("Mul", totals, gain)
    x = add("Log", add("Add", x, ENERGY_FLOOR))
    if isinstance(front_end, MFCC):
        x = add("MatMul", front_end.cosines.T, x)
    if front_end.subtract_mean and front_end.normalize_level:
        weights = add("Div", totals, add("Add", totals, SILENCE_ENERGY))
        x = add("Sub", x, _add_weighted_average(add, x, weights))
    elif front_end.subtract_mean:
        x = add("Sub", x, add("ReduceMean", x, [2]))
    add.scope = outer_scope
    return x


def add_stock_energies(add: GraphBuilder, wav: str, front_end: StockFrontEnd) -> str:
    """``[batch, samples]`` to the ``[batch, bands, frames]`` that ``transform_energies`` takes."""
    outer_scope, add.scope = add.scope, FRONT_END_SCOPE
    wav, margin = _add_extension(add, wav, front_end.min_samples), front_end.window_samples // 2
    if front_end.preemphasis:
        previous = add("Slice", add("Pad", wav, [0, 1, 0, 0], mode="reflect"), [0], [-1], [1])
        wav = add("Sub", wav, add("Mul", previous, front_end.preemphasis))
    mode = "reflect" if front_end.reflect else "constant"
    frames = _add_framing(add, add("Pad", wav, [0, margin, 0, margin], mode=mode), front_end)
    x = _add_band_energies(add, frames, front_end.window_samples, front_end.filters)
    add.scope = outer_scope
    return x


def _add_extension(add: GraphBuilder, wav: str, min_samples: int) -> str:
    missing_count = add("Max", add("Sub", [min_samples], add("Shape", wav, start=1)), [0])
    return add("Pad", wav, add("Concat", [0, 0, 0], missing_count, axis=0))


def _add_weighted_average(add: GraphBuilder, x: str, weights: str) -> str:
    weight_sum = add("Add", add("ReduceSum", weights, [2]), MIN_LEVEL)
    return add("Div", add("ReduceSum", add("Mul", x, weights), [2]), weight_sum)


def _add_framing(add: GraphBuilder, wav: str, front_end: FrontEnd) -> str:
    """``[batch, window_samples, frames]``, from shifted copies of the audio in columns of a hop."""
    size, hop = front_end.window_samples, front_end.hop_samples
    hops = math.ceil(size / hop)
    excess = hops * hop - size
    if excess:
        wav = add("Pad", wav, [0, 0, 0, excess])
    length = add("Shape", wav, start=1)
    wav = add("Slice", wav, [0], add("Sub", length, add("Mod", length, [hop])), [1])
    columns = add("Transpose", add("Reshape", wav, [0, -1, hop]), perm=[0, 2, 1])
    slices = [
        add("Slice", columns, [0, first], [size - first * hop, first + 1 - hops or END], [1, 2])
        for first in range(hops)
    ]
    return add("Mul", add("Concat", *slices, axis=1), front_end.window.unsqueeze(1))


def _add_band_energies(add: GraphBuilder, frames: str, size: int, mel_filters: Tensor) -> str:
    rows = min(
        (rows for rows in range(1, size + 1) if size % rows == 0),
        key=lambda rows: (rows // 2 + 1) * (2 * size + (2 * size // rows) ** 2),
    )
    columns = size // rows
    # Sample n is at (n // columns, n % columns). For real input, half the residues suffice.
    residues = np.arange(rows // 2 + 1)[:, None]
    bins = residues + rows * np.arange(columns)  # [residues, columns]
    coarse = np.exp(-2j * np.pi * residues * np.arange(rows) / rows)
    fine = np.exp(-2j * np.pi * bins[..., None] * np.arange(columns) / size)
    first = np.stack([coarse.real, coarse.imag], 1).reshape(-1, rows)
    second = np.block([[fine.real, -fine.imag], [fine.imag, fine.real]])
    bins = np.minimum(bins, size - bins).flatten()  # some now occur twice
    filters = mel_filters.cpu().numpy() / np.bincount(bins)[:, None]

    x = add("MatMul", first, add("Reshape", frames, [0, rows, -1]))
    x = add("MatMul", second, add("Reshape", x, [0, len(residues), 2 * columns, -1]))
    squares = add("Reshape", add("Mul", x, x), [0, 0, 2, -1])
    power = add("Reshape", add("ReduceSum", squares, [2]), [0, len(bins), -1])
    return add("MatMul", filters[bins].T, power)
