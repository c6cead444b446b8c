"""Starting a build for the command line or for Python: with its accounts, its display and its workers."""

import dataclasses
from typing import TYPE_CHECKING, Any

from dasktok.display.build import BuildTracker
from dasktok.errors import UsageError
from dasktok.recipe.build import Request, build
from dasktok.recipe.result import Build
from dasktok.run.launch import StorageOptions, accessing, shown, workers_for
from dasktok.stages.tokenize.prepare import Loading

if TYPE_CHECKING:
    from dasktok.clusters.detach import Detached


def launch(
    request: Request, client: Any = None, storage_options: StorageOptions = None, loading: Loading | None = None
) -> "Build | Detached":
    running = request.recipe.running
    detaches = running.cluster.detach and not request.dry_run
    if detaches and (client is not None or storage_options):
        raise UsageError("A detached build outlives this process, so it can use neither a client nor storage_options.")
    tracker = BuildTracker(str(request.recipe.path))
    interval = 0 if request.dry_run or detaches else running.display.log_interval
    with (
        accessing(storage_options, request.addresses),
        shown(tracker, interval),
        workers_for(request.addresses, running.cluster.kind, client) as workers,
    ):
        if not detaches:
            return build(request, tracker, workers, loading)
        from dasktok.clusters.detach import detach_build

        build(dataclasses.replace(request, dry_run=True), tracker, None, loading)  # no mistake should wait in the queue
        flags = [flag for flag, is_on in (("--locked", request.locked), ("--overwrite", request.overwrite)) if is_on]
        return detach_build(running, [*flags, "--", request.recipe.address, *request.names])
