"""Batch normalization that excludes padded frames from its statistics."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb_espnet_ext.nnet.fused_operations import NO_OPERATIONS, FusedOperations
from sb_espnet_ext.nnet.kernels.cpu_batch_norm import CpuMaskedBatchNorm
from sb_espnet_ext.nnet.kernels.verification import ProbeCase, can_use_backend, create_test_padding
from sb_espnet_ext.nnet.padding import Padding, get_counts, is_eager_on_cpu, zero_padding


def _create_norm_probe() -> ProbeCase:
    def call(norm: MaskedBatchNorm, x: Tensor) -> Tensor:
        padding = create_test_padding(x)
        y = norm(x + 1, padding, relu=True)
        fused = FusedOperations(True, x[:, :1].detach().contiguous(), y, 0.5)
        return zero_padding(norm(x, padding, fused=fused), padding)

    return MaskedBatchNorm(64), call, (2, 100, 64)


def can_use_inference_kernel(x: Tensor) -> bool:
    """Return whether the norm's kernel without a backward pass can run on ``x``."""
    return not torch.is_grad_enabled() and can_use_backend(_create_norm_probe, x)


class Norm(nn.Module):
    """The interface of ``MaskedBatchNorm`` and ``ScaleShift``, and the choice of back end."""

    def forward(
        self,
        x: Tensor,
        padding: Padding | None = None,
        relu: bool = False,
        fused: FusedOperations = NO_OPERATIONS,
    ) -> Tensor:
        """Normalize the last axis of ``x``.

        Arguments
        ---------
        x : torch.Tensor
            ``[batch, (time, (bins,)) channels]``, with finite padded frames.
        padding : Padding, optional
            The padding of ``x``.
        relu : bool
            Whether to apply ReLU last, which needs no copy here.
        fused : FusedOperations
            Further operations before and after the norm.

        Returns
        -------
        torch.Tensor
            The result, in the shape of ``x``. Its padded frames are finite.
        """
        if self._can_use_kernel(x):
            return self._run_kernel(x, get_counts(padding), relu, fused)
        x = fused.apply_to_input(x)
        if not fused.changes_output():
            return self._normalize(x, padding, relu)
        y = fused.apply_to_output(self._normalize(x, padding, False))
        return y.relu_() if relu else y

    def zeroes_padding(self, x: Tensor) -> bool:
        """Return whether the output for ``x`` has zeros in its padded frames."""
        return self._can_use_kernel(x)

    def _can_use_kernel(self, x: Tensor) -> bool:
        return x.dim() > 2 and can_use_inference_kernel(x)

    def _run_kernel(
        self, x: Tensor, counts: Tensor | None, relu: bool, fused: FusedOperations
    ) -> Tensor:
        raise NotImplementedError

    def _normalize(self, x: Tensor, padding: Padding | None, relu: bool) -> Tensor:
        raise NotImplementedError


