"""Every lobe and preset that the contract tests cover. A new lobe adds its rows here."""

from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from sb_espnet_ext import lobes

FEATURES = 10
_tiny_tenet = partial(lobes.TENet, FEATURES, channels=8, blocks=2, block_depth=2)
_SMALL = {"hidden_size": 12, "bottleneck": 4, "time_strides": (1, 0, 3, 6)}
_tiny_tdnnf = partial(lobes.TDNNF, FEATURES, 6, **_SMALL)
_tiny_resnet = partial(
    lobes.SEResNet, FEATURES, channels=(4, 4, 6, 6), block_sizes=(1, 2, 1, 1), lin_neurons=7
)

# These cover every code path.
SMALL_LOBES = {
    "TENet-embedding": partial(_tiny_tenet, stem_norm=False, scales=(3,)),
    "TENet-branch_norm": partial(_tiny_tenet, 5, scales=(3, 7), branch_norm=True),
    "TENet-causal": partial(_tiny_tenet, 5, scales=(5, 3), causal=True, window=4),
    "TDNNF": partial(_tiny_tdnnf, dropout=0.1, constraint_interval=1),
    "TDNNF-subsampled": partial(
        _tiny_tdnnf, subsampling=3, dropout="0.1,0.3@0.5,0", dropout_steps=4
    ),
    "TDNNF-three_stage": partial(_tiny_tdnnf, stages=3, subsampling=3, constraint_scale=1.0),
    "ChainModel": partial(
        lobes.ChainModel, FEATURES, 5, transform_size=9, tdnnf=_SMALL | {"subsampling": 3}
    ),
    "SEResNet": _tiny_resnet,
    "SEResNet-activations": partial(
        _tiny_resnet, activation=nn.PReLU, block_activation=nn.Softplus, strides=(2, 1, 3, 1)
    ),
}
PRESETS = {
    "TENet6Narrow": partial(lobes.TENet6Narrow, FEATURES, 5),
    "TENet12Narrow": partial(lobes.TENet12Narrow, FEATURES, 5, mtconv=True),
    "TENet6": partial(lobes.TENet6, FEATURES, 5, mtconv=True),
    "TENet12": partial(lobes.TENet12, FEATURES, 5),
    "HFTENet12": partial(lobes.HFTENet12, FEATURES, 5),
    "SEResNetSmall": partial(lobes.SEResNetSmall, FEATURES),
    "SEResNetMedium": partial(lobes.SEResNetMedium, FEATURES),
}
LOBES = SMALL_LOBES | PRESETS


@contextmanager
def forbid_host_reads(device):
    """Raise on any synchronization with ``device``. On ``meta``, reading a value always raises."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")
