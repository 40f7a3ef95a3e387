"""Time contenders in alternating rounds, and report their median time and peak memory.

A contender is a function that builds its workload and returns the callable to time. Alternation
distributes a shared machine's load over all contenders, and each runs in its own process so that
its memory is measured separately.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for the peers that run in ONNX Runtime


class Contender(NamedTuple):
    function: str  # "module.function", of a module in this directory
    arguments: dict
    python: str = sys.executable


class ReportedSeconds(float):
    """A workload's return value that replaces the measured time, to exclude its setup."""


class NotInstalledError(Exception):
    """The program that a contender runs is not installed."""


class Timing(NamedTuple):
    milliseconds: float
    peak_megabytes: float


class ColdStart:
    """A workload that starts a new Python process with ``arguments`` in each call."""

    def __init__(self, arguments):
        self.command = [sys.executable, *arguments]

    def __call__(self):
        subprocess.run(self.command, check=True, capture_output=True)


def measure_contenders(contenders, threads=1, rounds=1, calls=1):
    """Return a ``Timing`` for each name, or ``None`` for a contender that is not installed."""
    workers = {}
    for name, contender in contenders.items():
        workers[name] = subprocess.Popen(
            [contender.python, __file__, contender.function, json.dumps(contender.arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": str(threads), "TF_CPP_MIN_LOG_LEVEL": "3"},
        )
    durations = {name: [] for name in workers if _read_reply(name, workers[name])}
    timings = dict.fromkeys(contenders)
    for _ in range(rounds):
        for name, seconds in durations.items():
            print(calls, file=workers[name].stdin, flush=True)
            new_seconds, peak_megabytes = _read_reply(name, workers[name])
            seconds += new_seconds
            timings[name] = Timing(1000 * statistics.median(seconds), peak_megabytes)
    for worker in workers.values():
        worker.communicate()
    return timings


def print_timings(title, timings):
    """Print each timing, and its ratio to the first."""
    print(f"\n{title}")
    baseline = next(iter(timings.values())).milliseconds
    for name, timing in timings.items():
        columns = "not installed"
        if timing:
            milliseconds, megabytes = timing
            decimals = 3 if milliseconds < 10 else 1
            ratio = milliseconds / baseline
            columns = f"{milliseconds:10.{decimals}f} ms  {ratio:5.2f}x  {megabytes:6.0f} MB"
        print(f"  {name:34}{columns}", flush=True)


def compare_contenders(title, contenders, threads=1, rounds=1, calls=1):
    print_timings(title, measure_contenders(contenders, threads, rounds, calls))


def compare_commands(title, commands, rounds=1):
    """Compare cold starts of Python. ``commands`` maps each name to the interpreter's arguments."""
    contenders = {
        name: Contender("side_by_side.ColdStart", {"arguments": list(map(str, arguments))})
        for name, arguments in commands.items()
    }
    compare_contenders(title, contenders, rounds=rounds)


def _read_reply(name, worker):
    line = worker.stdout.readline()
    if not line:
        raise RuntimeError(f"the contender {name!r} exited with status {worker.wait()}")
    return json.loads(line)


def _get_peak_megabytes(workload):
    if isinstance(workload, ColdStart):
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    # ru_maxrss would start at the parent process's size.
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _create_workload(function, arguments):
    """Return the callable to time, or ``None`` if a peer's library or program is not installed."""
    module_name, _, function_name = function.rpartition(".")
    try:
        return getattr(import_module(module_name), function_name)(**arguments)
    except NotInstalledError:
        return None
    except ModuleNotFoundError as error:
        if str(error.name).startswith("sb_espnet_ext"):
            raise
        return None


def _run_worker(function, arguments_json):
    """Reply whether the contender is installed, then to each number of calls with their times."""
    replies, sys.stdout = sys.stdout, sys.stderr
    workload = _create_workload(function, json.loads(arguments_json))
    if workload and not isinstance(workload, ColdStart):
        workload()  # warm-up: traces, compiles and fills caches
    print(json.dumps(workload is not None), file=replies, flush=True)
    for line in sys.stdin:
        seconds = []
        for _ in range(int(line)):
            start = time.perf_counter()
            result = workload()
            elapsed = time.perf_counter() - start
            seconds.append(result if isinstance(result, ReportedSeconds) else elapsed)
        print(json.dumps([seconds, _get_peak_megabytes(workload)]), file=replies, flush=True)


if __name__ == "__main__":
    # Contenders import this module by name, so the classes of __main__ would not match theirs.
    import_module("side_by_side")._run_worker(*sys.argv[1:])
