"""Shapes and timing that the benchmarks share."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {"small": (8192, 256, 3, 4), "paper": (60032, 1024, 6, 8)}  # vocabulary, width, layers, heads


def take_turns(contenders: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, list[float]]:
    """Seconds for each call after one warm-up. Contenders alternate, so a slow spell hits them alike."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(repeats + 1):
        for name, call in contenders.items():
            start = time.perf_counter()
            call()
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: seconds[1:] for name, seconds in times.items()}


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f})"
