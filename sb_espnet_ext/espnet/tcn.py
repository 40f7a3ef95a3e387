"""The temporal convolutional network of EEND-SS (Luo and Mesgarani's, arXiv 1809.07454)."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from espnet2.diar.layers.tcn_nomask import EPS, ChannelwiseLayerNorm, GlobalLayerNorm
from espnet2.diar.separator.tcn_separator_nomask import TCNSeparatorNomask
from espnet2.enh.layers.complex_utils import is_complex
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_features, check_positive_integers
from sb_espnet_ext.nnet.global_norm import prelu_global_norm
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend
from sb_espnet_ext.nnet.padding import Padding, is_eager_on_cpu, zero_padding

# On a CPU, a batch is split into groups whose largest tensor has about this size and fits in cache.
VALUES_PER_GROUP = 2**19


class TCNSeparator(TCNSeparatorNomask):
    """``enh_separator: ext_tcn_nomask``: ESPnet's ``tcn_nomask``, faster and padding-invariant.

    ESPnet's modules hold the weights, so its checkpoints load, and the output of an unpadded item
    is the same. The computation runs on ``[batch, time, channels]``.

    Arguments
    ---------
    input_dim : int
        The number of the encoder's filters (N).
    layer : int
        The number of blocks in a stack (X), with dilations 1, 2, 4, ...
    stack : int
        The number of stacks (R).
    bottleneck_dim : int
        The width between blocks (B).
    hidden_dim : int
        The width inside a block (H).
    kernel : int
        The width of the depthwise convolution (P); odd unless ``causal``.
    causal : bool
        Whether the convolutions are padded on the left only.
    norm_type : str
        ``gLN``, ``cLN`` or ``BN``.
    bf16 : bool
        Whether the blocks compute in bfloat16. ESPnet's ``use_amp`` applies only to CUDA.
    """

    def __init__(
        self,
        input_dim: int,
        layer: int = 8,
        stack: int = 3,
        bottleneck_dim: int = 128,
        hidden_dim: int = 512,
        kernel: int = 3,
        causal: bool = False,
        norm_type: str = "gLN",
        bf16: bool = False,
    ) -> None:
        sizes = {
            "input_dim": input_dim,
            "layer": layer,
            "stack": stack,
            "bottleneck_dim": bottleneck_dim,
            "hidden_dim": hidden_dim,
            "kernel": kernel,
        }
        check_positive_integers(**sizes)
        if norm_type not in ("gLN", "cLN", "BN"):
            raise ValueError(f"norm_type must be gLN, cLN or BN, found {norm_type!r}")
        if kernel % 2 == 0 and not causal:
            raise ValueError(f"kernel must be odd unless causal, found {kernel}")
        super().__init__(**sizes, causal=causal, norm_type=norm_type)
        self.input_dim = input_dim
        self.hidden_dim = hidden_dim
        self.max_dilation = 2 ** (layer - 1)
        self.norm_type = norm_type
        self.bf16 = bf16

    def forward(self, input: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the bottleneck features.

        Arguments
        ---------
        input : torch.Tensor or ComplexTensor
            The encoded mixture, real or complex, ``[batch, time, input_dim]``.
        ilens : torch.Tensor
            The frame count of each item, from 1 to ``time``. Validated only if it is on the CPU.

        Returns
        -------
        tuple
            ``[batch, time, bottleneck_dim]`` with zeros in the padding, and ``ilens``. The features
            have the parameters' dtype under autocast too, since ESPnet's diarizer disables it.
        """
        x = abs(input) if is_complex(input) else input
        check_features(x, self.input_dim)
        batch, time, _ = x.shape
        if ilens.shape != (batch,):
            raise ValueError(f"expected ilens of shape [{batch}], found {list(ilens.shape)}")
        if is_eager_on_cpu(ilens) and not 0 < int(ilens.min()) <= int(ilens.max()) <= time:
            raise ValueError(f"expected ilens from 1 to {time}, found {ilens.tolist()}")
        counts = ilens.to(x.device, non_blocking=ilens.is_cpu)
        if not is_eager_on_cpu(x):
            return self._run_network(x, counts, time), ilens
        group_size = max(1, VALUES_PER_GROUP // (time * self.hidden_dim))
        if self.norm_type == "BN":  # its statistics cover the whole batch
            group_size = batch
        groups = zip(x.split(group_size), counts.split(group_size), strict=True)
        outputs = [self._run_network(group, sizes, int(sizes.max())) for group, sizes in groups]
        return torch.cat(outputs), ilens

    def _run_network(self, x: Tensor, counts: Tensor, max_count: int) -> Tensor:
        input_norm, bottleneck, stacks = self.tcn.network
        input_time = x.shape[1]
        # Each dilation must divide the length.
        time = (max_count + self.max_dilation - 1) // self.max_dilation * self.max_dilation
        padding = Padding.from_counts(counts, time)
        x = zero_padding(F.pad(x, (0, 0, 0, time - input_time)).contiguous(), padding)
        x = _convolve_pointwise(bottleneck, _normalize_frames(input_norm, x))
        x = x.to(bottleneck.weight.dtype)  # the residual sum keeps full precision under autocast
        with torch.autocast(x.device.type, torch.bfloat16) if self.bf16 else nullcontext():
            for stack in stacks:
                for block in stack:
                    x = x + _compute_residual(block.net, x, padding)
        return F.pad(zero_padding(x, padding), (0, 0, 0, input_time - time))


def _compute_residual(layers: Any, x: Tensor, padding: Padding) -> Tensor:
    expansion, first_prelu, first_norm, separable = layers
    depthwise, *_, second_prelu, second_norm, projection = separable.net
    x = _apply_prelu_and_norm(first_prelu, first_norm, _convolve_pointwise(expansion, x), padding)
    x = _apply_prelu_and_norm(second_prelu, second_norm, _convolve_depthwise(depthwise, x), padding)
    return _convolve_pointwise(projection, x)


def _convolve_pointwise(layer: nn.Conv1d, x: Tensor) -> Tensor:
    return F.linear(x, layer.weight.squeeze(2))


def _convolve_depthwise(layer: nn.Conv1d, x: Tensor) -> Tensor:
    dilation, left_padding = layer.dilation[0], int(layer.padding[0])
    if can_use_backend(_create_depthwise_probe, x):
        from sb_espnet_ext.nnet.kernels.triton_tcn_depthwise import TritonDilatedDepthwise

        return TritonDilatedDepthwise.apply(x.contiguous(), layer.weight, dilation, left_padding)
    # Time is reshaped to rows of `dilation` frames: torch's dilated kernels are many times slower.
    batch, time, channels = x.shape
    image = x.view(batch, time // dilation, dilation, channels).permute(0, 3, 1, 2)
    weight = layer.weight.unsqueeze(3)
    y = F.conv2d(image, weight, padding=(left_padding // dilation, 0), groups=channels)
    y = y.permute(0, 2, 3, 1).flatten(1, 2)
    return y if y.shape[1] == time else y[:, :time]  # a causal layer drops its last frames


def _create_depthwise_probe() -> ProbeCase:
    layer = nn.Conv1d(16, 16, 3, padding=2, dilation=2, groups=16, bias=False)
    return layer, _convolve_depthwise, (2, 38, 16)


def _normalize_frames(layer: ChannelwiseLayerNorm, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], layer.gamma.view(-1), layer.beta.view(-1), EPS)


def _apply_prelu_and_norm(prelu: nn.PReLU, norm: Any, x: Tensor, padding: Padding) -> Tensor:
    if isinstance(norm, GlobalLayerNorm):
        gain, bias = norm.gamma.view(-1), norm.beta.view(-1)
        return prelu_global_norm(x, prelu.weight, gain, bias, padding, EPS)
    if isinstance(norm, ChannelwiseLayerNorm):
        return zero_padding(_normalize_frames(norm, prelu(x)), padding)
    if is_eager_on_cpu(x):
        is_valid = ~padding.is_padded[:, :, 0]
        frames = norm(prelu(x[is_valid]))
        return frames.new_zeros(x.shape).index_put_((is_valid,), frames)
    return zero_padding(_normalize_batch(norm, prelu(x), padding), padding)


def _normalize_batch(norm: Any, x: Tensor, padding: Padding) -> Tensor:
    """Apply a ``BatchNorm1d`` with the statistics of the valid frames, without a host read."""
    if not norm.training:
        return norm(x.flatten(0, 1)).view_as(x)
    values, frame_count = x.to(norm.weight.dtype), padding.counts.sum()
    mean = zero_padding(values, padding).sum((0, 1)) / frame_count
    centered = zero_padding(values - mean, padding)
    squared_error = centered.square().sum((0, 1))
    with torch.no_grad():
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(squared_error / (frame_count - 1).clamp(min=1), norm.momentum)
        norm.num_batches_tracked += 1
    scale = norm.weight * torch.rsqrt(squared_error / frame_count + norm.eps)
    return torch.addcmul(norm.bias, centered, scale).to(x.dtype)
