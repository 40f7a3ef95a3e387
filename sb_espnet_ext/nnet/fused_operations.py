"""The elementwise operations around a norm, which its Triton back end runs in the same pass."""

from typing import NamedTuple

import torch
from torch import Tensor


class FusedOperations(NamedTuple):
    """Describes ``norm(relu(x)) * item_scale + residual_scale * residual[:, start::stride]``."""

    input_relu: bool = False
    item_scale: Tensor | None = None  # [batch, 1, channels], contiguous and without a gradient
    residual: Tensor | None = None  # [batch, time, channels]
    residual_scale: float = 1.0
    residual_start: int = 0  # the frames cropped at each end
    residual_stride: int = 1

    def apply_to_input(self, x: Tensor) -> Tensor:
        """Return ``x`` after the operations that precede the norm."""
        return x.relu() if self.input_relu else x

    def changes_output(self) -> bool:
        """Return whether any operation follows the norm."""
        return self.item_scale is not None or self.residual is not None

    def apply_to_output(self, y: Tensor) -> Tensor:
        """Return the norm's output ``y`` after the operations that follow the norm."""
        if self.item_scale is not None:
            y = y * self.item_scale.to(y.dtype)
        if self.residual is None:
            return y
        residual, start = self.residual, self.residual_start
        if start or self.residual_stride > 1:
            residual = residual[:, start : residual.shape[1] - start : self.residual_stride]
        return torch.add(y, residual, alpha=self.residual_scale)


NO_OPERATIONS = FusedOperations()
