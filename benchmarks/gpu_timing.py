"""Time workloads on a GPU in alternating rounds, and measure their peak memory."""

import gc
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch

WARMUP_STEPS = 5
STEPS_PER_SAMPLE = 4  # the period of TDNN-F's constraint, so that every sample includes it
SAMPLES_PER_ROUND = 2
ROUND_COUNT = 4


def count_idle_graph_bytes():
    """Return the memory that CUDA graphs reserve, which the allocator does not count as in use."""
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if any(segment["segment_pool_id"])
    )


class LocalRunner:
    """Runs the step that ``create_step()`` returns in this process."""

    def __init__(self, create_step):
        # cuBLAS allocates a workspace for each thread once; charge it to no workload.
        matrix = torch.ones(16, 16, device="cuda", requires_grad=True)
        torch.addmm(matrix[0], matrix, matrix).sum().backward()
        gc.collect()
        torch.cuda.empty_cache()
        baseline = torch.cuda.memory_allocated() + count_idle_graph_bytes()
        torch.manual_seed(0)
        self.step = create_step()
        for _ in range(WARMUP_STEPS):
            self.step()
        torch.cuda.reset_peak_memory_stats()
        self.step()
        self.peak_bytes = torch.cuda.max_memory_allocated() + count_idle_graph_bytes() - baseline

    def time_round(self):
        """Return samples of a step's milliseconds, and the peak memory in bytes."""
        samples = []
        self.step()
        torch.cuda.synchronize()
        for _ in range(SAMPLES_PER_ROUND):
            start = time.perf_counter()
            for _ in range(STEPS_PER_SAMPLE):
                self.step()
                torch.cuda.synchronize()  # as both toolkits do, by reading the loss
            samples.append(1000 * (time.perf_counter() - start) / STEPS_PER_SAMPLE)
        return samples, self.peak_bytes


_worker_runners = []


def _start_worker(create_step):
    _worker_runners.append(LocalRunner(create_step))


def _time_worker_round():
    return _worker_runners[0].time_round()


class ProcessRunner:
    """A ``LocalRunner`` in its own process, so that several workloads compile in parallel."""

    def __init__(self, create_step):
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.ready = self.executor.submit(_start_worker, create_step)

    def time_round(self):
        self.ready.result()
        return self.executor.submit(_time_worker_round).result()


def print_comparison(title, runners):
    """Time ``runners``, by name, and print each one's speed relative to the first."""
    samples, peak_bytes = {name: [] for name in runners}, {}
    for _ in range(ROUND_COUNT):
        for name, runner in runners.items():
            round_samples, peak_bytes[name] = runner.time_round()
            samples[name] += round_samples
    medians = {name: statistics.median(values) for name, values in samples.items()}
    reference = next(iter(medians.values()))
    print(f"\n{title}")
    for name, median in medians.items():
        figures = f"{median:8.2f} ms {reference / median:6.2f}x {peak_bytes[name] / 1e6:7.0f} MB"
        print(f"  {name:32}{figures}", flush=True)
