"""Convert ESPnet's front ends and normalizers to modules that export and ignore padding."""

from typing import Any

import torch
from espnet2.asr.frontend.default import DefaultFrontend
from espnet2.asr.frontend.melspec_torch import MelSpectrogramTorch
from espnet2.layers.global_mvn import GlobalMVN
from espnet2.layers.utterance_mvn import UtteranceMVN
from torch import nn

from sb_espnet_ext.espnet.frontend import LogMelFrontend
from sb_espnet_ext.lobes.feature_norm import FeatureNorm
from sb_espnet_ext.lobes.stock_features import WINDOWS, StockFrontEnd, compress_filters


def convert_front_end(frontend: Any, sample_rate: int) -> nn.Module | None:
    """Return the equivalent of a ``frontend``, or ``None`` if there is none."""
    if isinstance(frontend, LogMelFrontend):
        return frontend.features
    if type(frontend) is DefaultFrontend:
        return _convert_default(frontend, sample_rate)
    if type(frontend) is MelSpectrogramTorch:
        return _convert_melspec(frontend, sample_rate)
    return None


def _convert_default(frontend: Any, sample_rate: int) -> StockFrontEnd | None:
    stft = frontend.stft
    if stft is None or not (stft.center and stft.onesided and stft.window in WINDOWS):
        return None
    return StockFrontEnd(
        sample_rate,
        compress_filters(frontend.logmel.melmat / (stft.n_fft if stft.normalized else 1)),
        n_fft=stft.n_fft,
        win_length=stft.win_length,
        hop_length=stft.hop_length,
        window=stft.window,
        reflect=True,
        log_floor=1e-10,
    )


def _convert_melspec(frontend: Any, sample_rate: int) -> StockFrontEnd | None:
    if not frontend.log or frontend.normalize not in (None, "mn"):
        return None
    transform = frontend.transform
    return StockFrontEnd(
        sample_rate,
        compress_filters(transform.mel_scale.fb),
        n_fft=transform.n_fft,
        win_length=transform.win_length,
        hop_length=transform.hop_length,
        window=frontend.window_fn.__name__.removesuffix("_window"),
        reflect=True,
        preemphasis=-float(frontend.flipped_filter.flatten()[0]) if frontend.preemp else 0.0,
        log_offset=1e-6,
        subtract_mean=frontend.normalize == "mn",
    )


def convert_normalizer(normalize: Any) -> FeatureNorm | None:
    """Return the equivalent of a ``normalize``, or ``None`` if there is none."""
    if type(normalize) is GlobalMVN:
        mean = normalize.mean if normalize.norm_means else torch.zeros(())
        return FeatureNorm(mean, normalize.std if normalize.norm_vars else None)
    if type(normalize) is UtteranceMVN and normalize.norm_means:
        return FeatureNorm(min_std=normalize.eps if normalize.norm_vars else None)
    return None
