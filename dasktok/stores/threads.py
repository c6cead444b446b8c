"""Many small requests at once, as each mostly waits."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
THREADS = 16


def in_parallel(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    items = list(items)
    if len(items) < 2:
        return list(map(call, items))
    with ThreadPoolExecutor(THREADS, "dasktok-store") as pool:
        return list(pool.map(call, items))
