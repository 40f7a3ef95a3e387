"""Training a launch-bound network by replaying its forward and backward pass as CUDA graphs.

One pair of graphs serves every batch that fits its buffers: unused frames and items are padding,
which the network ignores. ``replay_layers`` returns ``None`` wherever a replay could differ from
eager execution, and the caller then runs the layers itself.
"""

import gc
import logging
import math
import os
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from sb_espnet_ext.nnet.kernels.dispatch import can_use_triton, check_first_order
from sb_espnet_ext.nnet.kernels.verification import check_agreement, create_test_input
from sb_espnet_ext.nnet.padding import Padding
from sb_espnet_ext.nnet.replay_conditions import describe_layers, is_plain_training

logger = logging.getLogger(__name__)

GRAPHS_SWITCH = "SB_ESPNET_EXT_CUDA_GRAPHS"
MAX_CAPTURES = 32  # for each network, which bounds the start-up time
GROWTH_FACTOR = 1.25  # the minimum growth of an axis that a batch has outgrown
TEST_GRADIENT_SCALE = 2**-6  # keeps the first replay's gradients finite in fp16


class ReplayableLayers(NamedTuple):
    """The part of a network to replay. It draws no random numbers."""

    run: Callable[[Tensor, Padding], Tensor]  # [batch, time, features] to [batch, frames, channels]
    modules: Sequence[nn.Module]  # every module that ``run`` calls, or its parent
    module_types: Collection[type]  # the classes that are known to be safe to capture
    stride: int  # frames = ceil(time / stride)
    max_frames: int  # the limit of batch * time, which bounds the graphs' memory


class _LayerModule(nn.Module):
    """``ReplayableLayers`` as one module, for ``functional_call``."""

    def __init__(self, layers: ReplayableLayers) -> None:
        super().__init__()
        self.layers, self.run = nn.ModuleList(layers.modules), layers.run

    def forward(self, x: Tensor, counts: Tensor) -> Tensor:
        return self.run(x, Padding.from_counts(counts, x.shape[1]))


@contextmanager
def _capture_into(graph: torch.cuda.CUDAGraph, pool: Any, stream: Any) -> Iterator[None]:
    """``torch.cuda.graph`` without its device synchronization and cache flush."""
    was_collecting = gc.isenabled()
    gc.disable()  # destroying another graph during a capture would invalidate it
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            # thread_local lets a loader's thread pin memory meanwhile.
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                yield
            finally:
                graph.capture_end()
    finally:
        if was_collecting:
            gc.enable()
    torch.cuda.current_stream().wait_stream(stream)


class _Graphs:
    """The forward and the backward graph for inputs up to ``capacity``, and their buffers."""

    def __init__(
        self,
        layers: ReplayableLayers,
        parameters: list[Tensor],
        x: Tensor,
        capacity: tuple[int, int],
        previous: "_Graphs | None",
    ) -> None:
        self.capacity, self.stride = capacity, layers.stride
        self.x = create_test_input((*capacity, x.shape[2]), x.device).to(x.dtype)
        self.x.requires_grad_(x.requires_grad)
        self.counts = torch.full(capacity[:1], capacity[1], device=x.device)
        self.stream: Any = torch.cuda.Stream() if previous is None else previous.stream
        self.forward_graph, self.backward_graph = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()

        # Aliases share the parameters' memory but not their gradient hooks, such as DDP's. They
        # also keep that memory allocated, so an equal address always means the same tensor.
        module = _LayerModule(layers)
        aliases = {id(parameter): parameter.detach().requires_grad_() for parameter in parameters}
        self.state = {
            name: aliases.get(id(tensor), tensor.detach())
            for name, tensor in (*module.named_parameters(), *module.named_buffers())
        }
        leaves = [*aliases.values(), self.x] if x.requires_grad else list(aliases.values())
        dtype, is_autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")

        def run_forward(state: dict[str, Tensor]) -> Tensor:
            # A cached cast of a weight would be replayed with a stale value.
            with torch.autocast("cuda", dtype, is_autocast, cache_enabled=False):
                return torch.func.functional_call(module, state, (self.x, self.counts))

        def run_backward(y: Tensor) -> tuple[Tensor, Tensor | None]:
            # retain_graph preserves the activations, so the backward graph can be replayed twice.
            with torch.autocast("cuda", enabled=False):
                grads = torch.autograd.grad(y, leaves, self.y_grad, retain_graph=True)
                flat_grad = torch.cat([grad.flatten() for grad in grads[: len(parameters)]])
            return flat_grad, grads[-1] if x.requires_grad else None

        with torch.autograd.set_multithreading_enabled(False):
            # The warm-up compiles the kernels, and must not update the running statistics.
            buffer_copies = {name: buffer.clone() for name, buffer in module.named_buffers()}
            y = run_forward(self.state | buffer_copies)
            self.y_grad = create_test_input(y.shape, y.device).to(y.dtype) * TEST_GRADIENT_SCALE
            expected = y.detach(), run_backward(y)[0], *buffer_copies.values()
            del y
            pool = None if previous is None else previous.forward_graph.pool()
            with _capture_into(self.forward_graph, pool, self.stream):
                y = run_forward(self.state)
            with _capture_into(self.backward_graph, self.forward_graph.pool(), self.stream):
                self.flat_grad, self.x_grad = run_backward(y)
        self.y = y.detach()
        self._verify_replay(list(module.buffers()), expected)

    def _verify_replay(self, buffers: list[Tensor], expected: Sequence[Tensor]) -> None:
        """Raise unless a replay reproduces the warm-up's output, gradients and ``buffers``."""
        originals = [buffer.clone() for buffer in buffers]
        try:
            self.forward_graph.replay()
            self.backward_graph.replay()
            check_agreement([self.y, self.flat_grad, *buffers], expected)
        finally:
            for buffer, original in zip(buffers, originals, strict=True):
                buffer.data.copy_(original)  # autograd sees no modification


