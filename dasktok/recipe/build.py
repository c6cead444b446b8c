"""Builds what is stale. Each dataset is an ordinary run, on a thread of its own, and all share one cluster."""

import contextlib
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from dasktok.clusters import Cluster, open_cluster
from dasktok.dataset.card import write_card
from dasktok.display.build import BuildTracker
from dasktok.display.dashboard import on_dashboard
from dasktok.display.logs import LogFiles, keeping_logs, noting_warnings
from dasktok.display.scope import Scope, raise_if_cancelled, within
from dasktok.errors import Cancelled, DasktokError, DatasetError
from dasktok.formats.manifest import CARD_ENDING, ENDING, Manifest, Provenance, read_manifest
from dasktok.options.job import without_effect
from dasktok.options.spelling import for_recipe
from dasktok.recipe import lock as locks
from dasktok.recipe.recipe import Mistakes, RecipeFile
from dasktok.recipe.result import Build
from dasktok.recipe.staleness import Step, Survey, refuse_changes
from dasktok.recipe.tokenizers import Tokenizers
from dasktok.run.runner import Hosting, forecast_pipeline, is_finished_by, run_pipeline
from dasktok.run.search import mapped_on
from dasktok.stages.base import Runtime
from dasktok.stages.tokenize.prepare import Loading
from dasktok.stores import ThreadPool
from dasktok.stores.access import in_parallel
from dasktok.workspace.folder import Workspace

log = logging.getLogger(__name__)

LEAST_AT_ONCE, MOST_AT_ONCE = 6, 32  # datasets
READ_ON_THE_DRIVER = 500_000_000  # bytes of one source, for their checksums


@dataclasses.dataclass(frozen=True)
class Request:
    recipe: RecipeFile
    names: Sequence[str] = ()
    dry_run: bool = False
    locked: bool = False
    overwrite: bool = False

    @property
    def addresses(self) -> list[str]:
        return [address for target in self.recipe.targets.values() for address in target.job.addresses]


def build(request: Request, tracker: BuildTracker, client: Any = None, loading: Loading | None = None) -> Build:
    """`loading` gives the tokenizer of the first dataset."""
    recipe, targets = request.recipe, request.recipe.needed_for(request.names)
    recipe.running.log_settings()
    for warning in without_effect(recipe.running, has_cluster=client is not None):
        log.warning("%s", warning)
    lock, tokenizers = (
        locks.read_lock(recipe, request.locked),
        Tokenizers((targets[0].job, loading) if loading else None),
    )
    survey, cancelled = Survey(recipe, lock, request.locked, request.overwrite, tokenizers), threading.Event()
    scopes = {
        target.name: Scope(tracker.add(target.name).run_id, cancelled, target.name, tracker.run_id)
        for target in targets
    }
    with (
        keeping_logs(None if request.dry_run else recipe.running.display.log_dir) as logs,
        open_cluster(recipe.running.cluster, client) as cluster,
    ):
        if not request.dry_run and not all(map(_has_manifest, (target.job.output.prefix for target in targets))):
            cluster.warm_up()  # the workers start while the inputs are listed and the tokenizers load
        builder = _Builder(survey, survey.steps(targets, scopes), cluster, tracker, logs)
        if request.locked:
            builder.check_inputs()
        if request.dry_run:
            builder.estimate()
        else:
            with builder.locking():
                builder.run(cancelled)
    return builder.result(request.dry_run)


def _has_manifest(prefix: str) -> bool:
    return bool(Workspace.at(prefix).store.stat(prefix + ENDING))


