"""Run under torchrun: trains each lobe in ``Brain.fit`` and saves this rank's weights."""

import os
import sys

import speechbrain as sb
import torch
from lobe_cases import FEATURES, SMALL_LOBES


class Regression(sb.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.lobe(*batch)

    def compute_objectives(self, predictions, batch, stage):
        return (predictions - 1).square().mean()


options = {"distributed_backend": "gloo", "device": "cpu", "noprogressbar": True}
sb.utils.distributed.ddp_init_group(options)
rank = int(os.environ["RANK"])
torch.manual_seed(rank)
weights = {}
for name, create_lobe in SMALL_LOBES.items():
    lobe = create_lobe()
    data = [(torch.randn(30, FEATURES), torch.rand(()) / 2 + 0.5) for _ in range(12)]
    brain = Regression({"lobe": lobe}, torch.optim.Adam, {}, options)
    before = torch.nn.utils.parameters_to_vector(lobe.parameters()).detach()
    brain.fit(range(1), data, train_loader_kwargs={"batch_size": 3})
    weights[name] = before, torch.nn.utils.parameters_to_vector(lobe.parameters()).detach()
torch.save(weights, f"{sys.argv[1]}/{rank}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
