"""Kaldi's continuous dropout, which all frames share, and its schedules."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.fused_operations import FusedOperations
from sb_espnet_ext.nnet.optimizer_hooks import OptimizerStepListener


def parse_schedule(schedule: float | str) -> list[tuple[float, float]]:
    """Return the points ``(fraction of training, proportion)`` of a constant or Kaldi schedule."""
    points = []
    try:
        entries = str(schedule).split(",")
        for index, entry in enumerate(entries):
            value, _, fraction = entry.partition("@")
            if not fraction:  # Kaldi assigns 0.5 to an inner entry without a fraction
                fraction = "0" if index == 0 else "1" if index == len(entries) - 1 else "0.5"
            points.append((float(fraction), float(value)))
    except ValueError:
        points = []
    fractions = [0.0, *(fraction for fraction, _ in points), 1.0]
    if not (
        points
        and all(before <= after for before, after in pairwise(fractions))
        and all(0 <= value <= 0.5 for _, value in points)
    ):
        raise ValueError(
            "dropout must be a proportion in [0, 0.5], or a schedule of them such as "
            f"'0,0@0.20,0.5@0.50,0' whose fractions increase from 0 to 1, found {schedule!r}"
        )
    return points


class TimeSharedDropout(OptimizerStepListener):
    """Multiplies by a sample of U(1 - 2a, 1 + 2a), one for each item and channel.

    Arguments
    ---------
    proportion : float or str
        a, from 0 to 0.5, or Kaldi's schedule for it, which is linear between its entries
        ``value@fraction``.
    total_steps : int, optional
        The optimizer steps of the whole training, which a schedule needs. The module counts them.

    Example
    -------
    >>> dropout = TimeSharedDropout("0,0@0.20,0.5@0.50,0", total_steps=1000)
    >>> dropout.after_step(350)
    >>> round(float(dropout.proportion()), 3)
    0.25
    """

    progress: Tensor
    current_proportion: Tensor

    def __init__(self, proportion: float | str = 0.0, total_steps: int | None = None) -> None:
        super().__init__()
        self.points = parse_schedule(proportion)
        if len(self.points) > 1:
            check_positive_integers(**{"total_steps (dropout_steps) of a schedule": total_steps})
        self.total_steps = total_steps or 1
        self.is_disabled = not any(value for _, value in self.points)
        self.has_run = [False]  # in a list, which DataParallel's replicas share
        # Persistent, so that the first batch after a resume has the correct value.
        self.register_buffer("progress", torch.zeros(()))
        # A tensor, so that a new value does not recompile a graph.
        initial_proportion = torch.tensor(self._interpolate_schedule(0))
        self.register_buffer("current_proportion", initial_proportion, persistent=False)

    def _interpolate_schedule(self, progress: float) -> float:
        proportion = self.points[0][1]
        for (start, low), (end, high) in pairwise(self.points):
            weight = (progress - start) / max(end - start, 1e-4)
            proportion += (high - low) * min(max(weight, 0), 1)
        return proportion

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        if not self.progress.is_meta:
            proportion = self._interpolate_schedule(float(self.progress))
            self.current_proportion = torch.full_like(self.progress, proportion)

    def proportion(self) -> Tensor:
        """Return the current proportion a."""
        return self.current_proportion.clone()

    def sample_scale(self, x: Tensor) -> Tensor | None:
        """Return the factors ``[batch, 1, channels]`` for ``x``, or ``None`` if all are 1."""
        if not self.training or self.is_disabled:
            return None
        self.has_run[0] = True
        noise = torch.empty(x.shape[0], 1, x.shape[2], device=x.device).uniform_(-2, 2)
        return noise.mul_(self.current_proportion).add_(1)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``x``, ``[batch, time, channels]``, scaled in training and unchanged otherwise."""
        return FusedOperations(item_scale=self.sample_scale(x)).apply_to_output(x)

    def is_affected(self, updated_ids: set[int]) -> bool:
        return self.has_run[0]

    def after_step(self, step_count: int) -> None:
        self.has_run[0] = False
        progress = min(step_count / self.total_steps, 1)
        self.progress.fill_(progress)
        self.current_proportion.fill_(self._interpolate_schedule(progress))
