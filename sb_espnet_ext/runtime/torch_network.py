"""Run a model's modules in torch."""

from collections.abc import Sequence

import torch

from sb_espnet_ext.config.model_info import ModelInfo
from sb_espnet_ext.data.audio import Samples
from sb_espnet_ext.errors import InputError
from sb_espnet_ext.lobes import Accelerated
from sb_espnet_ext.nnet.channels_last import Convolution
from sb_espnet_ext.runtime.modules import FrontEnd, ModelModules, SupportsFusion
from sb_espnet_ext.runtime.network import Network

CPU = torch.device("cpu")
ACCELERATOR_BATCH_SECONDS = 128  # the full-size SE-ResNet then has activations of 0.5 GB


def parse_device(name: str) -> torch.device:
    """Return the device, or raise ``InputError`` if this machine cannot use it."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"cannot use device={name!r}: {error}") from None


def create_autocast(device: torch.device, precision: str) -> torch.autocast:
    """Return the context that computes in ``precision`` on an accelerator."""
    is_enabled = precision == "bf16" and device.type != "cpu"
    if precision != "fp32" and not is_enabled:
        raise InputError(
            f"precision={precision!r} is unsupported for this model on device={device.type!r}: "
            "a GPU takes fp32 and bf16, and on a CPU bf16 and int8 are for TDNN-F and SE-ResNet"
        )
    return torch.autocast(device.type, torch.bfloat16, enabled=is_enabled)


class TorchNetwork(Network):
    """The modules as they are. Batches are padded only if the modules ignore padding."""

    def __init__(
        self,
        info: ModelInfo,
        modules: ModelModules,
        device: torch.device = CPU,
        precision: str = "fp32",
    ) -> None:
        create_autocast(device, precision)
        self.info, self.device, self.precision = info, device, precision
        self.front_end = modules.front_end.to(device).eval()
        self.network = modules.join_normalizer().to(device).eval()
        self.min_samples = modules.get_min_samples(info.sample_rate)
        self.normalizes_level = modules.normalizes_level()
        self.ignores_padding = modules.ignores_padding()
        if device.type != "cpu":
            self.is_on_accelerator, self.batch_seconds = True, ACCELERATOR_BATCH_SECONDS

    @torch.inference_mode()
    def run_batch(self, waveforms: Samples, sample_counts: Sequence[int]) -> Samples:
        samples = torch.from_numpy(waveforms).to(self.device)
        if isinstance(self.front_end, FrontEnd):
            lengths = torch.tensor(sample_counts, device=self.device) / waveforms.shape[1]
            is_padded = min(sample_counts) < waveforms.shape[1]
            inputs = self.front_end.with_lengths(samples, lengths if is_padded else None)
        else:
            inputs = self.front_end(samples), None
        with create_autocast(self.device, self.precision):
            return self.network(*inputs).float().cpu().numpy()


def create_optimized_network(
    info: ModelInfo, modules: ModelModules, device: torch.device, precision: str
) -> TorchNetwork:
    """Fuse the encoder, and on a CPU pack the weights of its convolutions in ``precision``."""
    encoder = modules.get_encoder()
    is_packable = any(isinstance(layer, Convolution) for layer in encoder.modules())
    if device.type == "cpu" and is_packable and isinstance(encoder, SupportsFusion):
        try:
            return TorchNetwork(info, modules.replace_encoder(Accelerated(encoder, precision)))
        except ValueError as error:
            raise InputError(str(error)) from None
    return TorchNetwork(info, modules.fuse_encoder(), device, precision)
