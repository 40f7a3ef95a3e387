"""``killed_run.py NAME N ARGUMENT...``: sb-espnet, killed halfway through the Nth save of NAME."""

import os
import signal
import sys

import torch

from sb_espnet_ext.cli.main import main

name, count, *arguments = sys.argv[1:]
save, matches = torch.save, []


def save_and_kill(state, path):
    save(state, path)
    matches.append(str(path).endswith(name))
    if sum(matches) == int(count):
        os.truncate(path, os.path.getsize(path) // 2)
        os.kill(os.getpid(), signal.SIGKILL)


torch.save = save_and_kill
main(arguments)
