"""Padding masks of a batch. A padding of ``None`` means that every frame is valid."""

from typing import NamedTuple

import torch
from torch import Tensor


class Padding(NamedTuple):
    """The valid length of each item of a padded batch."""

    counts: Tensor  # [batch], the number of valid frames
    is_padded: Tensor  # [batch, time, 1], True past an item's end

    @classmethod
    def from_counts(cls, counts: Tensor, time: int) -> "Padding":
        """Return the padding of ``time`` frames, of which item i has ``counts[i]`` valid."""
        positions = torch.arange(time, device=counts.device)
        return cls(counts, (positions >= counts.unsqueeze(1)).unsqueeze(2))

    def strided(self, stride: int) -> "Padding":
        """Return the padding of frames 0, ``stride``, ``2 * stride``, ..."""
        if stride == 1:
            return self
        return Padding((self.counts - 1) // stride + 1, self.is_padded[:, ::stride])

    def shortened(self, frame_count: int) -> "Padding":
        """Return the padding after each item has lost ``frame_count`` frames, or gained them."""
        if frame_count == 0:
            return self
        counts = self.counts - frame_count
        if frame_count > 0:
            return Padding(counts, self.is_padded[:, frame_count:])
        return Padding.from_counts(counts, self.is_padded.shape[1] - frame_count)

    def rows(self) -> Tensor:
        """Return the padded frames' indices into ``[batch * time]``. This synchronizes a GPU."""
        return self.is_padded.flatten().nonzero()[:, 0]


def get_counts(padding: Padding | None) -> Tensor | None:
    """Return the items' frame counts as a contiguous tensor, or ``None`` without padding."""
    return None if padding is None else padding.counts.contiguous()


def is_capturing_graph() -> bool:
    """Return whether a compiler or exporter is tracing, so code must not branch on values."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_eager_on_cpu(x: Tensor) -> bool:
    """Return whether the values of ``x`` can be read without a synchronization or graph break."""
    return x.device.type == "cpu" and not is_capturing_graph()


def to_counts(lengths: Tensor, time: int) -> Tensor:
    """Convert relative ``lengths`` of an axis of size ``time`` to counts, each at least 1."""
    return (lengths.float() * time).round().long().clamp(min=1)


def find_padding(x: Tensor, lengths: Tensor | None) -> Padding | None:
    """Return the padding of ``x``, ``[batch, time, ...]``, under relative ``lengths``.

    The values of ``lengths`` are read only on the CPU, outside a traced graph.
    There they are checked, and a batch without padding takes the unmasked path.
    """
    if lengths is None:
        return None
    if lengths.dim() != 1 or lengths.shape[0] != x.shape[0]:
        raise ValueError(f"expected lengths of shape [{x.shape[0]}], found {list(lengths.shape)}")
    time = x.shape[1]
    if is_eager_on_cpu(lengths):
        values = lengths.tolist()
        # Augmenters rescale lengths, which can leave the longest a rounding error above 1.
        if not all(0 < value < 1 + 1e-5 for value in values):
            raise ValueError(f"expected relative lengths in (0, 1], found {values}")
        if min(values) * time > time - 0.5:
            return None
    counts = to_counts(lengths.clamp(max=1), time)
    return Padding.from_counts(counts.to(x.device, non_blocking=counts.is_cpu), time)


def zero_padding(x: Tensor, padding: Padding | None) -> Tensor:
    """Return ``x`` with its padded frames set to zero, including NaN and infinity."""
    if padding is None:
        return x
    return torch.where(padding.is_padded[..., None] if x.dim() == 4 else padding.is_padded, 0.0, x)


def prepare_input(x: Tensor, lengths: Tensor | Padding | None) -> tuple[Tensor, Padding | None]:
    """Return ``x`` with finite padded frames, and its padding, for a public layer.

    Users pass relative lengths. A network passes the ``Padding`` of frames that it keeps finite.
    """
    if isinstance(lengths, Padding):
        return x, lengths
    padding = find_padding(x, lengths)
    return zero_padding(x, padding), padding


def repeat_edges(
    x: Tensor, padding: Padding | None, left: int, right: int
) -> tuple[Tensor, Padding | None]:
    """Extend each item with copies of its own first and last frame, which also fill its padding."""
    time = x.shape[1]
    positions = torch.arange(-left, time + right, device=x.device).clamp(min=0)
    if padding is None:
        return x.index_select(1, positions.clamp(max=time - 1)), None
    positions = torch.minimum(positions, padding.counts.unsqueeze(1) - 1)
    x = x.gather(1, positions.unsqueeze(2).expand(-1, -1, x.shape[2]))
    return x, Padding.from_counts(padding.counts + left + right, time + left + right)
