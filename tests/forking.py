"""Run Python commands in children of a fork server, which has imported the toolkits once.

The server has computed nothing, so a child has the state of a new process after its imports.
"""

import gc
import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

import pytest
from helpers import check_exit_status, skip_slow_outputs

TIMEOUT_SECONDS = 300
# The files with this mark run in one xdist worker, so that only one server starts.
SHARES_FORK_SERVER = pytest.mark.xdist_group("fork_server")

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        # Only the import hook registers the classes with these tasks.
        *(f"espnet2.tasks.{task}" for task in ("asr", "cls", "diar", "enh_s2t", "spk")),
        *(f"sb_espnet_ext.tasks.{task}.metrics" for task in ("kws.streams", "asr", "separation")),
        "sb_espnet_ext.speechbrain.trainer",
        "sb_espnet_ext.training.pipeline",
        "sb_espnet_ext.tasks.speaker.brain",
        "speechbrain.augment.time_domain",
        "torch._dynamo",
        "pytest",
    ]
)


def _run_command(arguments, cwd, environment, log_directory):
    gc.freeze()  # a collection would copy all pages of the server
    os.chdir(cwd)
    os.environ.update(environment)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(log_directory / name, os.O_WRONLY | os.O_CREAT), descriptor)
    with skip_slow_outputs():
        if arguments[0] == "-m":
            sys.argv = arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = arguments
            runpy.run_path(arguments[0], run_name="__main__")


def _run_children(arguments, cwd, environments):
    """Run the command concurrently in each environment, and return the results."""
    arguments = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as root:
        children = {}
        for environment in environments:
            log_directory = Path(tempfile.mkdtemp(dir=root))
            child_arguments = arguments, cwd or Path.cwd(), environment, log_directory
            children[log_directory] = _CONTEXT.Process(target=_run_command, args=child_arguments)
            children[log_directory].start()
        results = []
        try:
            for log_directory, child in children.items():
                child.join(TIMEOUT_SECONDS)
                # As bytes, since text mode would convert a progress bar's carriage returns.
                logs = ((log_directory / name).read_bytes() for name in ("stdout", "stderr"))
                results.append(
                    CompletedProcess(arguments, child.exitcode, *map(bytes.decode, logs))
                )
                if child.exitcode != 0:
                    break
        finally:
            for child in children.values():
                child.kill()
        return results


def run_forked(*arguments, cwd=None, check=True):
    """Run ``-m MODULE ...`` or ``SCRIPT ...`` like ``run_python``, under ``skip_slow_outputs``."""
    [result] = _run_children(arguments, cwd, [{}])
    return check_exit_status(result) if check else result


def run_forked_ranks(*arguments):
    """Run two ranks with the variables that torchrun sets, and return their joined stdout."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address, port = server.getsockname()
    shared = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    environments = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    results = _run_children(arguments, None, environments)
    return "".join(check_exit_status(result).stdout for result in results)
