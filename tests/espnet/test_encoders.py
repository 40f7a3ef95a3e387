"""The ESPnet adapters of the lobes on an accelerator."""

import pytest
import torch
from lobe_cases import forbid_host_reads

from sb_espnet_ext.espnet.encoders import TDNNFEncoder, TENetEncoder
from sb_espnet_ext.espnet.frontend import LogMelFrontend
from sb_espnet_ext.espnet.se_resnet import SEResNetEncoder, SEResNetPooling, SEResNetProjector
from sb_espnet_ext.nnet.cuda_graph import count_captures


class SpeakerEncoder(torch.nn.Module):
    """The three slots, called as ESPnet's speaker model calls them."""

    def __init__(self):
        super().__init__()
        self.encoder = SEResNetEncoder(8, bf16="auto", channels=[4] * 4, block_sizes=[1] * 4)
        self.pooling = SEResNetPooling(self.encoder.output_size())
        self.projector = SEResNetProjector(self.pooling.output_size(), 5)

    def forward(self, features, frame_counts):
        return (self.projector(self.pooling(self.encoder(features), frame_counts)),)


ENCODERS = {
    "tenet": lambda: TENetEncoder(8, channels=8, blocks=1, block_depth=1),
    "tdnnf": lambda: TDNNFEncoder(
        8, "auto", hidden_size=12, bottleneck=4, time_strides=[1], constraint_interval=1
    ),
    "se_resnet": SpeakerEncoder,
}


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", ENCODERS)
def test_a_training_step_reads_no_value_on_the_host(name, device):
    frontend, encoder = LogMelFrontend(n_mels=8).to(device), ENCODERS[name]().to(device)
    wav, sample_counts = torch.randn(2, 4000).to(device), torch.tensor([4000, 2500]).to(device)
    optimizer = torch.optim.SGD(encoder.parameters(), 1e-3)
    encoder(*frontend(wav, sample_counts))  # the first use compares back ends with their formulas
    with forbid_host_reads(device):
        encoder(*frontend(wav, sample_counts))[0].sin().mean().backward()
        optimizer.step()
    assert all(parameter.grad is not None for parameter in encoder.parameters())
    if (name, device) == ("tenet", "cuda"):
        assert count_captures(encoder.tenet) == 1


@pytest.mark.parametrize("training", [True, False])
def test_tenet_uses_bf16_only_in_training(training):
    encoder, dtypes = TENetEncoder(8, bf16=True, channels=8, blocks=1).train(training), []
    encoder.tenet.stem.register_forward_hook(lambda _, __, output: dtypes.append(output.dtype))
    frames, *_ = encoder(torch.randn(2, 20, 8), torch.tensor([20, 11]))
    assert dtypes == [torch.bfloat16 if training else torch.float32]
    assert frames.dtype == torch.float32
