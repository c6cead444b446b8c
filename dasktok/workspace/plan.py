"""What a job is (its description and fingerprints), and the plan that cuts its input into tasks."""

import contextlib
import dataclasses
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dasktok.formats.manifest import Manifest, Unreadable, read_manifest
from dasktok.options import OPTIONS, as_flag
from dasktok.workspace.folder import FORMAT_VERSION, Workspace, load_sealed, new_id, sealed

MOST_LISTED = 8
# These options only say where something is, so they matter only if the content there differs.
ADDRESSES = (
    *("input", "revision", "transform", "chat_template", "decontaminate", "drop_ids"),
    *("tokenizer", "tokenizer_from", "vocab_file", "merge_file"),
)
# What may have changed behind an address, if nothing else differs.
CONTENTS = {
    "transform": "its code, or a value that it uses, has changed",
    "chat": "the template has changed",
    "decontaminate": "a benchmark has changed",
    "dedup_against": "one of those datasets has changed",
    "drop_ids": "the list has changed",
    "after": "one of those mixes has changed",
}


@dataclass(frozen=True)
class Description:
    options: dict[str, Any]
    inputs: tuple[tuple[str, int, str], ...]  # each file's name, size and version
    tokenizer: str  # the hash of its spec

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        inputs = tuple((input_file.source, input_file.size, input_file.version) for input_file in manifest.inputs)
        return cls(manifest.options, inputs, str(manifest.recipe.get("fingerprint")))

    def against(self, there: "Description") -> str:
        """How this job differs from the one that made what is there, as indented lines."""
        lines = [*self._options_against(there), *_files_against(self.inputs, there.inputs)]
        suspects = [f"{as_flag(name)}: {how}" for name, how in CONTENTS.items() if self.options.get(name)]
        suspects += ["one of the datasets has changed"] * ("weights" in self.options)  # which only a merge has
        lines = lines or [*suspects[:1], *(f"or {line}" for line in suspects[1:])]
        listed = lines[:MOST_LISTED] or [
            "no option or file differs, but dasktok or a library now treats them otherwise"
        ]
        more = [f"and {len(lines) - MOST_LISTED:,} more"] if lines[MOST_LISTED:] else []
        return "".join(f"\n  {line}" for line in (*listed, *more))

    def equals(self, there: "Description") -> bool:
        """Whether both describe one job. False if an option stands for content, such as code, that is not described."""
        is_same = (self.inputs, self.tokenizer) == (there.inputs, there.tokenizer)
        deciding = {name: value for name, value in self.options.items() if name not in ADDRESSES}
        differences = dataclasses.replace(self, options=deciding)._options_against(there)
        return is_same and not any(differences) and not any(map(self.options.get, CONTENTS))

    def only_adds_files(self, there: "Description") -> bool:
        return set(there.inputs) < set(self.inputs) and not any(self._options_against(there))

    def _options_against(self, there: "Description") -> Iterator[str]:
        # A dataset of an older release lacks some options.
        known = {name: option.default for name, option in OPTIONS.items()} | there.options
        values = {name: (_spelt(known.get(name)), _spelt(own)) for name, own in self.options.items()}
        differing = [name for name, (old, new) in values.items() if old != new]
        same_input, same_tokenizer = self.inputs == there.inputs, self.tokenizer == there.tokenizer
        unchanged = {
            "input": True,
            "revision": same_input,
            **dict.fromkeys(("transform", "chat_template", "decontaminate", "drop_ids"), False),
        }
        causes = [name for name in differing if name not in ADDRESSES or not unchanged.get(name, same_tokenizer)]
        for name in causes or (differing if same_input else ()):
            yield f"{as_flag(name)}: {values[name][0]} there, {values[name][1]} now"
        if not same_tokenizer and not {"tokenizer", "tokenizer_type", "vocab_file", "merge_file"} & set(differing):
            yield f"the tokenizer's content: {there.tokenizer[:12]} there, {self.tokenizer[:12]} now (SHA-256)"


def _spelt(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(_spelt, value)) or "not given"
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not given" if value is None else value if isinstance(value, str) else json.dumps(value)


def _files_against(now: Sequence[tuple[str, int, str]], there: Sequence[tuple[str, int, str]]) -> Iterator[str]:
    new, old = ({name: (size, version) for name, size, version in files} for files in (now, there))
    for name in dict.fromkeys(itertools.chain(new, old)):
        if name not in old or name not in new:
            yield f"{name}: an input {'now, but not there' if name in new else 'there, but not now'}"
        elif old[name][0] != new[name][0]:
            yield f"{name}: {old[name][0]:,} bytes there, {new[name][0]:,} now"
        elif old[name] != new[name]:
            yield f"{name}: written again, with the same size (version {old[name][1]} there, {new[name][1]} now)"
    if new == old and now != there:
        yield "the same input files, in another order or number"


@dataclass(frozen=True)
class Identity:
    """The fingerprint and description by which a rerun recognizes the finished output, or the first stage's shards."""

    fingerprint: str
    description: Description
    succeeds: str | None = None  # the fingerprint of a dataset that this one extends, and so may replace
    is_in_place: bool = False  # whether it is made from the dataset that it replaces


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
    now: str = ""  # the date that a chat template is given, which a rerun reuses

    def save(self, workspace: Workspace) -> None:
        workspace.store.write(workspace.plan(self.fingerprint), [sealed(self)])

    def after_mismatch(self, reason: str) -> "Plan":
        """Return the plan under a new id, so that no shard of the fast engine is reused."""
        return dataclasses.replace(self, id=new_id(), mismatch=reason)


def saved_plan(workspace: Workspace, fingerprint: str) -> Plan | None:
    return load_sealed(workspace.plan(fingerprint), Plan)


def earlier_time(workspace: Workspace) -> str | None:
    """Return the date that a chat template got in the unfinished run at this prefix, or else in the dataset there."""
    plans = (load_sealed(url, Plan) for url in workspace.plans())
    if times := [plan.now for plan in plans if plan and plan.now and plan.format_version == Plan.format_version]:
        return max(times)
    with contextlib.suppress(Unreadable):
        if (manifest := read_manifest(workspace.prefix)) and manifest.chat:
            return manifest.chat["time"]
    return None


def is_redoing(workspace: Workspace, plan: Plan | None) -> bool:
    """Whether the plan belongs to an unfinished `--overwrite` of a finished output, and is not a leftover."""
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
