"""ESPnet's convolutional waveform encoder, for padded batches under ``DataParallel``."""

from espnet2.enh.encoder.conv_encoder import ConvEncoder
from torch import Tensor

NORMALIZED_PEAK = 0.3


class ReplicaConvEncoder(ConvEncoder):
    """``enh_encoder: ext_conv``, with the arguments, keys and output of ``conv``.

    A ``DataParallel`` replica receives items that are padded to the longest of the whole batch, and
    ESPnet's decoder and diarizer raise unless the longest item is unpadded. In a replica, this
    class removes the excess padding, which takes one host read.

    With ``normalize_level``, each item is first scaled to a peak of ``NORMALIZED_PEAK``.
    """

    def __init__(
        self, channel: int, kernel_size: int, stride: int, normalize_level: bool = False
    ) -> None:
        super().__init__(channel, kernel_size, stride)
        self.normalize_level = normalize_level

    def forward(self, input: Tensor, ilens: Tensor, fs: int | None = None) -> tuple[Tensor, Tensor]:
        """Encode ``[batch, samples]`` as ``[batch, time, channel]`` and the frame counts."""
        if getattr(self, "_is_replica", False):
            input = input[:, : int(ilens.max())]
        if self.normalize_level:
            input = input * (NORMALIZED_PEAK / input.abs().amax(1, keepdim=True).clamp(min=1e-9))
        return super().forward(input, ilens, fs)
