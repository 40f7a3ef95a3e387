"""The classifier that a margin loss needs, with the state of SpeechBrain's ``Classifier``."""

from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.norm import MaskedBatchNorm
from sb_espnet_ext.nnet.precision import disable_autocast


class CosineClassifier(nn.Module):
    """The cosine between an embedding and a learned vector for each speaker.

    Arguments
    ---------
    input_size : int
        The size of the embedding.
    device : str
        The device of the parameters.
    lin_blocks, lin_neurons : int
        The number and the width of the blocks of batch norm and linear layer that come first.
    out_neurons : int
        The number of speakers.

    Example
    -------
    >>> CosineClassifier(32, out_neurons=10)(torch.rand(2, 32)).shape
    torch.Size([2, 1, 10])
    """

    def __init__(
        self,
        input_size: int,
        device: str | torch.device = "cpu",
        lin_blocks: int = 0,
        lin_neurons: int = 256,
        out_neurons: int = 1211,
    ) -> None:
        super().__init__()
        check_positive_integers(
            input_size=input_size, lin_neurons=lin_neurons, out_neurons=out_neurons
        )
        self.input_size = input_size
        self.blocks = nn.Sequential()
        for _ in range(lin_blocks):  # SpeechBrain wraps each layer, which shows in the keys
            self.blocks.append(nn.Sequential(OrderedDict(norm=MaskedBatchNorm(input_size))))
            self.blocks.append(nn.Sequential(OrderedDict(w=nn.Linear(input_size, lin_neurons))))
            input_size = lin_neurons
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(out_neurons, input_size)))
        self.to(device)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``[batch, 1, out_neurons]`` for ``[batch, size]`` or ``[batch, 1, size]``."""
        if x.shape[1:] not in ((self.input_size,), (1, self.input_size)):
            raise ValueError(
                f"expected embeddings of shape [batch, {self.input_size}], found {list(x.shape)}"
            )
        x = self.blocks(x.flatten(1))
        # A margin loss multiplies the cosines by about 30, which amplifies half precision's errors.
        compute_dtype = torch.promote_types(x.dtype, torch.float32)
        with disable_autocast(x.device):
            cosines = F.linear(
                F.normalize(x.to(compute_dtype)), F.normalize(self.weight.to(compute_dtype))
            )
        return cosines.unsqueeze(1).to(self.weight.dtype)
