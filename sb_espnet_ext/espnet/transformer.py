"""ESPnet's transformer encoder with a faster ``conv2d8``, which is most of EEND-SS's arithmetic."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
from torch import Tensor, nn

from sb_espnet_ext.espnet.adapter import create_autocast_context
from sb_espnet_ext.nnet.kernels.cpu_subsampling import CpuStridedConv2d

STRIDE = 8
CONTEXT = 15  # the receptive field of an output frame, in input frames
# On a CPU, time is split into chunks whose largest tensor has about this size.
VALUES_PER_CHUNK = 2**21


class _Subsampling(nn.Sequential):
    """``conv2d8``'s three convolutions, channels last, so that no tensor is ever reordered."""

    def forward(self, input: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        first, *convolutions = layers[::2]  # a ReLU follows each
        weights = [layer.weight.to(memory_format=torch.channels_last) for layer in convolutions]
        is_plain_cpu = input.device.type == "cpu" and not torch.is_autocast_enabled("cpu")
        convolve = CpuStridedConv2d.apply if is_plain_cpu else partial(F.conv2d, stride=2)
        ones = 1 if input.is_cpu else 7

        def subsample_chunk(x: Tensor) -> Tensor:
            # With one input channel, the first layer is a matrix product with 3 x 3 patches.
            # Columns of ones carry the bias and give CUDA's tensor cores aligned rows.
            patches = F.pad(x[:, 0].unfold(1, 3, 2).unfold(2, 3, 2).flatten(3), (0, ones), value=1)
            kernels = torch.cat([first.weight.flatten(1), first.bias[:, None]], dim=1)
            kernels = F.pad(kernels, (0, ones - 1))
            x = (patches @ kernels.T).relu_().permute(0, 3, 1, 2)
            for layer, weight in zip(convolutions, weights, strict=True):
                x = convolve(x, weight, layer.bias).relu_()
            return x

        if input.device.type != "cpu":
            return subsample_chunk(input)
        batch, _, time, bins = input.shape
        step = STRIDE * max(16, VALUES_PER_CHUNK // (2 * batch * bins * first.out_channels))
        starts = range(0, time - CONTEXT + 1, step)
        chunks = (input[:, :, start : start + step + CONTEXT - STRIDE] for start in starts)
        return torch.cat([subsample_chunk(chunk) for chunk in chunks], dim=2)


class FastTransformerEncoder(TransformerEncoder):
    """``diar_encoder: ext_transformer``, with the keys and the output of ``transformer``.

    Arguments
    ---------
    input_size : int
        The width of a frame.
    input_layer : str
        As in ESPnet. Only ``conv2d8`` is computed differently.
    bf16 : bool
        Whether it trains in bfloat16. ESPnet disables autocast around a diarizer's encoder, so
        ``use_amp`` does not apply to it.
    **options
        The other arguments of ESPnet's ``TransformerEncoder``, which checks them.
    """

    def __init__(
        self, input_size: int, input_layer: str = "conv2d", bf16: bool = False, **options: Any
    ) -> None:
        super().__init__(input_size, input_layer=input_layer, **options)
        self.bf16 = bf16
        if input_layer == "conv2d8":
            self.embed.conv = _Subsampling(*self.embed.conv)

    def forward(
        self,
        xs_pad: Tensor,
        ilens: Tensor,
        prev_states: Tensor | None = None,
        masks: Tensor | None = None,
        ctc: Any = None,
        return_all_hs: bool = False,
    ) -> tuple[Any, Tensor, None]:
        """Encode a padded batch.

        Arguments
        ---------
        xs_pad : torch.Tensor
            ``[batch, time, input_size]``.
        ilens : torch.Tensor
            The frame count of each item.
        prev_states, masks, ctc, return_all_hs
            As in ESPnet's ``TransformerEncoder``.

        Returns
        -------
        tuple
            The encoded frames, their counts, and ``None``.
        """
        device = xs_pad.device
        if getattr(self, "_is_replica", False):
            # ESPnet's diarizer takes its device from next(self.parameters()), and a DataParallel
            # replica has none. The replica is discarded after this step.
            self.device_marker = nn.Parameter(xs_pad.new_empty(0), requires_grad=False)
        if masks is None:  # ESPnet's make_pad_mask would read ilens on the host
            counts = ilens.to(device, non_blocking=ilens.is_cpu)
            masks = torch.arange(xs_pad.shape[1], device=device) >= counts[:, None]
        with create_autocast_context(self, xs_pad):
            y, olens, _ = super().forward(xs_pad, ilens, prev_states, masks, ctc, return_all_hs)
        return y.to(xs_pad.dtype) if self.bf16 and isinstance(y, Tensor) else y, olens, None
