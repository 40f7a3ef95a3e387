"""Run under torchrun: rank 0 uses the one-speaker head, rank 1 the two-speaker head."""

import sys

import torch

from sb_espnet_ext.espnet import MultiMask

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(rank)
mask = MultiMask(8, 4, 3)
parallel = torch.nn.parallel.DistributedDataParallel(mask, gradient_as_bucket_view=True)
before = {key: value.clone() for key, value in mask.state_dict().items()}
optimizer = torch.optim.Adam(mask.parameters(), weight_decay=0.1)
for _ in range(5):
    masked, *_ = parallel(torch.rand(2, 9, 8), torch.full((2,), 9), torch.randn(2, 9, 4), rank + 1)
    sum(masked).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
torch.save((before, mask.state_dict()), f"{sys.argv[1]}/{rank}.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
