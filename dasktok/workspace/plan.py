"""The plan: how the first stage's input is cut into tasks. A job's first run saves it, and reruns adopt it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field

from dasktok.formats.manifest import Unreadable, read_manifest
from dasktok.workspace.description import Description, Identity
from dasktok.workspace.folder import FORMAT_VERSION, Workspace, load_sealed, new_id, sealed


@dataclass(frozen=True, kw_only=True)
class Plan:
    format_version: int = FORMAT_VERSION
    id: str = field(default_factory=new_id)  # names the folder of shards, so that shards of two plans never meet
    fingerprint: str = ""
    description: Description | None = None
    cuts: tuple[tuple[tuple[int, int, int], ...], ...]  # each partition's (file, start, stop)
    validation: float | None = None  # the share that its tasks hold out
    overwrite: bool = False  # whether it was made under --overwrite, which otherwise reuses no finished job's shards
    mismatch: str | None = None  # why this job may no longer use a fast engine
    unpack_above: int = 2**62  # a partition that turns out to own more stored bytes than this is spooled and shared
    spool_size: int = 0
    now: str = ""  # what a chat template is told of the time, which a rerun takes over

    def save(self, workspace: Workspace) -> None:
        workspace.store.write(workspace.plan(self.fingerprint), [sealed(self)])

    def after_mismatch(self, reason: str) -> "Plan":
        """The same cuts under a new id, which leaves every earlier shard behind."""
        return dataclasses.replace(self, id=new_id(), mismatch=reason)


def saved_plan(workspace: Workspace, fingerprint: str) -> Plan | None:
    return load_sealed(workspace.plan(fingerprint), Plan)


def earlier_time(workspace: Workspace) -> str | None:
    """What a chat template was told in the unfinished run at this prefix, or else for the dataset there."""
    plans = (load_sealed(url, Plan) for url in workspace.plans())
    if times := [plan.now for plan in plans if plan and plan.now and plan.format_version == Plan.format_version]:
        return max(times)
    with contextlib.suppress(Unreadable):
        if (manifest := read_manifest(workspace.prefix)) and manifest.chat:
            return manifest.chat["time"]
    return None


def is_redoing(workspace: Workspace, plan: Plan | None) -> bool:
    """For a job whose output stands: whether the plan is of an `--overwrite` under way, and not a mere leftover."""
    return bool(plan and plan.overwrite and not workspace.store.stat(workspace.journal))


def other_plans(workspace: Workspace, shards: Identity) -> Iterator[str]:
    """A warning for each unfinished job whose shards this one cannot use."""
    for url in set(workspace.plans()) - {workspace.plan(shards.fingerprint)}:
        other = load_sealed(url, Plan)
        how = shards.description.against(other.description) if other and other.description else ""
        yield (
            f"{workspace.folder} holds shards of another input, tokenizer or options. They are not used, and go when "
            f"this job is done.{how}"
        )
