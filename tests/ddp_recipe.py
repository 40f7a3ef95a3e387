"""``ddp_recipe.py DIRECTORY ARGUMENT...``: sb-espnet, saving each rank's last parameters."""

import os
import sys

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb_espnet_ext.cli.main import main

parameters = []


def record_parameters(optimizer, *_):
    groups = optimizer.param_groups
    parameters[:] = [parameter.clone() for group in groups for parameter in group["params"]]


register_optimizer_step_post_hook(record_parameters)
status = main(sys.argv[2:])
torch.save(parameters, f"{sys.argv[1]}/rank{os.environ['RANK']}.pt")
sys.exit(status)
