"""Stops glibc from handing a step's memory back to the system, only to fault it in again at the next."""

import ctypes
import functools
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


@functools.cache
def keep_freed_memory() -> None:
    """This holds for the whole process, so a user's own settings of malloc are left alone."""
    # Arrow's allocator would reserve a gigabyte at once, which counts against a cluster's `ulimit`.
    os.environ.setdefault("MIMALLOC_ARENA_RESERVE", "64MiB")
    if platform.libc_ver()[0] != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_TRIM_THRESHOLD, 2**30)
    for size in (2**25, 2**28):  # Older versions refuse the second.
        mallopt(M_MMAP_THRESHOLD, size)
