"""ESPnet's encoder-decoder attractor, with a bounded speaker count and mixed precision."""

from typing import Any

import torch
import torch.nn.functional as F
from espnet2.diar.attractor.rnn_attractor import RnnAttractor
from torch import Tensor, nn

from sb_espnet_ext.nnet.checks import check_positive_integers
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, create_test_padding, is_verified
from sb_espnet_ext.nnet.padding import is_eager_on_cpu
from sb_espnet_ext.nnet.precision import disable_autocast

# cuDNN has a persistent LSTM kernel for multiples of these sizes.
BATCH_MULTIPLE = 8
FEATURE_MULTIPLE = 128
CLOSED_GATE_LOGIT = -1e4  # its sigmoid is exactly 0, and it is finite in float16


class _Float32ProductTensor(Tensor):
    """A tensor whose ``torch.bmm`` ignores autocast.

    ESPnet multiplies the frames by the attractors and passes the product to numpy, which has no
    bfloat16. No configurable class runs between those two steps.
    """

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.bmm:
            return super().__torch_function__(func, types, args, kwargs)
        operands = [operand.as_subclass(Tensor).float() for operand in args]
        with disable_autocast(operands[0].device):
            return func(*operands, **(kwargs or {}))


class BoundedAttractor(RnnAttractor):
    """``diar_attractor: ext_rnn``. It trains as ``rnn`` does, and loads its checkpoints.

    In eval mode it counts from 1 to ``max_num_spk``, since ESPnet's inference fails on any other
    count. It also shuffles the frames, always in the same way: ESPnet trains the attractor on
    shuffled frames but passes ordered frames at inference.

    Arguments
    ---------
    encoder_output_size : int
        The width of a frame.
    max_num_spk : int
        The mask module's largest number of speakers.
    **options
        The other arguments of ESPnet's ``RnnAttractor``, which checks them.
    """

    def __init__(self, encoder_output_size: int, max_num_spk: int = 3, **options: Any) -> None:
        super().__init__(encoder_output_size, **options)
        check_positive_integers(max_num_spk=max_num_spk)
        self.max_num_spk = max_num_spk

    def forward(self, enc_input: Tensor, ilens: Tensor, dec_input: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the attractors.

        Arguments
        ---------
        enc_input : torch.Tensor
            The encoded frames, ``[batch, time, encoder_output_size]``.
        ilens : torch.Tensor
            The frame count of each item.
        dec_input : torch.Tensor
            Zeros, ``[batch, attractors, encoder_output_size]``.

        Returns
        -------
        tuple
            The attractors, ``[batch, attractors, unit]``, and for each the logit that its speaker
            exists, ``[batch, attractors, 1]``. Under autocast both are float32.
        """
        if not self.training:
            enc_input = _shuffle_frames(enc_input, ilens)
        attractors, logits = self._compute_attractors(enc_input, ilens, dec_input)
        if not self.training:
            first, middle, excess = logits.tensor_split([1, self.max_num_spk], dim=1)
            logits = torch.cat([first.clamp(min=1e-3), middle, excess.clamp(max=-1e-3)], dim=1)
        if not enc_input.is_meta and torch.is_autocast_enabled(enc_input.device.type):
            return attractors.float().as_subclass(_Float32ProductTensor), logits.float()
        return attractors, logits

    def _compute_attractors(
        self, frames: Tensor, ilens: Tensor, dec_input: Tensor
    ) -> tuple[Tensor, Tensor]:
        is_reference = is_eager_on_cpu(frames) or (frames.is_cuda and frames.dtype == torch.float64)
        if is_reference or not is_verified(_create_attractor_probe, frames):
            with torch.autocast("cpu", enabled=False):  # oneDNN's bfloat16 LSTM needs AVX-512
                return super().forward(frames.to(dec_input.dtype), ilens, dec_input)
        counts = ilens.to(frames.device, non_blocking=ilens.is_cpu)
        state = _compute_final_state(self.attractor_encoder, frames, counts)
        attractors = self.dropout_layer(self.attractor_decoder(dec_input, state)[0])
        logits = self.linear_projection(attractors if self.attractor_grad else attractors.detach())
        return attractors, logits


def _create_attractor_probe() -> ProbeCase:
    def call(attractor: BoundedAttractor, x: Tensor) -> Tensor:
        queries = x.new_zeros(len(x), 3, x.shape[2])
        return torch.cat(attractor(x, create_test_padding(x).counts, queries), dim=2)

    return BoundedAttractor(16, unit=16, layer=2, dropout=0.0), call, (3, 20, 16)


def _shuffle_frames(frames: Tensor, ilens: Tensor) -> Tensor:
    shuffled = frames.clone()
    for index, length in enumerate(ilens.tolist()):
        order = torch.randperm(length, generator=torch.Generator().manual_seed(0))
        shuffled[index, :length] = frames[index, order]
    return shuffled


def _compute_final_state(lstm: nn.LSTM, frames: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """Return the hidden and cell state after each item's last frame, without a host read.

    A packed sequence needs its lengths on the host. Here the items are right-aligned, and an extra
    input feature closes the input gate on the leading padding, so the state stays zero there.
    """
    batch, time, _ = frames.shape
    indices = torch.arange(-time, 0, device=frames.device)[:, None] + counts  # [time, batch]
    indices = indices.unsqueeze(2)
    x = frames.transpose(0, 1).gather(0, indices.clamp(min=0).expand(-1, -1, frames.shape[2]))
    extra_items = (0, 0, 0, -batch % BATCH_MULTIPLE)
    x, is_padded = (
        F.pad(x.masked_fill(indices < 0, 0), extra_items),
        F.pad(indices < 0, extra_items),
    )
    states = []
    for layer in range(lstm.num_layers):
        if layer > 0:
            x = F.dropout(x, lstm.dropout, lstm.training)
        x, *state = _run_gated_layer(lstm, layer, x, is_padded)
        states.append(state)
    hidden, cell = (torch.cat(parts)[:, :batch].contiguous() for parts in zip(*states, strict=True))
    return hidden, cell


def _run_gated_layer(lstm: nn.LSTM, layer: int, x: Tensor, is_padded: Tensor) -> tuple[Tensor, ...]:
    """Run one layer on ``[time, batch, features]``, with the input gate closed on ``is_padded``."""
    names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    input_weight, *others = (getattr(lstm, f"{name}_l{layer}") for name in names)
    extra_features = FEATURE_MULTIPLE - x.shape[2] % FEATURE_MULTIPLE
    gate_weight = input_weight.new_zeros(len(input_weight), extra_features)
    gate_weight[: lstm.hidden_size, 0].fill_(CLOSED_GATE_LOGIT)
    x = torch.cat([x, is_padded.to(x.dtype).expand(-1, -1, extra_features)], dim=2)
    weights = [torch.cat([input_weight, gate_weight], dim=1), *others]
    # cuDNN warns unless the weights are views of one buffer.
    buffer = torch.cat([weight.flatten() for weight in weights])
    parts = buffer.split([weight.numel() for weight in weights])
    weights = [part.view_as(weight) for part, weight in zip(parts, weights, strict=True)]
    zeros = x.new_zeros(1, x.shape[1], lstm.hidden_size)
    return torch.lstm(x, (zeros, zeros), weights, True, 1, 0.0, lstm.training, False, False)
