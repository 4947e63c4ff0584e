"""Replays a decoder's step as a CUDA graph, which saves launching each of its kernels."""

import functools
import logging
from collections.abc import Callable

import torch
from torch import Tensor

logger = logging.getLogger(__name__)

Step = Callable[[], Tensor]

_verdicts: dict[torch.device, bool] = {}  # whether a device's first graph gave the eager step's result
_latest: dict[torch.device, torch.cuda.CUDAGraph] = {}  # which keeps alive the memory pool that all share


def usable(device: torch.device) -> bool:
    return device.type == "cuda" and _verdicts.get(device, True)


@functools.cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def capture(step: Step, device: torch.device) -> Step:
    """Record `step` as a graph. `torch.cuda.graph` also empties the allocator's cache, which is slow."""
    graph, stream, main = torch.cuda.CUDAGraph(), _stream(device), torch.cuda.current_stream(device)
    stream.wait_stream(main)
    with torch.cuda.device(device), torch.cuda.stream(stream):
        if device not in _latest:
            step()  # Libraries set up a stream's workspace on first use, which a capture does not allow.
        graph.capture_begin(_latest[device].pool() if device in _latest else None, "thread_local")
        try:
            output = step()
        finally:
            graph.capture_end()
    main.wait_stream(stream)
    _latest[device] = graph

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


class Replayer:
    """Runs one `step`, which must be repeatable: eagerly the first time, and afterwards as a graph.

    A device's first replay is checked against the eager step, on inputs that the capture did not see. If
    they differ, or the capture fails, that device stays eager.
    """

    def __init__(self) -> None:
        self._replay: Step | None = None

    def forget(self) -> None:
        """Drop the graph, because the step's tensors have changed their shapes."""
        self._replay = None

    def __call__(self, step: Step) -> Tensor:
        if self._replay and _verdicts.get(self._device):
            return self._replay()
        # The replay goes first, or it would find what the eager step had written.
        replayed = self._replay().clone() if self._replay and self._device not in _verdicts else None
        output = step()
        self._device: torch.device = output.device
        if replayed is not None:
            tolerance = 1e-3 if output.dtype == torch.float32 else 5e-2  # rules of thumb for rounding
            self._judge(torch.allclose(replayed, output, tolerance, tolerance), "it gives other results")
        elif _verdicts.get(self._device, True):
            try:
                self._replay = capture(step, self._device)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._judge(False, str(error).partition("\n")[0])
        return output

    def _judge(self, good: bool, reason: str) -> None:
        _verdicts[self._device] = good
        if not good:
            logger.warning("Decoding goes on without a CUDA graph, and more slowly: %s.", reason)
