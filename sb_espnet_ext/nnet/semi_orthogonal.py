"""Factors that stay semi-orthogonal while they train.

Povey et al., "Semi-Orthogonal Low-Rank Matrix Factorization for Deep Neural Networks",
Interspeech 2018. M is the weight, transposed if it has more rows than columns, and P = M Mᵀ.
No value is read on the host, so a GPU is never synchronized.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.optimizer_hooks import OptimizerStepListener
from sb_espnet_ext.nnet.precision import disable_autocast
from sb_espnet_ext.nnet.time_conv import TimeConv

FULL_RATE = 0.5  # the paper's 4v


def _view_as_matrix(weight: Tensor) -> Tensor:
    """Return M, as a view of ``weight``."""
    weight = weight.detach()
    return weight.T if weight.shape[0] > weight.shape[1] else weight


def _compute_trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1).sum(-1)[..., None, None]


def _compute_norm(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True)


def _compute_deviation(matrices: Tensor, scale: float | None) -> tuple[Tensor, Tensor | float]:
    """Return P / s² - I and s², for one matrix M or a batch of them."""
    product = matrices @ matrices.mT
    squared_scale: Tensor | float
    if scale is None:
        # Divide by the trace first, so that no weight is too small or too large to square.
        trace = _compute_trace(product)
        product = product / trace.clamp(min=torch.finfo(trace.dtype).tiny)
        ratio = product.square().sum((-2, -1), keepdim=True).clamp(min=1 / product.shape[-1])
        deviation, squared_scale = product / ratio, trace * ratio
    else:
        deviation, squared_scale = product / scale**2, scale**2
    deviation.diagonal(0, -2, -1).sub_(1)
    return deviation, squared_scale


def _compute_update_rate(deviation: Tensor, scale: float | None) -> Tensor:
    if scale is None:
        ratio = 1 / (_compute_trace(deviation) / deviation.shape[-1] + 1)  # n tr(P Pᵀ) / tr(P)²
        return FULL_RATE / (1 + (ratio > 1.02)) / (1 + (ratio > 1.1))
    # A full step overshoots on a weight far above its scale. This bounds the deviation's
    # largest eigenvalue, so that no singular value loses more than three quarters.
    norm = _compute_norm(deviation).clamp(min=1e-6)
    max_eigenvalue = norm * _compute_norm(deviation / norm @ (deviation / norm)).sqrt()
    return (0.75 / max_eigenvalue).clamp(max=FULL_RATE)


def _constrain_factors(factors: Iterable["SemiOrthogonalConv"]) -> None:
    """Apply one step to each factor. A GPU is launch-bound, so there equal shapes form a batch."""
    groups: dict[tuple[float | None, object], list[Tensor]] = defaultdict(list)
    for factor in factors:
        view = _view_as_matrix(factor.weight)
        key = id(factor) if view.is_cpu else (view.shape, view.dtype, view.device)
        groups[factor.scale, key].append(view)
    for (scale, _), views in groups.items():
        with disable_autocast(views[0].device):
            matrices = torch.stack(views) if len(views) > 1 else views[0]
            matrices = matrices.to(torch.promote_types(matrices.dtype, torch.float32))
            deviation, _ = _compute_deviation(matrices, scale)
            updates = (deviation * _compute_update_rate(deviation, scale)) @ matrices
            torch._foreach_sub_(views, updates.unbind() if len(views) > 1 else [updates])


class SemiOrthogonalConv(TimeConv, OptimizerStepListener):
    """A convolution along time whose weight is moved towards P = s² I after optimizer steps.

    Arguments
    ---------
    scale : float, optional
        s. Without it the scale floats: s² = tr(P Pᵀ) / tr(P).
    interval : int
        The constraint follows every ``interval``-th step of the optimizer that trains the weight.
        0 disables it; ``constrain`` applies it explicitly.

    The other arguments are those of :class:`TimeConv`.

    Example
    -------
    >>> factor = SemiOrthogonalConv(64, 8, width=2)
    >>> for _ in range(10):
    ...     factor.constrain()
    >>> bool(factor.error() < 1e-4)
    True
    """

    def __init__(
        self,
        input_size: int,
        output_size: int,
        width: int = 2,
        *,
        stride: int = 1,
        dilation: int = 1,
        padding: int = 0,
        bias: bool = False,
        scale: float | None = None,
        interval: int = 4,
    ) -> None:
        geometry = {"stride": stride, "dilation": dilation, "padding": padding}
        super().__init__(input_size, output_size, width, bias=bias, **geometry)
        if scale is not None and not scale > 0:
            raise ValueError(f"scale must be above 0, or None to float, found {scale!r}")
        check_positive_integers(interval=interval or 1)
        self.scale = scale
        self.interval = interval

    def is_affected(self, updated_ids: set[int]) -> bool:
        return self.interval > 0 and id(self.weight) in updated_ids

    @classmethod
    def notify_all(cls, listeners: Sequence[Self], step_count: int) -> None:
        _constrain_factors(factor for factor in listeners if step_count % factor.interval == 0)

    def constrain(self) -> None:
        """Apply one step of the constraint, in at least single precision."""
        _constrain_factors([self])

    def error(self) -> Tensor:
        """Return the Frobenius norm of P - s² I."""
        with disable_autocast(self.weight.device):
            matrix = _view_as_matrix(self.weight).float()
            deviation, squared_scale = _compute_deviation(matrix, self.scale)
            return (_compute_norm(deviation) * squared_scale).squeeze()


class SemiOrthogonalLinear(SemiOrthogonalConv):
    """A :class:`SemiOrthogonalConv` of one frame."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        bias: bool = False,
        scale: float | None = None,
        interval: int = 4,
    ) -> None:
        super().__init__(input_size, output_size, 1, bias=bias, scale=scale, interval=interval)


def _find_factors(model: nn.Module) -> dict[str, SemiOrthogonalConv]:
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, SemiOrthogonalConv)
    }


def constrain(model: nn.Module) -> None:
    """Apply one step of the constraint on each factor of ``model`` that is not frozen."""
    factors = _find_factors(model).values()
    _constrain_factors(factor for factor in factors if factor.weight.requires_grad)


def constraint_errors(model: nn.Module) -> dict[str, float]:
    """Return the error of each factor of ``model``, by its name."""
    return {name: float(factor.error()) for name, factor in _find_factors(model).items()}
