"""Where a search runs: in this process, or if that would take longer than starting workers, on the cluster."""

import copy
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from dasktok.dataset.dataset import Dataset
from dasktok.dataset.find import Range
from dasktok.display.tracker import Tracker
from dasktok.options import ClusterOptions
from dasktok.stores import Access, Settings, current_access

if TYPE_CHECKING:
    from dasktok.clusters import Cluster

# What one core searches in about five seconds, by joining bytes and by decoding.
QUICK_TOKENS, DECODED_TOKENS = 300_000_000, 15_000_000


class Search(Protocol):
    """A search for a phrase, or for benchmarks. `tally` searches one of its `ranges`, and `found` sums up."""

    @property
    def datasets(self) -> list[Dataset]: ...
    @property
    def is_quick(self) -> bool: ...
    def with_datasets(self, change: Callable[[Dataset], Dataset]) -> "Search": ...
    def ranges(self, count: int) -> list[Range]: ...
    def tally(self, wanted: Range, checkpoint: Callable[[], None] = ...) -> Any: ...
    def found(self, tallies: Sequence[Any]) -> Any: ...


def needs_cluster(search: Search, is_asked_for: bool) -> bool:
    if search.datasets[0]._location.prefix.startswith("memory://"):  # no other process can see it
        return False
    return is_asked_for or _shares(search) > 1


def _shares(search: Search) -> int:
    return -(-sum(data.tokens for data in search.datasets) // (QUICK_TOKENS if search.is_quick else DECODED_TOKENS))


def on_cluster(search: Search, options: ClusterOptions, client: Any, tracker: Tracker) -> Any:
    # A small search should not wait for Dask to be imported.
    from dasktok.clusters import open_cluster

    with open_cluster(options, client) as cluster:
        # Each task loads the tokenizer, so there are only enough of them to keep the workers evenly busy.
        ranges = search.ranges(cluster.size * min(16, -(-_shares(search) // cluster.size) or 1))
        sent = search if cluster.is_private else search.with_datasets(_without_secrets)
        calls = [(sent, document_range) for document_range in ranges]
        return search.found(mapped_on(cluster, "find", _tally, calls, options, tracker))


def mapped_on(
    cluster: "Cluster",
    name: str,
    task: Callable[..., Any],
    calls: Sequence[tuple],
    options: ClusterOptions,
    tracker: Tracker,
) -> list[Any]:
    """Call `task` on the cluster with each tuple of arguments, outside any run."""
    from dasktok.clusters.base import plugged_in
    from dasktok.clusters.executor import Executor
    from dasktok.clusters.tasks import RunPlugin
    from dasktok.clusters.watchdog import Watchdog

    with (watchdog := Watchdog(cluster, tracker, options.stall_timeout)).watching():
        cluster.request(len(calls))
        tracker.begin(name, len(calls), "tasks")
        with plugged_in(cluster.client, RunPlugin(tracker.run_id, logging.WARNING)):
            executor = Executor(cluster, watchdog, lambda: None)
            return executor.call_groups(name, task, [calls], lambda *_: tracker.advance(1), heavy=True)[0]


def _without_secrets(data: Dataset) -> Dataset:
    """Copy the dataset without the secrets that it would carry in its `storage_options` when it is pickled."""
    given = {scheme: Settings(scheme, given=own).without_secrets().given for scheme, own in data._access.given.items()}
    return _with_access(data, Access(given))


def _with_access(data: Dataset, access: Access) -> Dataset:
    data = copy.copy(data)
    data._access = access
    return data


def _tally(search: Search, wanted: Range) -> Any:
    from dasktok.clusters.tasks import checkpoint

    return search.with_datasets(lambda data: _with_access(data, current_access())).tally(wanted, checkpoint)
