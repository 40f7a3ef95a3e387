"""Convert SpeechBrain's ``Fbank`` and ``MFCC`` to a ``StockFrontEnd``."""

import copy
import math
from typing import Any

import torch

from sb_espnet_ext.lobes.stock_features import StockFrontEnd, compress_filters


def convert_front_end(stock: Any, sample_rate: int) -> StockFrontEnd:
    stft, bank = stock.compute_STFT, copy.copy(stock.compute_fbanks.eval())
    bank.log_mel = False  # it is then linear, so the identity gives its filters, learned ones too
    context = stock.context_window
    return StockFrontEnd(
        sample_rate,
        compress_filters(bank(torch.eye(bank.n_stft)[None])[0]),
        n_fft=stft.n_fft,
        win_length=stft.win_length,
        hop_length=stft.hop_length,
        window="hamming",
        log_scale=bank.multiplier / math.log(10),
        log_floor=bank.amin,
        top_db=bank.top_db,
        n_mfcc=stock.compute_dct.dct_mat.shape[1] if hasattr(stock, "compute_dct") else None,
        deltas=stock.deltas,
        context=(context.left_frames, context.right_frames) if stock.context else (0, 0),
    )
