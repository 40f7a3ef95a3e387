"""SE-ResNet's wide blocks for fp32 inference on a CPU: fewer multiplications, and in place."""

from typing import Any

from torch import Tensor, nn

from sb_espnet_ext.nnet.kernels.cpu_winograd import WinogradConv, allocate_tiles
from sb_espnet_ext.nnet.residual import ResidualBlock

MIN_CHANNELS = 128  # with fewer, the transforms cost as much as the products save


class WinogradBlock(nn.Module):
    """A fused ``ResidualBlock`` with ReLU, for one unpadded item. It overwrites its input."""

    block: Any

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block
        self.conv1 = None
        if block.stride == 1:
            self.conv1 = WinogradConv(block.conv1.weight, block.conv1.bias)
        self.conv2 = WinogradConv(block.conv2.weight, block.conv2.bias)

    def get_output_padding(self, padding: None) -> None:
        return None

    def forward(self, x: Tensor, padding: None = None) -> Tensor:
        block, [image] = self.block, x
        shortcut = x if block.downsample is None else block.downsample[0](x)
        shortcut = shortcut.contiguous()
        _, height, width, channel_count = shortcut.shape
        tiles = allocate_tiles(shortcut[0], channel_count)
        hidden = tiles[:height, :width]
        if self.conv1 is None:
            self.conv2(block.conv1(block.bn1(x, None, True), True)[0], tiles)
        else:
            self.conv1(image, tiles, (block.bn1.scale, block.bn1.shift))
            self.conv2(hidden, tiles)
        weight = block.conv3.weight.flatten(1).T
        if block.se is not None:  # the last convolution is linear, so it commutes with the mean
            weight = weight * block.se.fc(hidden.mean((0, 1)) @ weight)
        shortcut.view(-1, channel_count).addmm_(hidden.flatten(0, 1), weight)
        return shortcut


def replace_wide_blocks(model: nn.Module) -> None:
    """Replace the blocks of a fused ``model`` that are faster as a ``WinogradBlock``."""
    for name, block in list(model.named_modules()):
        is_builtin = type(block) is ResidualBlock and type(block.activation) is nn.ReLU
        if is_builtin and block.conv2.weight.shape[0] >= MIN_CHANNELS:
            model.set_submodule(name, WinogradBlock(block))
