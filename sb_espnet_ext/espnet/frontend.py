"""The package's front end in ESPnet's ``frontend`` slot."""

from typing import Any, ClassVar

import humanfriendly
from espnet2.asr.frontend.abs_frontend import AbsFrontend
from torch import Tensor

from sb_espnet_ext.lobes import MFCC, LogMel
from sb_espnet_ext.lobes.stock_features import StockFrontEnd


class LogMelFrontend(AbsFrontend):
    """``frontend: ext_log_mel``.

    Arguments
    ---------
    fs : int or str
        The sample rate, under ESPnet's name for it. egs2 scripts pass it as ``16k``.
    **options
        The other arguments of :class:`sb_espnet_ext.lobes.LogMel`, which checks them.
    """

    LOBE: ClassVar[type[Any]] = LogMel

    def __init__(self, fs: int | str = 16000, **options: Any) -> None:
        super().__init__()
        self.features = self.LOBE(humanfriendly.parse_size(str(fs)), **options)

    def output_size(self) -> int:
        return self.features.output_size

    def forward(self, input: Tensor, input_lengths: Tensor) -> tuple[Tensor, Tensor]:
        if input.dim() == 3:  # ESPnet's reverberation and noise add a channel axis
            input = input.squeeze(2)
        features = self.features(input, input_lengths / input.shape[1])
        return features, self.features.frame_counts(input_lengths)


class MFCCFrontend(LogMelFrontend):
    """``frontend: ext_mfcc``, with the arguments of :class:`sb_espnet_ext.lobes.MFCC`."""

    LOBE = MFCC


class StockMelFrontend(LogMelFrontend):
    """``frontend: ext_stock_mel``, which ``--init_from`` takes from a stock model."""

    LOBE = StockFrontEnd
