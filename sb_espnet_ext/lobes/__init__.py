"""The networks, their parts and their front end. They import nothing but torch."""

from sb_espnet_ext.lobes.accelerated import Accelerated
from sb_espnet_ext.lobes.chain import ChainModel
from sb_espnet_ext.lobes.cosine_classifier import CosineClassifier
from sb_espnet_ext.lobes.ctc import CTCModel
from sb_espnet_ext.lobes.features import MFCC, LogMel, WaveformModel
from sb_espnet_ext.lobes.resnet import SEResNet, SEResNetMedium, SEResNetSmall
from sb_espnet_ext.lobes.tdnnf import TDNNF
from sb_espnet_ext.lobes.tenet import (
    HFTENet12,
    TENet,
    TENet6,
    TENet6Narrow,
    TENet12,
    TENet12Narrow,
)
from sb_espnet_ext.nnet.attentive_pooling import AttentiveStatistics
from sb_espnet_ext.nnet.dropout import TimeSharedDropout
from sb_espnet_ext.nnet.residual import ResidualBlock, SqueezeExcitation
from sb_espnet_ext.nnet.semi_orthogonal import (
    SemiOrthogonalConv,
    SemiOrthogonalLinear,
    constrain,
    constraint_errors,
)
from sb_espnet_ext.nnet.tdnn import FactorizedLayer, Prefinal, TDNNLayer

__all__ = [
    "MFCC",
    "TDNNF",
    "Accelerated",
    "AttentiveStatistics",
    "CTCModel",
    "ChainModel",
    "CosineClassifier",
    "FactorizedLayer",
    "HFTENet12",
    "LogMel",
    "Prefinal",
    "ResidualBlock",
    "SEResNet",
    "SEResNetMedium",
    "SEResNetSmall",
    "SemiOrthogonalConv",
    "SemiOrthogonalLinear",
    "SqueezeExcitation",
    "TDNNLayer",
    "TENet",
    "TENet6",
    "TENet6Narrow",
    "TENet12",
    "TENet12Narrow",
    "TimeSharedDropout",
    "WaveformModel",
    "constrain",
    "constraint_errors",
]
