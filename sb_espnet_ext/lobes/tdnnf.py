"""TDNN-F, the factorized time-delay network.

Povey et al., "Semi-Orthogonal Low-Rank Matrix Factorization for Deep Neural Networks",
Interspeech 2018.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self, cast

from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_counts, check_features, check_positive_integers
from sb_espnet_ext.nnet.norm import freeze_norms
from sb_espnet_ext.nnet.padding import Padding, find_padding, repeat_edges, zero_padding
from sb_espnet_ext.nnet.scripting import create_scriptable
from sb_espnet_ext.nnet.tdnn import FactorizedLayer, Prefinal, TDNNLayer, create_batch_norm


class TDNNF(nn.Module):
    """An input layer, factorized layers with bypass, and the pre-final block.

    The defaults are Kaldi's Switchboard 7q network, without its LDA and output layer.

    Arguments
    ---------
    input_size, output_size : int
        The numbers of feature bins and of output channels.
    stages : int
        2 is Kaldi's current form, which repeats the first and the last input frame. 3 is the
        paper's, which pads each convolution with zeros.
    hidden_size, bottleneck : int
        The widths between and inside the factorized layers.
    time_strides : sequence of int
        One for each factorized layer; see :class:`FactorizedLayer`.
    subsampling : int
        The output holds frames 0, ``subsampling``, ... Layers skip the frames that those do not
        need. The weights do not depend on it.
    input_width : int, optional
        The odd number of frames that the input layer reads: 3 with two stages, 5 with three.
    prefinal_bottleneck : int, optional
        Defaults to ``output_size`` with two stages, and to ``bottleneck`` with three.
    prefinal_size : int, optional
        The width inside the two-stage pre-final block. Defaults to ``hidden_size``.
    bypass_scale : float
        The weight of a factorized layer's input in its output.
    dropout : float or str
        A proportion of at most 0.5, or a schedule such as ``0,0@0.20,0.5@0.50,0``.
    dropout_steps : int, optional
        The optimizer steps of the whole training, which a schedule needs.
    constraint_scale : float, optional
        The singular value of the factors. Without it each factor's scale floats.
    constraint_interval : int
        The number of optimizer steps between applications of the constraint. 0 disables it.

    Example
    -------
    >>> import torch
    >>> model = TDNNF(40, 64, hidden_size=128, bottleneck=16, subsampling=3)
    >>> model(torch.rand(2, 100, 40), lengths=torch.tensor([1.0, 0.5])).shape
    torch.Size([2, 34, 64])
    """

    ignores_padding = True

    def __init__(
        self,
        input_size: int,
        output_size: int = 256,
        *,
        stages: int = 2,
        hidden_size: int = 1536,
        bottleneck: int = 160,
        time_strides: Sequence[int] = (1, 1, 1, 0, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3),
        subsampling: int = 1,
        input_width: int | None = None,
        prefinal_bottleneck: int | None = None,
        prefinal_size: int | None = None,
        bypass_scale: float = 0.66,
        dropout: float | str = 0.0,
        dropout_steps: int | None = None,
        constraint_scale: float | None = None,
        constraint_interval: int = 4,
    ) -> None:
        super().__init__()
        if input_width is None:
            input_width = 3 if stages == 2 else 5
        if prefinal_bottleneck is None:
            prefinal_bottleneck = output_size if stages == 2 else bottleneck
        check_positive_integers(
            input_size=input_size,
            output_size=output_size,
            hidden_size=hidden_size,
            bottleneck=bottleneck,
            subsampling=subsampling,
            input_width=input_width,
            prefinal_bottleneck=prefinal_bottleneck,
        )
        check_counts("time_strides", time_strides, minimum=0)
        if input_width % 2 == 0:
            raise ValueError(f"input_width must be odd, found {input_width}")
        self.arguments: dict[str, Any] = {
            "input_size": input_size,
            "output_size": output_size,
            "stages": stages,
            "hidden_size": hidden_size,
            "bottleneck": bottleneck,
            "time_strides": time_strides,
            "subsampling": subsampling,
            "input_width": input_width,
            "prefinal_bottleneck": prefinal_bottleneck,
            "prefinal_size": prefinal_size,
            "bypass_scale": bypass_scale,
            "dropout": dropout,
            "dropout_steps": dropout_steps,
            "constraint_scale": constraint_scale,
            "constraint_interval": constraint_interval,
        }
        self.input_size, self.output_size, self.subsampling = input_size, output_size, subsampling
        # The input frames to repeat at each end.
        self.context = input_width // 2 + sum(time_strides) if stages == 2 else 0
        self.repeats_last_frame = self.context > 0

        # The last layer to need all frames. After it, time strides count the frames that are kept.
        last_dense = max((i for i, s in enumerate(time_strides) if s % subsampling), default=-1)
        dropout_options: dict[str, Any] = {"dropout": dropout, "dropout_steps": dropout_steps}
        factors: dict[str, Any] = {
            "stages": stages,
            "constraint_scale": constraint_scale,
            "constraint_interval": constraint_interval,
        }
        self.input_layer = TDNNLayer(
            input_size,
            hidden_size,
            input_width,
            stride=subsampling if last_dense < 0 else 1,
            padding=0 if stages == 2 else None,
            norm=create_batch_norm(hidden_size, stages),
            **(dropout_options if stages == 2 else {}),
        )
        self.layers = nn.ModuleList(
            FactorizedLayer(
                hidden_size,
                bottleneck,
                time_stride=time_stride // subsampling if index > last_dense else time_stride,
                paddings=(0, 0) if stages == 2 else None,
                subsampling=subsampling if index == last_dense else 1,
                bypass_scale=bypass_scale,
                **dropout_options,
                **factors,
            )
            for index, time_stride in enumerate(time_strides)
        )
        self.prefinal = Prefinal(
            hidden_size, prefinal_bottleneck, output_size, hidden_size=prefinal_size, **factors
        )

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """Encode ``x``.

        Arguments
        ---------
        x : torch.Tensor
            Features, ``[batch, time, input_size]``.
        lengths : torch.Tensor, optional
            The relative length of each item, in (0, 1].

        Returns
        -------
        torch.Tensor
            ``[batch, ceil(time / subsampling), output_size]``, zero past an item's end.
        """
        check_features(x, self.input_size)
        x, padding = repeat_edges(x, find_padding(x, lengths), self.context, self.context)
        return zero_padding(*self.encode(x, padding))

    def __prepare_scriptable__(self) -> nn.Module:
        return create_scriptable(self, self.input_size)

    def encode(self, x: Tensor, padding: Padding | None) -> tuple[Tensor, Padding | None]:
        """Return the output and its padding. ``x`` has ``context`` extra frames at each end."""
        for layer in cast(Sequence[FactorizedLayer], (self.input_layer, *self.layers)):
            x, padding = layer(x, padding), layer.get_output_padding(padding)
        return self.prefinal(x, padding), padding

    def fused(self) -> Self:
        """Return a copy for inference, with each norm reduced to a scale and a shift."""
        model = copy.deepcopy(self).eval()
        freeze_norms(model)
        return model
