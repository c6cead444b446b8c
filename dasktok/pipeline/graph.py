"""Running one stage on Dask: a window of tasks at a time, each fused into one, each released when it is done."""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from dask.delayed import Delayed, delayed
from dask.optimization import cull
from dask.task_spec import Task
from distributed import KilledWorker, as_completed, get_worker

from dasktok.clusters import Cluster
from dasktok.errors import ClusterError, DasktokError
from dasktok.pipeline.workspace import new_id

Item = TypeVar("Item")
Result = TypeVar("Result")

WINDOW = 500  # building delayeds takes quadratic time, and tasks in flight take the scheduler's memory


def step(function: Callable[..., Any], *values: Any) -> Callable[..., Delayed]:
    """`function` as a delayed with its first arguments bound, which keeps Dask from searching them for collections."""
    return delayed(functools.partial(_returning_failure, function, *values), name=f"step-{new_id()}")


def _returning_failure(function: Callable[..., Any], *values: Any) -> Any:
    # Raised, an expected failure would make the worker log a traceback.
    try:
        return function(*values)
    except DasktokError as error:
        return error


def stop_if_cancelled() -> None:
    """Dask never interrupts a running task, so a long one asks between batches."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled" or worker.status.name in ("closing", "closed"):
        raise ClusterError("A worker was told to stop.")


def fused(last: Delayed, key: tuple[str, int]) -> Task:
    """A delayed and the chain below it as one task, so that what they pass along never leaves the worker."""
    graph, chain, pending = last.dask, [], [last.key]
    while pending:
        if (name := pending.pop()) in graph:
            chain.append(_as_task(name, graph[name]))
            pending.extend(chain[-1].dependencies)
    return Task.fuse(*chain, key=key)


def _as_task(key: Any, node: Any) -> Any:
    return node.substitute({}, key=key) if hasattr(node, "dependencies") else Task(key, _value, node)


def _value(value: Any) -> Any:
    return value


def run_stage(
    cluster: Cluster,
    name: str,
    items: Sequence[Item],
    build: Callable[[Sequence[Item]], Sequence[Delayed]],
    heavy: bool = False,
    beneath: Mapping[Any, Any] | None = None,
) -> Iterator[tuple[int, Any]]:
    """Each item's position and result, as they finish. `items` may grow meanwhile.

    `name` is what the dashboard's bar shows. Tasks that are `heavy` carry data, so few are in flight at once.
    `beneath` is a graph that the tasks depend on, which is left unfused.
    """
    width, in_flight = (1, 2 * cluster.size) if heavy else (WINDOW, max(WINDOW, 4 * cluster.size))
    client, group = cluster.client, f"{name}-{new_id()}"
    running = as_completed(loop=client.loop, with_results=True, raise_errors=False)
    futures: dict[int, Any] = {}
    submitted = 0
    try:
        while futures or submitted < len(items):
            if submitted < len(items) and len(futures) < in_flight:
                keys = [(group, index) for index in range(submitted, min(submitted + width, len(items)))]
                delayeds = build(items[submitted : submitted + len(keys)])
                graph = {key: fused(last, key) for key, last in zip(keys, delayeds, strict=True)}
                if beneath:
                    graph |= cull(beneath, [needed for task in graph.values() for needed in task.dependencies])[0]
                window = client.get(graph, keys, sync=False, priority=_earlier_first)
                futures.update((future.key[1], future) for future in window)
                running.update(window)
                submitted += len(keys)
            elif not running.has_ready():
                cluster.check()
                time.sleep(0.01)
            for future, outcome in running.next_batch(block=False):
                result = _result(future, outcome)
                futures.pop(future.key[1]).release()
                yield future.key[1], result
    finally:
        for future in futures.values():
            future.release()


def _earlier_first(key: Any) -> int:
    return -key[1] if isinstance(key, tuple) and isinstance(key[1], int) else 0


def _result(future: Any, outcome: Any) -> Any:
    if isinstance(outcome, DasktokError):
        raise outcome
    if isinstance(outcome, BaseException):
        raise ClusterError(f"The scheduler dropped the run ({outcome}). Run the same command again to resume.")
    if future.status != "error":
        return outcome
    _, error, traceback = outcome
    if isinstance(error, KilledWorker):
        raise ClusterError(f"Workers keep dying on the task {future.key}. They may need more memory.")
    raise error.with_traceback(traceback)


def run_groups(
    cluster: Cluster,
    name: str,
    function: Callable[..., Result],
    groups: Sequence[Sequence[tuple]],
    on_done: Callable[..., None] = lambda *_: None,
) -> list[list[Result]]:
    """A stage of one delayed call for each tuple of arguments. The results are grouped and ordered as those were."""
    calls, results = [call for group in groups for call in group], {}
    for position, result in run_stage(cluster, name, calls, lambda window: [step(function, *c)() for c in window]):
        results[position] = result
        on_done(*calls[position])
    positions = iter(range(len(calls)))
    return [[results[next(positions)] for _ in group] for group in groups]
