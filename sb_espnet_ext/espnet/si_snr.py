"""ESPnet's SI-SNR loss, excluded from autocast."""

import torch
from espnet2.enh.loss.criterions.time_domain import SISNRLoss
from torch import Tensor

from sb_espnet_ext.nnet.precision import disable_autocast


class Float32SISNRLoss(SISNRLoss):
    """The criterion ``ext_si_snr``: ``si_snr`` with its arguments, in at least float32.

    The loss depends on one minus a squared cosine, which bfloat16 cannot resolve at a high SI-SNR.
    """

    def forward(self, ref: Tensor, est: Tensor) -> Tensor:
        """Return the negative SI-SNR in dB of ``est`` against ``ref``, both ``[..., samples]``."""
        dtype = torch.promote_types(ref.dtype, torch.float32)
        with disable_autocast(est.device):
            return super().forward(ref.to(dtype), est.to(dtype))
