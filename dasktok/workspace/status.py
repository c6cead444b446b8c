"""How far a run is, from the store alone."""

import re
from dataclasses import dataclass

from dasktok.core.markup import Shown
from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.display.figures import Progress
from dasktok.errors import DatasetError
from dasktok.formats.manifest import ENDING, read_manifest
from dasktok.options.spelling import for_python
from dasktok.stores import absolute
from dasktok.workspace.folder import RECORDS, Workspace
from dasktok.workspace.lease import BEAT_SECONDS, newest_lease, watch_holder
from dasktok.workspace.plan import is_redoing, saved_plan

PATIENCE_SECONDS = 4 * BEAT_SECONDS


@dataclass(frozen=True)
class Status(Shown):
    """The fields are the keys of `--json`. `state` is `running`, `stopped` or `finished`."""

    output_prefix: str
    state: str
    alive: bool
    documents: int
    tokens: int
    share: float = 1.0  # of the input, in recorded shards
    partitions_done: int | None = None
    partitions: int | None = None
    stage: str | None = None
    seconds_left: float | None = None  # of the whole run, as an estimate
    bytes_per_second: float | None = None
    holder: str | None = None
    finished: str | None = None  # when the dataset that stands at the prefix was made
    error: str | None = None  # what stopped the run, if it failed

    def __str__(self) -> str:
        counts = f"{counted(self.documents, 'document')}, {readable_count(self.tokens)} tokens"
        if self.state == "finished":
            return f"{self.output_prefix}: finished at {self.finished}\n  {counts}"
        partitions = f" ({self.partitions_done:,} of {self.partitions:,} partitions)"
        lines = [
            f"{self.output_prefix}: {self.state}, {'at' if self.alive else 'last seen at'} the {self.stage} stage",
            f"  {self.share:.0%} of the input is recorded{partitions if self.partitions else ''}",
            f"  {counts} so far",
        ]
        if self.alive and self.bytes_per_second and self.seconds_left is not None:
            lines.append(f"  {readable_size(self.bytes_per_second)}/s, {readable_time(self.seconds_left)} left")
        lines.append(f"  {'held' if self.alive else 'was held'} by {self.holder}")
        if self.finished:
            lines.append(f"  the dataset of {self.finished} stands until this run is complete")
        if self.error:
            lines.append(f"It failed: {self.error}")
        return "\n".join(lines if self.alive else [*lines, "Run the same command again to go on."])

    def _text_in_python(self) -> str:
        return for_python(str(self))


def status_of(output_prefix: str) -> Status:
    prefix = absolute(output_prefix).rstrip("/").removesuffix(ENDING).removesuffix(".shards")
    workspace = Workspace(prefix)
    holder, alive = watch_holder(workspace, newest_lease(workspace), PATIENCE_SECONDS)
    manifest, plan = read_manifest(prefix), saved_plan(workspace, holder.plan) if holder else None
    holder_differs = holder and manifest and (holder.fingerprint != manifest.fingerprint or holder.error)
    if manifest and not holder_differs and not is_redoing(workspace, plan):
        return Status(prefix, "finished", False, manifest.documents, manifest.tokens, finished=manifest.created)
    if not holder:
        raise DatasetError(
            f"No run has written to {prefix} yet. Check that it is the job's --output-prefix. "
            "A detached run writes nothing until its job has started."
        )
    sizes = [sum(stop - start for _, start, stop in spans) for spans in plan.cuts] if plan else []
    urls = workspace.find(RECORDS, below=f"{plan.id}/records") if plan else ()
    recorded = {re.sub(r"-first\d+", "", url.rpartition("/")[2]) for url in urls}
    done = [size for index, size in enumerate(sizes) if f"{index:06}.json" in recorded]
    seen = holder.progress or Progress("start", 0, 0, 0, 0, 0.0, 0.0)
    return Status(
        prefix,
        "running" if alive else "stopped",
        alive,
        seen.documents,
        seen.tokens,
        share=sum(done) / max(1, sum(sizes)),
        partitions_done=len(done),
        partitions=len(sizes),
        stage=seen.stage,
        seconds_left=seen.seconds_left if alive else None,
        bytes_per_second=seen.rate if alive and seen.in_bytes else None,
        holder=str(holder),
        finished=manifest.created if manifest else None,
        error=holder.error,
    )
