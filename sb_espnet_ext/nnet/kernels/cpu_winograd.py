"""3x3 convolution in fp32 by Winograd's F(5x5, 3x3), with 22% of the multiplications.

Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", CVPR 2016.
"""

import math
from typing import Any

import torch
from torch import Tensor

TILE = 5  # the side of an output tile; it divides the usual 80, 40, 20 and 10 bins
SPAN = TILE + 2  # the side of an input tile
POINTS = (0, 1, -1, 1 / 2, -2, -1 / 2)  # of the interpolation
TILES_PER_BLOCK = 96  # which stay in the cache between the transforms


def _create_evaluation_matrix(coefficient_count: int) -> Tensor:
    """Return the map from a polynomial to its values at ``POINTS`` and its leading coefficient."""
    powers = torch.tensor(POINTS).double().unsqueeze(1) ** torch.arange(coefficient_count)
    return torch.cat([powers, torch.eye(coefficient_count)[-1:]])


def allocate_tiles(like: Tensor, channel_count: int) -> Tensor:
    """Return an uninitialized image with the height and width of ``like``, in whole tiles."""
    return like.new_empty(*(size + -size % TILE for size in like.shape[:2]), channel_count)


class WinogradConv:
    """A fixed 3x3 convolution that keeps the size, and ReLU, of ``[height, width, channels]``."""

    def __init__(self, kernel: Tensor, bias: Tensor) -> None:
        self.kernel, self.bias = kernel.detach(), bias.detach()
        self.input_transform = _create_evaluation_matrix(SPAN).inverse().T.float().contiguous()
        self.output_transform = _create_evaluation_matrix(TILE).T.float().contiguous()
        transform = _create_evaluation_matrix(3)
        taps = self.kernel.permute(2, 3, 1, 0).reshape(9, -1)
        weight = torch.kron(transform, transform).float() @ taps
        self.weight = weight.view(SPAN**2, kernel.shape[1], len(kernel))

    def __reduce__(self) -> tuple[Any, ...]:
        return WinogradConv, (self.kernel, self.bias)  # a fifth of the size

    def __call__(
        self, image: Tensor, output: Tensor, affine: tuple[Tensor, Tensor] | None = None
    ) -> None:
        """Write to ``output``, which ``allocate_tiles`` returned and ``image`` may be a part of.

        With ``affine``, the image is first scaled, shifted and rectified.
        """
        height, width, channel_count = image.shape
        tiles = output.view(len(output) // TILE, TILE, -1, TILE, output.shape[2])
        row_count, column_count = len(tiles), tiles.shape[2]
        step = math.ceil(row_count / math.ceil(row_count * column_count / TILES_PER_BLOCK))
        # All blocks use these buffers, since fresh memory would page-fault.
        padded = image.new_zeros(step * TILE + 2, output.shape[1] + 2, channel_count)
        buffers = image.new_empty(2, step * column_count * SPAN**2 * max(self.weight.shape[1:]))
        for index, block in enumerate(tiles.split(step)):
            start, rows = index * step * TILE, padded[: len(block) * TILE + 2]
            rows[0] = padded[-2]  # the previous block may have overwritten this row of the image
            source = image[start : min(height, start + len(rows) - 1)]
            rows[1 + len(source) :] = 0
            interior = rows[1 : 1 + len(source), 1 : 1 + width]
            if affine is None:
                interior.copy_(source)
            else:
                torch.addcmul(affine[1], source, affine[0], out=interior).relu_()
            self._convolve_block(rows, block, buffers)

    def _convolve_block(self, image: Tensor, output: Tensor, buffers: Tensor) -> None:
        """Write the tiles of a padded ``image`` to ``[rows, TILE, columns, TILE, channels]``."""
        first, second = buffers
        tiles = image.unfold(0, SPAN, TILE).unfold(1, SPAN, TILE).permute(3, 4, 0, 1, 2)
        x = first[: tiles.numel()].view(tiles.shape).copy_(tiles)
        x = _transform_tiles(self.input_transform, x, second, first)
        y = _multiply(x.view(SPAN**2, -1, image.shape[2]), self.weight, second)
        y = _transform_tiles(self.output_transform, y, first, second)
        y = y.view(TILE, TILE, *tiles.shape[2:4], -1).permute(2, 0, 3, 1, 4)
        torch.add(y, self.bias, out=output).relu_()


def _multiply(left: Tensor, right: Tensor, buffer: Tensor) -> Tensor:
    """Return the batched matrix product, which is stored in the flat ``buffer``."""
    shape = torch.Size([*left.shape[:2], right.shape[2]])
    return torch.bmm(left, right, out=buffer[: shape.numel()].view(shape))


def _transform_tiles(matrix: Tensor, tiles: Tensor, scratch: Tensor, buffer: Tensor) -> Tensor:
    """Apply ``matrix`` to both leading axes of ``[SPAN, SPAN, ...]``."""
    x = _multiply(matrix.expand(SPAN, -1, -1), tiles.view(SPAN, SPAN, -1), scratch)
    return _multiply(matrix[None], x.view(1, SPAN, -1), buffer)