@dataclass
class _ReplayState:
    graphs: _Graphs | None = None
    signature: list[Any] | None = None  # of the network and the settings at the capture
    capture_count: int = 0
    pending_backward: StorageWeakRef | None = None  # expires once the activations may be reused


# Outside the modules, so that copies and pickles of a network hold no graph.
_states: weakref.WeakKeyDictionary[nn.Module, _ReplayState] = weakref.WeakKeyDictionary()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, state: _ReplayState, counts: Tensor | None, x: Tensor, *parameters: Tensor
    ) -> Tensor:
        graphs = state.graphs
        assert graphs is not None
        batch, time, _ = x.shape
        graphs.x[:batch, :time] = x
        if counts is None:
            graphs.counts[:batch].fill_(time)
        else:
            graphs.counts[:batch] = counts
        graphs.counts[batch:].zero_()
        graphs.forward_graph.replay()
        # Autograd frees a saved tensor exactly when no backward pass can follow. Saving the
        # parameters makes it reject an in-place update before that pass, as in eager mode.
        token = torch.empty(1, device="cpu")
        state.pending_backward = StorageWeakRef(token.untyped_storage())
        ctx.save_for_backward(token, *parameters)
        ctx.graphs, ctx.time = graphs, time
        return graphs.y[:batch, : math.ceil(time / graphs.stride)].clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        check_first_order()
        _, *parameters = ctx.saved_tensors
        graphs, (batch, frames, _) = ctx.graphs, grads[0].shape
        graphs.y_grad.zero_()[:batch, :frames] = grads[0]
        graphs.backward_graph.replay()
        # Copies, because a gradient is accumulated in place and outlives the next replay.
        x_grad = None if graphs.x_grad is None else graphs.x_grad[:batch, : ctx.time].clone()
        flat_grad = graphs.flat_grad.clone()
        return None, None, x_grad, *torch._utils._unflatten_dense_tensors(flat_grad, parameters)


def _grow_axis(capacity: int, size: int) -> int:
    return capacity if size <= capacity else max(size, math.ceil(capacity * GROWTH_FACTOR))


def replay_layers(
    network: nn.Module, layers: ReplayableLayers, x: Tensor, padding: Padding | None
) -> Tensor | None:
    """Return ``layers.run(x, padding)`` from a graph replay, or ``None`` if that is not safe.

    Arguments
    ---------
    network : torch.nn.Module
        The owner of the layers. The graphs are freed with it.
    layers : ReplayableLayers
        The layers to replay.
    x : torch.Tensor
        The input, ``[batch, time, features]``.
    padding : Padding, optional
        The padding of ``x``.
    """
    is_enabled = x.is_cuda and can_use_triton(x) and os.environ.get(GRAPHS_SWITCH) != "0"
    if not (is_enabled and is_plain_training(network, x)):
        return None
    state = _states.setdefault(network, _ReplayState())
    if state.pending_backward is not None and not state.pending_backward.expired():
        return None
    description = describe_layers(layers.modules, layers.module_types, x)
    if description is None:
        return None
    signature, parameters = description
    previous = state.graphs if signature == state.signature else None
    capacity = x.shape[0], x.shape[1]
    if previous is not None:
        batch, time = map(_grow_axis, previous.capacity, capacity)
        capacity = batch, time
    with torch.cuda.device(x.device):
        if previous is None or capacity != previous.capacity:
            if state.capture_count >= MAX_CAPTURES or math.prod(capacity) > layers.max_frames:
                return None
            state.capture_count += 1
            try:
                state.graphs = _Graphs(layers, parameters, x, capacity, previous)
            except RuntimeError as error:
                logger.warning("CUDA graph capture failed, so training is eager: %r", error)
                state.capture_count = MAX_CAPTURES
                return None
            state.signature = signature
        return _Replay.apply(state, None if padding is None else padding.counts, x, *parameters)


def count_captures(network: nn.Module) -> int:
    """Return how often the graphs of ``network`` have been captured."""
    return _states[network].capture_count if network in _states else 0
