"""CPU inference with packed weights, in the number formats that the CPU supports natively."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from sb_espnet_ext.lobes.resnet import SEResNet
from sb_espnet_ext.nnet.channels_last import Convolution
from sb_espnet_ext.nnet.checks import check_features
from sb_espnet_ext.nnet.kernels.cpu_packed_conv import PackedConv
from sb_espnet_ext.nnet.padding import find_padding, repeat_edges
from sb_espnet_ext.nnet.precision import cpu_precisions
from sb_espnet_ext.nnet.residual import ImageConv
from sb_espnet_ext.nnet.winograd_block import replace_wide_blocks

BUCKETS_PER_OCTAVE = 8
MIN_BUCKET_FRAMES = 32  # frames


class Accelerated(nn.Module):
    """A frozen copy of a lobe for inference on a CPU. It takes the lobe's own arguments.

    Each item of a batch runs alone, so that neither padding nor another item's range affects it.

    Arguments
    ---------
    lobe : torch.nn.Module
        A network of ``(features, lengths)`` with a ``fused()`` method. It is not modified. This
        package's convolutions in it are packed, and its other layers run under autocast.
    precision : str
        ``fp32``, ``bf16``, ``int8``, or ``auto`` for the fastest that the processor has. ``auto``
        selects int8 only if ``lobe.tolerates_int8``: it can move a WER by tenths of a point.

    Example
    -------
    >>> from sb_espnet_ext.lobes import SEResNet
    >>> model = Accelerated(SEResNet(40, channels=(8, 8, 16, 16), lin_neurons=32))
    >>> model(torch.rand(2, 100, 40), torch.tensor([1.0, 0.5])).shape
    torch.Size([2, 32])
    """

    ignores_padding = True

    def __init__(self, lobe: nn.Module, precision: str = "auto") -> None:
        super().__init__()
        create_fused: Any = getattr(lobe, "fused", None)
        if not callable(create_fused):
            raise TypeError(f"expected a module with a fused() method, found {type(lobe)}")
        native = cpu_precisions()
        if precision == "auto":
            tolerates_int8 = getattr(lobe, "tolerates_int8", False)
            precision = [name for name in native if name != "int8" or tolerates_int8][-1]
        if precision not in native:
            raise ValueError(
                f"precision must be auto or, on this processor, in {native}, found {precision!r}"
            )
        self.precision = precision
        # Between int8 layers too, bfloat16 halves the memory that is moved.
        self.dtype = torch.bfloat16 if precision != "fp32" and "bf16" in native else torch.float32
        self.lobe = create_fused().to("cpu", torch.float32).requires_grad_(False)
        # A user's subclass could keep a block's input, which the faster blocks overwrite.
        if precision == "fp32" and type(self.lobe).__module__ == SEResNet.__module__:
            replace_wide_blocks(self.lobe)
        if torch.backends.mkldnn.is_available():
            convs = [module for module in self.lobe.modules() if isinstance(module, Convolution)]
            for conv in convs:
                if precision == "fp32" and isinstance(conv, ImageConv):
                    continue  # on a small image oneDNN would slowly reorder packed weights
                # Raw features span too wide a range for few bits.
                conv_precision = "fp32" if conv is convs[0] else precision
                conv.packed = PackedConv(
                    conv.get_kernel(), conv.bias, conv.geometry, conv_precision, self.dtype
                )
        self.eval()

    def train(self, mode: bool = True) -> "Accelerated":
        return super().train(False)

    @torch.no_grad()
    def forward(
        self, x: Tensor, lengths: Tensor | None = None, ivectors: Tensor | None = None
    ) -> Tensor:
        """Return the lobe's fp32 output for its own arguments, zero past an item's end."""
        check_features(x, getattr(self.lobe, "input_size", x.shape[-1]))
        padding = find_padding(x, lengths)
        counts = [x.shape[1]] * len(x) if padding is None else padding.counts.tolist()
        extras = [{}] * len(x) if ivectors is None else [{"ivectors": v[None]} for v in ivectors]
        with torch.autocast("cpu", torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            outputs = [
                self._run_item(item[None, :count].float(), extra).float()
                for item, count, extra in zip(x, counts, extras, strict=True)
            ]
        return outputs[0] if len(x) == 1 else pad_sequence([y[0] for y in outputs], True)

    def _run_item(self, x: Tensor, extra: dict[str, Tensor]) -> Tensor:
        if not getattr(self.lobe, "repeats_last_frame", False):
            return self.lobe(x, None, **extra)
        # oneDNN builds kernels for each new length, which takes as long as running them. This
        # network repeats the last frame anyway, so padding to a bucket with copies is exact.
        frames = x.shape[1]
        step = max(MIN_BUCKET_FRAMES, 2 ** frames.bit_length() // (2 * BUCKETS_PER_OCTAVE))
        y = self.lobe(repeat_edges(x, None, 0, -frames % step)[0], None, **extra)
        return y[:, : (frames - 1) // self.lobe.subsampling + 1]
