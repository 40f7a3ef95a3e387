"""MultiMask, of Maiti et al., "EEND-SS", arXiv 2203.17068."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch
from espnet2.diar.layers.abs_mask import AbsMask
from torch import Tensor, nn

from sb_espnet_ext.espnet.idle_heads import install_optimizer_hooks, register_heads
from sb_espnet_ext.nnet.checks import check_features, check_positive_integers
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend

# Each takes the scores of all speakers, and may overwrite them.
NONLINEARITIES: dict[str, Callable[[list[Tensor]], list[Tensor]]] = {
    "relu": lambda scores: [score.relu_() for score in scores],
    "sigmoid": lambda scores: [score.sigmoid_() for score in scores],
    "tanh": lambda scores: [score.tanh_() for score in scores],
    "softmax": lambda scores: list(torch.stack(scores).softmax(0)),
}


class MultiMask(AbsMask):
    """One pointwise head for each number of speakers; a call runs one of them.

    It has the arguments, state-dict keys, outputs and gradients of ESPnet's ``multi_mask``. An idle
    head is never computed, and neither weight decay nor momentum changes it.

    Arguments
    ---------
    input_dim : int
        The number of the encoder's filters (N).
    bottleneck_dim : int
        The width of the separator's output (B).
    max_num_spk : int
        The largest number of speakers.
    mask_nonlinear : str
        ``relu``, ``sigmoid``, ``tanh``, or ``softmax`` over the speakers.

    Example
    -------
    >>> mask = MultiMask(input_dim=16, bottleneck_dim=8)
    >>> masked, _, masks = mask(torch.rand(1, 50, 16), torch.tensor([50]), torch.rand(1, 50, 8), 2)
    >>> len(masked), masked[0].shape, list(masks)
    (2, torch.Size([1, 50, 16]), ['mask_spk1', 'mask_spk2'])
    """

    def __init__(
        self,
        input_dim: int,
        bottleneck_dim: int = 128,
        max_num_spk: int = 3,
        mask_nonlinear: str = "relu",
    ) -> None:
        super().__init__()
        check_positive_integers(
            input_dim=input_dim, bottleneck_dim=bottleneck_dim, max_num_spk=max_num_spk
        )
        if mask_nonlinear not in NONLINEARITIES:
            raise ValueError(
                f"mask_nonlinear must be one of {list(NONLINEARITIES)}, found {mask_nonlinear!r}"
            )
        self.input_dim = input_dim
        self.bottleneck_dim = bottleneck_dim
        self.mask_nonlinear = mask_nonlinear
        self.mask_conv1x1 = nn.ModuleList(
            nn.Conv1d(bottleneck_dim, speakers * input_dim, 1, bias=False)
            for speakers in range(1, max_num_spk + 1)
        )
        register_heads(self.mask_conv1x1)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        register_heads(self.mask_conv1x1)  # a copied or unpickled module skips __init__

    @property
    def max_num_spk(self) -> int:
        """The largest number of speakers."""
        return len(self.mask_conv1x1)

    def forward(
        self, input: Any, ilens: Tensor, bottleneck_feat: Tensor, num_spk: int
    ) -> tuple[list[Any], Tensor, OrderedDict[str, Tensor]]:
        """Mask ``input`` for each speaker.

        Arguments
        ---------
        input : torch.Tensor or ComplexTensor
            The encoded mixture, real or complex, ``[batch, time, input_dim]``.
        ilens : torch.Tensor
            The lengths, which are returned as they are.
        bottleneck_feat : torch.Tensor
            The separator's output, ``[batch, time, bottleneck_dim]``.
        num_spk : int
            From 1 to ``max_num_spk``.

        Returns
        -------
        tuple
            The masked inputs, ``ilens``, and the masks as ``mask_spk1``, ``mask_spk2``, ...
        """
        if num_spk not in range(1, self.max_num_spk + 1):
            raise ValueError(
                f"num_spk must be from 1 to max_num_spk={self.max_num_spk}, found {num_spk!r}; "
                "diar_attractor: ext_rnn keeps ESPnet's estimate in that range"
            )
        check_features(bottleneck_feat, self.bottleneck_dim)
        expected = [*bottleneck_feat.shape[:2], self.input_dim]
        if list(input.shape) != expected:
            raise ValueError(f"expected an input of shape {expected}, found {list(input.shape)}")

        weights = self._select_head_weight(num_spk).squeeze(2).split(self.input_dim)
        # The masks take the input's layout; a product of mixed layouts is several times slower.
        is_time_last = input.real.stride(1) == 1
        if is_time_last:
            features = bottleneck_feat.transpose(1, 2)
            scores = [
                torch.bmm(weight.expand(len(features), -1, -1), features) for weight in weights
            ]
        else:
            features = bottleneck_feat.contiguous()
            scores = [features @ weight.T for weight in weights]
        masks, masked = self._apply_masks(input, scores, is_time_last)
        masks_by_name = OrderedDict(
            (f"mask_spk{index}", mask) for index, mask in enumerate(masks, 1)
        )
        return masked, ilens, masks_by_name

    def _apply_masks(
        self, input: Any, scores: list[Tensor], is_time_last: bool
    ) -> tuple[list[Tensor], list[Any]]:
        def transpose_if_time_last(x: Tensor) -> Tensor:
            return x.transpose(1, 2) if is_time_last else x

        is_fusable = self.mask_nonlinear == "relu" and isinstance(input, Tensor)
        if (
            is_fusable
            and input.dtype == scores[0].dtype
            and can_use_backend(_create_relu_mask_probe, input)
        ):
            from sb_espnet_ext.nnet.kernels.triton_relu_mask import TritonReluMask

            x = transpose_if_time_last(input).contiguous()
            outputs = TritonReluMask.apply(x, self.input_dim, *scores)
            outputs = [transpose_if_time_last(output) for output in outputs]
            return outputs[: len(scores)], outputs[len(scores) :]
        masks = [
            transpose_if_time_last(mask) for mask in NONLINEARITIES[self.mask_nonlinear](scores)
        ]
        return masks, [input * mask for mask in masks]

    def _select_head_weight(self, num_spk: int) -> Tensor:
        # A DataParallel replica has its weights as attributes, and no parameters().
        weights: list[Any] = [head.weight for head in self.mask_conv1x1]
        selected = weights.pop(num_spk - 1)
        if not torch.is_grad_enabled():
            return selected
        if not torch.compiler.is_compiling():
            install_optimizer_hooks()
        # DDP requires a gradient for every parameter. An empty slice of an idle head gives it a
        # zero gradient, even if the head holds infinities.
        return torch.cat([selected, *(weight[:0] for weight in weights)])


def _create_relu_mask_probe() -> ProbeCase:
    mask = MultiMask(input_dim=16)

    # Without the heads, whose TF32 rounding could change the sign of a score.
    def call(_: nn.Module, x: Tensor) -> Tensor:
        masks, masked = mask._apply_masks(x, [x + 0.5, 0.3 - x], is_time_last=False)
        return torch.stack([*masks, *masked])

    return nn.Identity(), call, (2, 37, 16)