class MaskedBatchNorm(Norm):
    """Batch normalization of the last axis, with the state of torch's ``BatchNorm``.

    It does not derive from torch's class: under DDP SpeechBrain replaces those with
    ``SyncBatchNorm``, which takes no padding and fails on gloo. A batch of one valid value has no
    variance, so it is normalized with the running statistics and does not update them.

    Arguments
    ---------
    channels : int
        The size of the last axis.
    eps : float
        Added to the variance.
    momentum : float
        The weight of a batch in the running statistics.
    affine : bool
        Whether a scale and a shift are learned.
    """

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self, channels: int, eps: float = 1e-5, momentum: float = 0.1, *, affine: bool = True
    ) -> None:
        super().__init__()
        self.eps = eps
        self.momentum = momentum
        for name, value in (("weight", torch.ones(channels)), ("bias", torch.zeros(channels))):
            if affine:
                self.register_parameter(name, nn.Parameter(value))
            else:
                self.register_buffer(name, value, persistent=False)
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def zeroes_padding(self, x: Tensor) -> bool:
        return self.training or self._can_use_kernel(x)

    def _can_use_kernel(self, x: Tensor) -> bool:
        if self.training:
            return x.dim() > 2 and can_use_backend(_create_norm_probe, x)
        return super()._can_use_kernel(x)

    def _run_kernel(
        self, x: Tensor, counts: Tensor | None, relu: bool, fused: FusedOperations
    ) -> Tensor:
        from sb_espnet_ext.nnet.kernels import triton_batch_norm as backend

        affine = self.weight, self.bias
        if not self.training:
            return backend.normalize_for_inference(x, counts, affine, self, relu, fused)
        return backend.TritonMaskedBatchNorm.apply(
            x, *affine, fused.residual, counts, self, relu, fused
        )

    def _normalize(self, x: Tensor, padding: Padding | None, relu: bool) -> Tensor:
        if self.training:
            self.num_batches_tracked += 1
            if padding is not None:
                if is_eager_on_cpu(x) and padding.counts.sum() > 1:
                    return CpuMaskedBatchNorm.apply(x, self.weight, self.bias, self, padding, relu)
                y = zero_padding(self._normalize_valid_frames(x, padding), padding)
                return y.relu() if relu else y
        frames = x.reshape(-1, x.shape[-1])
        use_batch = self.training and bool(frames.shape[0] > 1)
        y = F.batch_norm(
            frames,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            use_batch,
            self.momentum,
            self.eps,
        )
        return (y.relu_() if relu else y).view_as(x)

    def _normalize_valid_frames(self, x: Tensor, padding: Padding) -> Tensor:
        """The reference formula, against which the back ends are tested."""
        axes = tuple(range(x.dim() - 1))
        count = padding.counts.sum() * (x.shape[2] if x.dim() == 4 else 1)
        has_variance = count > 1
        # Sums over a batch overflow in half precision.
        values = zero_padding(x, padding).to(torch.promote_types(x.dtype, torch.float32))
        mean = torch.where(has_variance, values.sum(axes) / count, self.running_mean)
        centered = zero_padding(values - mean, padding)
        variance = torch.where(has_variance, centered.square().sum(axes) / count, self.running_var)
        self.update_running_statistics(mean, variance * (count / (count - 1).clamp(min=1)))
        scale = self.weight * torch.rsqrt(variance + self.eps)
        return torch.addcmul(self.bias, centered, scale).to(x.dtype)

    @torch.no_grad()
    def update_running_statistics(self, mean: Tensor, unbiased_variance: Tensor) -> None:
        """Move the running statistics towards a batch's."""
        self.running_mean += self.momentum * (mean - self.running_mean)
        self.running_var += self.momentum * (unbiased_variance - self.running_var)

    def compute_scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """Return the per-channel scale and shift that this norm applies in eval mode."""
        scale = self.weight * torch.rsqrt(self.running_var + self.eps)
        return scale, self.bias - self.running_mean * scale

    def fold(self, weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the preceding layer's ``weight`` and ``bias`` with this norm folded in."""
        scale, shift = self.compute_scale_and_shift()
        folded = weight * scale.view(-1, *[1] * (weight.dim() - 1))
        return folded, shift if bias is None else shift + bias * scale

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


class ScaleShift(Norm):
    """The eval-mode transform of ``norm``, for a norm that cannot be folded into a layer."""

    def __init__(self, norm: MaskedBatchNorm) -> None:
        super().__init__()
        self.scale, self.shift = map(nn.Parameter, norm.compute_scale_and_shift())

    def _run_kernel(
        self, x: Tensor, counts: Tensor | None, relu: bool, fused: FusedOperations
    ) -> Tensor:
        from sb_espnet_ext.nnet.kernels.triton_batch_norm import normalize_for_inference

        return normalize_for_inference(x, counts, (self.scale, self.shift), None, relu, fused)

    def _normalize(self, x: Tensor, padding: Padding | None, relu: bool) -> Tensor:
        y = torch.addcmul(self.shift.to(x.dtype), x, self.scale.to(x.dtype))
        return y.relu_() if relu else y


def freeze_norms(model: nn.Module) -> None:
    """Replace each ``MaskedBatchNorm`` in ``model`` by its ``ScaleShift``."""
    for name, norm in list(model.named_modules()):
        if isinstance(norm, MaskedBatchNorm):
            model.set_submodule(name, ScaleShift(norm).eval())
