"""Where a search runs: in this process, or if that would take longer than starting workers, on the cluster."""

import copy
import dataclasses
import logging
from typing import Any

from dasktok.dataset.find import Found, Search, SearchCounts
from dasktok.display.tracker import Tracker
from dasktok.options import ClusterOptions
from dasktok.stores import Access, Settings, current_access

# What one core searches in about five seconds, by joining bytes and by decoding.
QUICK_TOKENS, DECODED_TOKENS = 300_000_000, 15_000_000


def needs_cluster(search: Search, is_asked_for: bool) -> bool:
    if search.data._location.prefix.startswith("memory://"):  # no other process can see it
        return False
    return is_asked_for or _shares(search) > 1


def _shares(search: Search) -> int:
    return -(-search.data.tokens // (QUICK_TOKENS if search.is_quick else DECODED_TOKENS))


def on_cluster(search: Search, options: ClusterOptions, client: Any, tracker: Tracker) -> Found:
    # A small search should not wait for Dask to be imported.
    from dasktok.clusters import open_cluster
    from dasktok.clusters.base import plugged_in
    from dasktok.clusters.executor import Executor
    from dasktok.clusters.tasks import RunPlugin
    from dasktok.clusters.watchdog import Watchdog

    with open_cluster(options, client) as cluster:
        # Each task loads the tokenizer, so there are only enough of them to keep the workers evenly busy.
        ranges = search.ranges(cluster.size * min(16, -(-_shares(search) // cluster.size) or 1))
        sent = search if cluster.is_private else _without_secrets(search)
        watchdog = Watchdog(cluster, tracker, options.stall_timeout)
        with watchdog.watching():
            cluster.request(len(ranges))
            tracker.begin("find", len(ranges), "tasks")
            with plugged_in(cluster.client, RunPlugin(tracker.run_id, logging.WARNING)):
                calls = [(sent, *document_range) for document_range in ranges]
                executor = Executor(cluster, watchdog, lambda: None)
                (tallies,) = executor.call_groups("find", _tally, [calls], lambda *_: tracker.advance(1), heavy=True)
    return search.found(tallies)


def _without_secrets(search: Search) -> Search:
    """Copy the search without secrets, which a pickled dataset would carry in its `storage_options`."""
    data = copy.copy(search.data)
    given = {scheme: Settings(scheme, given=own).without_secrets().given for scheme, own in data._access.given.items()}
    data._access = Access(given)
    return dataclasses.replace(search, data=data)


def _tally(search: Search, start: int, stop: int) -> SearchCounts:
    from dasktok.clusters.tasks import checkpoint

    search.data._access = current_access()
    return search.tally(start, stop, checkpoint)
