"""Shapes, timing and memory, which the benchmarks share."""

import multiprocessing
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from hf_runmt.cli.allocator import keep_freed_memory

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SHAPES = {"small": (8192, 256, 3, 4), "paper": (60032, 1024, 6, 8)}  # vocabulary, width, layers, heads
SHAPE = "paper" if DEVICE == "cuda" else "small"
ALONE = os.environ.get("BENCHMARK_ALONE")  # Set in a process that runs one contender, for its peak memory.
keep_freed_memory()  # as our command does. The peers in this process gain from it too.


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}-{max(seconds):.2f})"


def peak_megabytes() -> float:
    if DEVICE == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *args).result()


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(now())


def race(
    case: str, contenders: Mapping[str, Callable[[], object]], repeats: int, memory: bool = False
) -> None:
    """Print each call's seconds after one warm-up, and how the first compares with the best of the others.

    Contenders alternate, so a slow spell hits them alike. With `memory`, the first and that best one each
    run once more, in a new process.
    """
    if ALONE:
        for name, call in contenders.items():
            if f"{case}/{name}" == ALONE:
                call()
                print(f"{peak_megabytes():.0f}")
                sys.exit()
        return
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for repeat in range(repeats + 1):
        for name, call in contenders.items():
            start = now()
            call()
            times[name] += [now() - start] if repeat else []
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    ours, *peers = contenders
    best = min(peers, key=medians.__getitem__)
    cells = {name: f"{name} {summary(seconds)}" for name, seconds in times.items()}
    for name in (ours, best) if memory else ():
        environment = os.environ | {"BENCHMARK_ALONE": f"{case}/{name}"}
        printed = subprocess.check_output([sys.executable, *sys.argv], env=environment, text=True)
        cells[name] += f" in {printed.split()[-1]} MB"
    print(f"{case}: {medians[best] / medians[ours]:.2f}x; {'; '.join(cells.values())}", flush=True)
