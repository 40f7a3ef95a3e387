"""The lobes in ESPnet's ``encoder`` slot."""

import logging
from typing import Any, Self

import torch
from espnet2.asr.encoder.abs_encoder import AbsEncoder
from torch import Tensor

from sb_espnet_ext import lobes
from sb_espnet_ext.espnet.adapter import LobeInitialization, create_autocast_context
from sb_espnet_ext.nnet.precision import uses_bf16

TENET_PRESETS = {name: getattr(lobes, name) for name in lobes.__all__ if "TENet" in name}


class TENetEncoder(AbsEncoder):
    """``encoder: tenet``: TENet's trunk. The ``linear`` decoder of the cls task is its head.

    Arguments
    ---------
    input_size : int
        The number of feature bins.
    preset : str
        The name of a class in :mod:`sb_espnet_ext.lobes`, such as ``TENet6``.
    bf16 : bool or str
        Whether to train in bfloat16; ``auto`` does where the processor has it. The cls task
        disables autocast around its encoder, so ``use_amp`` does not apply to it.
    **options
        That class's other arguments, which it checks.
    """

    def __init__(
        self, input_size: int, preset: str = "TENet", bf16: bool | str = False, **options: Any
    ) -> None:
        super().__init__()
        if preset not in TENET_PRESETS:
            raise ValueError(f"preset must be one of {list(TENET_PRESETS)}, found {preset!r}")
        if head_options := sorted(options.keys() & {"classes", "dropout", "window"}):
            raise ValueError(f"{head_options} belong to the head, which in ESPnet is the decoder")
        uses_bf16(bf16, torch.device("cpu"))
        self.bf16 = bf16
        self.tenet: lobes.TENet = TENET_PRESETS[preset](input_size, **options)

    def output_size(self) -> int:
        return self.tenet.embedding_size

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        with create_autocast_context(self, xs_pad):
            frames = self.tenet.frames(xs_pad, ilens / xs_pad.shape[1]).to(xs_pad.dtype)
        return frames, (ilens - 1) // self.tenet.stride + 1, None


class TDNNFEncoder(LobeInitialization, AbsEncoder):
    """``encoder: tdnnf``. It logs the error of its constraint after each epoch.

    Arguments
    ---------
    input_size : int
        The number of feature bins.
    bf16 : bool or str
        Whether to train in bfloat16; ``auto`` does where the processor has it.
    **options
        The other arguments of :class:`sb_espnet_ext.lobes.TDNNF`, which checks them.
    """

    def __init__(self, input_size: int, bf16: bool | str = False, **options: Any) -> None:
        super().__init__()
        uses_bf16(bf16, torch.device("cpu"))
        self.bf16 = bf16
        self.tdnnf = lobes.TDNNF(input_size, **options)
        self.has_trained = False

    def output_size(self) -> int:
        return self.tdnnf.output_size

    def forward(
        self, xs_pad: Tensor, ilens: Tensor, prev_states: Tensor | None = None
    ) -> tuple[Tensor, Tensor, None]:
        with create_autocast_context(self, xs_pad):
            frames = self.tdnnf(xs_pad, ilens / xs_pad.shape[1]).to(xs_pad.dtype)
        return frames, (ilens - 1) // self.tdnnf.subsampling + 1, None

    def train(self, mode: bool = True) -> Self:
        # An encoder cannot report to ESPnet's reporter, and this call marks the end of an epoch.
        if self.has_trained and not mode:
            errors = lobes.constraint_errors(self.tdnnf)
            max_name = max(errors, key=errors.__getitem__)
            logging.getLogger(__name__).info(
                "constraint error: %.2e (%s)", errors[max_name], max_name
            )
        self.has_trained = mode
        return super().train(mode)
