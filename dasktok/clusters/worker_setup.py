"""Dask preloads this in each worker that dasktok starts."""

import contextlib
import ctypes
import signal
from typing import Any

from dasktok.clusters.dask_internals import close_http_port, never_pause, slow_down_ticks

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


def dask_setup(worker: Any) -> None:
    close_http_port(worker)
    never_pause(worker)
    slow_down_ticks(worker)
    if not worker.nanny:  # the process may be the user's own
        return
    # Dask's nanny has glibc give freed memory straight back, so each batch's buffers would be faulted in anew.
    with contextlib.suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_ARENA_MAX, 1)  # or what one thread has freed is of no use to the next
    # Jupyter interrupts the kernel's whole process group, even for a cell that has nothing to do with the run.
    with contextlib.suppress(ValueError):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
