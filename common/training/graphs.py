"""Capturing CUDA graphs: of a network alone, or of a whole pass from raw batch to gradients."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from common.training.task import Batch

Pass = Callable[[Batch, float | Tensor], Tensor]
_WARM_UP_PASSES = 3


def capture_network(network: nn.Module, images: Tensor) -> Any:
    # Capturing replaces a module's `forward`; the wrapper leaves the network its own.
    return torch.cuda.make_graphed_callables(nn.Sequential(network), (images,), allow_unused_input=True)


def capture_pass(run: Pass, example: Batch) -> Pass:
    """`run` must add to gradients that exist already, since the graph keeps their addresses."""
    inputs = {name: value.clone() for name, value in example.items()}
    weight = torch.ones((), device="cuda")
    # Libraries set up their workspaces in the first passes, which cannot happen inside a capture.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARM_UP_PASSES):
            run(inputs, weight)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = run(inputs, weight)

    def replay(batch: Batch, share: float | Tensor) -> Tensor:
        for name, value in batch.items():
            inputs[name].copy_(value)
        weight.fill_(share)
        graph.replay()
        return loss.clone()

    return replay
