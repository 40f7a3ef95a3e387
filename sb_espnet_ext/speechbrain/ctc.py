"""CTC as ``EncoderASR`` takes it. Stored model directories refer to these names."""

from typing import Any

from speechbrain.dataio.encoder import CTCTextEncoder
from torch import Tensor

from sb_espnet_ext.lobes.ctc import BLANK, CTCModel
from sb_espnet_ext.runtime.ctc import decode_greedily

__all__ = ["CTCModel", "TextEncoder", "decode"]


class TextEncoder(CTCTextEncoder):
    """A tokenizer whose labels may start with a space, and whose decoded text does not."""

    def decode_ndim(self, x: Any) -> Any:
        labels = super().decode_ndim(x)
        if isinstance(labels, list) and labels and isinstance(labels[0], str):
            labels[0] = labels[0].lstrip()
        return labels


def decode(log_probs: Tensor, lengths: Tensor | None = None, blank: int = BLANK) -> list[list[int]]:
    """Decode a batch greedily.

    Arguments
    ---------
    log_probs : torch.Tensor
        ``[batch, frames, tokens]``, in which padded frames are blank, as ``CTCModel`` returns it.
    lengths : torch.Tensor, optional
        Ignored: ``EncoderASR`` passes the waveforms' lengths, which differ from the frames'.
    blank : int
        The index of the blank. A negative index counts from the end.

    Returns
    -------
    list
        The token indices of each item.
    """
    items = log_probs.detach().float().cpu().numpy()
    return [decode_greedily(item, blank % log_probs.shape[2]) for item in items]
