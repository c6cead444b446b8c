"""Wall time and peak memory of a command and the processes that it starts."""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Measurement:
    seconds: float
    driver_bytes: int
    largest_child_bytes: int
    stdout: str
    total_bytes: int  # the most that all processes held at once


def measure(command: Sequence[object]) -> Measurement:
    words = [str(word) for word in command]
    peaks: dict[int, int] = {}
    total = 0
    started = time.perf_counter()
    with (
        psutil.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver,
        ThreadPoolExecutor(1) as pool,
    ):
        output = pool.submit(driver.communicate)
        while not wait([output], POLL_SECONDS).done:
            with suppress(psutil.Error, OSError):  # a process may end between two looks at it
                processes = (driver, *driver.children(recursive=True))
                for process in processes:
                    peaks[process.pid] = max(peaks.get(process.pid, 0), _peak_bytes(process))
                total = max(total, sum(process.memory_info().rss for process in processes))
        seconds = time.perf_counter() - started
    stdout, stderr = output.result()
    if driver.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{stderr[-4000:]}")
    return Measurement(seconds, peaks.pop(driver.pid, 0), max(peaks.values(), default=0), stdout, total)


def _peak_bytes(process: psutil.Process) -> int:
    """Linux keeps a high-water mark, which also covers the time between polls."""
    status = Path(f"/proc/{process.pid}/status").read_text() if psutil.LINUX else ""
    mark = re.search(r"VmHWM:\s*(\d+) kB", status)
    return int(mark[1]) * 1024 if mark else process.memory_info().rss