class _Builder:
    def __init__(
        self, survey: Survey, steps: dict[str, Step], cluster: Cluster, tracker: BuildTracker, logs: LogFiles | None
    ) -> None:
        self._survey, self._steps, self._cluster, self._tracker, self._logs = survey, steps, cluster, tracker, logs
        self._summaries: dict[str, dict[str, Any]] = {name: {} for name in steps}
        self._size = sum(step.size for step in steps.values() if step.reason)
        self._locked = dict(survey.lock.datasets)
        self._showing, self._starting = contextlib.ExitStack(), threading.Lock()
        for step in steps.values():
            tracker.set(step.name, "waiting" if step.reason else "fresh", step.reason and for_recipe(step.reason))

    def check_inputs(self) -> None:
        """With `--locked`, compare the inputs' contents with the lock, and the checksums of the datasets that stand."""
        mistakes = Mistakes()
        for step in self._steps.values():
            with mistakes.noting(step.target.entry):
                locked = self._locked[step.name]
                if step.first:
                    refuse_changes(list(locks.differences(self._versions(step), locked.inputs)))
                if step.manifest and not step.reason:
                    self._check_files(step, step.manifest)
        mistakes.raise_any()

    def _versions(self, step: Step) -> dict[str, str]:
        tracker = self._tracker.parts[step.name]
        on_cluster = functools.partial(mapped_on, self._cluster, options=step.job.cluster, tracker=tracker)
        return locks.versions_of(self._survey.inputs_of(step), self._crcs(step, on_cluster))

    def _crcs(self, step: Step, on_cluster: Callable[..., list]) -> dict[str, str]:
        """The checksums of a source's input files. None is read twice, nor one that the standing manifest has."""

        def checksums(ranges: Sequence[tuple[str, int, int]]) -> Sequence[tuple[int, int]]:
            if sum(stop - start for _, start, stop in ranges) <= READ_ON_THE_DRIVER:
                return in_parallel(lambda own: locks.checksum_of_range(*own), ranges)
            return on_cluster("checksum", locks.checksum_of_range, ranges)

        if step.crcs is None:
            files, inputs = step.first.files if step.first else (), step.manifest.inputs if step.manifest else ()
            stored = {(file.source, file.size, file.version): file.crc32 for file in inputs if file.version}
            known = {file.name: crc for file in files if (crc := stored.get((file.name, file.size, file.version)))}
            step.crcs = known | locks.crcs_of([file for file in files if file.name not in known], checksums)
        return step.crcs

    def _annotated(self, step: Step, provenance: Provenance, runtime: Runtime) -> Provenance:
        crcs = self._crcs(step, runtime.map)
        inputs = tuple(dataclasses.replace(file, crc32=crcs.get(file.source, file.crc32)) for file in provenance.inputs)
        return dataclasses.replace(provenance, inputs=inputs, built=self._survey.stamp_of(step))

    def _check_files(self, step: Step, manifest: Manifest) -> None:
        if self._survey.is_locked and (
            changed := list(locks.differences(locks.files_of(manifest), self._locked[step.name].files))
        ):
            raise DatasetError(
                f"Its files do not have the lock's checksums: {locks.listed(changed)}. A `transform` or a library's "
                "version may differ from those that wrote the lock. Build without --locked to accept the result."
            )

    def estimate(self) -> None:
        for step in self._steps.values():
            with self._noting_failure(step):
                if self._is_skipped(step):
                    continue
                if step.failure:
                    raise step.failure
                if step.reason and step.first:
                    found = forecast_pipeline(step.first, self._cluster)
                    self._summaries[step.name] = {"estimate": dataclasses.asdict(found)}
                if step.reason:
                    self._tracker.set(step.name, "stale")
                else:
                    self._summaries[step.name] = dataclasses.asdict(step.report())

    @contextlib.contextmanager
    def locking(self) -> Iterator[None]:
        """However the build ends, the lock file then has the datasets that were finished."""
        try:
            yield
        finally:
            if not self._survey.is_locked and self._locked:
                locks.write_lock(self._survey.recipe, self._locked)

    def run(self, cancelled: threading.Event) -> None:
        waiting, running = dict(self._steps), dict[Future[None], str]()
        at_once = min(MOST_AT_ONCE, max(LEAST_AT_ONCE, self._cluster.size))
        with self._showing, ThreadPool(at_once, "dasktok-build") as pool:
            try:
                while waiting or running:
                    # Batch jobs are kept for the datasets to come, as new ones would have to queue.
                    self._cluster.expect("build", self._cluster.size * any(step.reason for step in waiting.values()))
                    unfinished = {*waiting, *running.values()}
                    ready = [step for step in waiting.values() if unfinished.isdisjoint(step.target.needs.values())]
                    for step in ready[: at_once - len(running)]:
                        running[pool.submit(self._build, waiting.pop(step.name))] = step.name
                    for done in wait(running, 0.5, FIRST_COMPLETED).done:
                        del running[done]
                        done.result()
                    raise_if_cancelled()
            finally:
                cancelled.set()
                self._cluster.expect("build", 0)
            self._tracker.end(has_failed=any("error" in summary for summary in self._summaries.values()))

    def _is_skipped(self, step: Step) -> bool:
        needed = filter(None, step.target.needs.values())
        if lacking := [name for name in needed if self._tracker.state_of(name) in ("failed", "skipped")]:
            self._tracker.set(step.name, "skipped", f"it needs {' and '.join(lacking)}")
        return bool(lacking)

    @contextlib.contextmanager
    def _noting_failure(self, step: Step) -> Iterator[None]:
        """A dataset's failure is its own, and the others go on."""
        try:
            with within(step.scope):
                yield
        except Cancelled:
            raise
        except Exception as error:
            is_expected = isinstance(error, DasktokError)
            message = for_recipe(str(error)) if is_expected else f"An unexpected {type(error).__name__}."
            self._summaries[step.name] = {"error": message}
            self._tracker.set(step.name, "failed", error=message)
            log.error("%s failed: %s", step.name, message, exc_info=None if is_expected else error)

    def _build(self, step: Step) -> None:
        with self._noting_failure(step):
            if self._is_skipped(step):
                return
            if step.failure:
                raise step.failure
            pipeline = dataclasses.replace(step.pipeline(), annotate=functools.partial(self._annotated, step))
            if not step.reason and step.manifest and not is_finished_by(pipeline, step.manifest):
                step.reason = "a dataset that it needs came out otherwise"
            if step.reason:
                self._tracker.set(step.name, "running", for_recipe(step.reason))
            job = step.job.replace(overwrite=bool(step.reason and (step.manifest or self._survey.overwrite)))
            if step.first:
                step.first.beside = self._size - step.size
            approve = functools.partial(self._check_files, step)
            hosting = Hosting(self._cluster, self._logs, self._on_dashboard, approve)
            with (tracker := self._tracker.parts[step.name]).ending(), noting_warnings(tracker):
                report = run_pipeline(job, pipeline, tracker, hosting)
            self._finish(step)
            self._summaries[step.name] = dataclasses.asdict(report)
            self._tracker.set(step.name, "built" if step.reason else "fresh")

    def _on_dashboard(self, *_: object) -> contextlib.AbstractContextManager[None]:
        """The first dataset that needs the cluster puts the whole build on its dashboard."""
        with self._starting, within(Scope(self._tracker.run_id)):
            if not self._tracker.has_cluster:
                cluster, self._tracker.has_cluster = self._cluster, True
                self._tracker.queue_state = cluster.queue_state
                log.info("Cluster    %s", cluster.describe())
                self._showing.enter_context(
                    on_dashboard(cluster.client, self._tracker, cluster.dashboard, cluster.tunnel)
                )
        return contextlib.nullcontext()

    def _finish(self, step: Step) -> None:
        """Write the dataset's card, and its entry for the lock file."""
        manifest, earlier = read_manifest(step.workspace.prefix), self._locked.get(step.name)
        if not manifest:
            raise DatasetError(f"{step.workspace.prefix} was removed during the build. Run the same command again.")
        if step.reason or not step.workspace.store.stat(step.workspace.prefix + CARD_ENDING):
            write_card(step.workspace.prefix, manifest)
        if not self._survey.is_locked:
            entry = self._survey.entry_of(step, earlier)
            entry.inputs, entry.files = self._versions(step), locks.files_of(manifest)
            self._locked[step.name] = entry

    def result(self, dry_run: bool) -> Build:
        states = {row.name: row for row in self._tracker.rows()}
        datasets = {
            name: {"state": states[name].state, "reason": states[name].reason, "output_prefix": step.workspace.prefix}
            | self._summaries[name]
            for name, step in self._steps.items()
        }
        wanted = "stale" if dry_run else "built", "fresh", "failed", "skipped"
        built, fresh, failed, skipped = ([name for name, row in states.items() if row.state == own] for own in wanted)
        seconds = round(self._tracker.seconds, 3)
        return Build(str(self._survey.recipe.path), dry_run, built, fresh, failed, skipped, datasets, seconds)
