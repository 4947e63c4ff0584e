"""Runs a CPU's decodes side by side. A step's operations are too small to share well among threads."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import torch

MOST_WORKERS = 4  # threads. More would wait for the interpreter's lock.


def worker_count() -> int:
    return min(torch.get_num_threads(), MOST_WORKERS)


@functools.cache
def _pool(workers: int, threads: int, process: int) -> ThreadPoolExecutor:
    """Workers that share out torch's `threads`. Torch gives a new thread the last count that was set."""
    started = threading.Barrier(workers)

    def start(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would undo the next line.
        torch.set_num_threads(threads // workers)
        started.wait()

    pool = ThreadPoolExecutor(workers, "hf_runmt")
    list(pool.map(start, range(workers)))
    torch.set_num_threads(threads)
    return pool


def side_by_side[Job](work: Callable[[Job], None], jobs: Sequence[Job]) -> None:
    """Run `work` on each job in worker threads, with no gradients and with the caller's autocast."""
    kind, enabled = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def run(job: Job) -> None:
        with torch.no_grad(), torch.autocast("cpu", kind, enabled):
            work(job)

    pool = _pool(worker_count(), torch.get_num_threads(), os.getpid())
    futures = [pool.submit(contextvars.copy_context().run, run, job) for job in jobs]
    try:
        for future in futures:
            future.result()
    finally:
        wait([future for future in futures if not future.cancel()])
