"""A whole Kaldi chain model: the fixed input transform, TDNN-F and the output layer."""

import copy
from collections.abc import Mapping
from typing import Any, Self

from torch import Tensor, nn

from sb_espnet_ext.lobes.tdnnf import TDNNF
from sb_espnet_ext.nnet.checks import check_counts, check_features
from sb_espnet_ext.nnet.norm import freeze_norms
from sb_espnet_ext.nnet.padding import find_padding, repeat_edges, zero_padding
from sb_espnet_ext.nnet.time_conv import TimeConv


class ChainModel(nn.Module):
    """The result of ``convert.from_kaldi``. ``transform`` is frozen, as Kaldi's LDA is.

    Arguments
    ---------
    input_size, pdfs : int
        The numbers of feature bins and of outputs.
    ivector_size : int
        0 for a model without i-vectors.
    splice : pair of int
        The frames to the left and to the right that the transform reads.
    transform_size : int
        The width of the transform's output.
    tdnnf : mapping, optional
        The other arguments of a two-stage :class:`TDNNF`.
    """

    ignores_padding = True

    def __init__(
        self,
        input_size: int,
        pdfs: int = 6034,
        *,
        ivector_size: int = 0,
        splice: tuple[int, int] = (1, 1),
        transform_size: int = 220,
        tdnnf: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_counts("splice", splice, minimum=0, number=2)
        self.arguments: dict[str, Any] = {
            "input_size": input_size,
            "pdfs": pdfs,
            "ivector_size": ivector_size,
            "splice": splice,
            "transform_size": transform_size,
            "tdnnf": dict(tdnnf or {}),
        }
        self.input_size, self.ivector_size, self.splice = input_size, ivector_size, splice
        self.transform = TimeConv(input_size, transform_size, sum(splice) + 1).requires_grad_(False)
        self.ivector_transform = None
        if ivector_size:
            self.ivector_transform = nn.Linear(ivector_size, transform_size, bias=False)
            self.ivector_transform.requires_grad_(False)
        self.tdnnf = TDNNF(transform_size, stages=2, input_width=1, **(tdnnf or {}))
        self.subsampling = self.tdnnf.subsampling
        self.repeats_last_frame = self.tdnnf.repeats_last_frame
        self.output = TimeConv(self.tdnnf.output_size, pdfs)

    def forward(
        self, x: Tensor, lengths: Tensor | None = None, ivectors: Tensor | None = None
    ) -> Tensor:
        """Compute Kaldi's node ``output``.

        Arguments
        ---------
        x : torch.Tensor
            The features that the model was trained on, ``[batch, time, input_size]``.
        lengths : torch.Tensor, optional
            The relative length of each item, in (0, 1].
        ivectors : torch.Tensor, optional
            ``[batch, ivector_size]``, for a model that takes them.

        Returns
        -------
        torch.Tensor
            ``[batch, ceil(time / subsampling), pdfs]``, zero past an item's end.
        """
        check_features(x, self.input_size)
        expected = [x.shape[0], self.ivector_size] if self.ivector_size else None
        found = None if ivectors is None else list(ivectors.shape)
        if found != expected:
            raise ValueError(f"expected ivectors of shape {expected}, found {found}")
        left, right = (self.tdnnf.context + frames for frames in self.splice)
        x, padding = repeat_edges(x, find_padding(x, lengths), left, right)
        x = self.transform(x, padding)
        if self.ivector_transform is not None:
            x = x + self.ivector_transform(ivectors).unsqueeze(1)
        x, padding = self.tdnnf.encode(x, self.transform.get_output_padding(padding))
        return zero_padding(self.output(x), padding)

    def fused(self) -> Self:
        """Return a copy for inference, with the same output."""
        model = copy.deepcopy(self).eval()
        freeze_norms(model)
        return model
