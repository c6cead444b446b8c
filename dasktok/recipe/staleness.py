"""Checks a recipe against its inputs and against what stands, and finds what is stale and why. It writes nothing.

Each dataset has a key: a hash of its options, its input and the keys of the datasets that it needs. A build stores the
key in the manifest. So what is stale is known before anything is built, even if its sources are yet to be made.
"""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dasktok.core.stored import fingerprint
from dasktok.dataset.locate import locate
from dasktok.dataset.report import Report, make_report
from dasktok.display.scope import Scope, within
from dasktok.errors import DasktokError, DatasetError, InputError, StoreError, UsageError
from dasktok.formats.manifest import Built, Link, Manifest
from dasktok.options import CLUSTER_OPTIONS, OPTIONS, Job
from dasktok.options.job import without_effect
from dasktok.options.spelling import for_recipe
from dasktok.pipeline import Pipeline, pipeline_of
from dasktok.recipe.lock import Lock, Locked, differences, files_of, listed
from dasktok.recipe.recipe import Mistakes, RecipeFile, Target
from dasktok.recipe.tokenizers import Tokenizers, lock_of
from dasktok.run.runner import is_finished_by
from dasktok.sources import InputFile, resolve
from dasktok.sources.id_list import read_ids
from dasktok.stages.load.after import earlier_mix
from dasktok.stages.tokenize.prepare import WORTH_COMPILING, Prepared, completed
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.stores import ThreadPool, redacted, store_for
from dasktok.tokenizers.backend import encode_alike
from dasktok.workspace import Description, Workspace
from dasktok.workspace.publishing import has_its_files, replaceable, standing_manifest

log = logging.getLogger(__name__)

THREADS = 8
_OF_THE_CLUSTER = [name for name in CLUSTER_OPTIONS if OPTIONS[name].default is None]


@dataclass
class Step:
    """A dataset of the build, as it was found before any work."""

    target: Target
    job: Job
    scope: Scope
    first: Tokenize | None = None  # of a source
    manifest: Manifest | None = None  # that stands at its prefix
    needs: dict[str, str] = field(default_factory=dict)  # the keys of the datasets that it reads, by their names
    others: dict[str, str] = field(default_factory=dict)  # as the lock has them
    tokenizer: tuple[str, bytes] | None = None  # its name and spec, where that is known
    crcs: dict[str, str] | None = None  # of its input files, once they are known
    key: str = ""
    reason: str | None = None  # why it is to be built
    failure: DasktokError | None = None  # of rows that cannot be read, which is no mistake of the recipe's

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def size(self) -> int:
        """Of a source's input."""
        return self.first.prepared.source.size if self.first else 0

    @property
    def workspace(self) -> Workspace:
        return Workspace.at(self.job.output.prefix)

    def pipeline(self) -> Pipeline:
        """This reads the manifests of the datasets that it needs, so those must stand."""
        return Pipeline.after(self.first) if self.first else pipeline_of(self.job)

    def report(self) -> Report:
        """The summary of the dataset that stands."""
        assert self.manifest
        return make_report(self.workspace.prefix, self.manifest, None, 0.0, {})


@dataclass(frozen=True)
class Survey:
    recipe: RecipeFile
    lock: Lock
    is_locked: bool
    overwrite: bool
    tokenizers: Tokenizers

    def steps(self, targets: Sequence[Target], scopes: Mapping[str, Scope]) -> dict[str, Step]:
        steps = {target.name: Step(target, self._pinned(target), scopes[target.name]) for target in targets}
        with ThreadPool(THREADS) as pool:
            self._each(pool.map, steps, self._list)
        self.tokenizers.is_worth_compiling = sum(step.size for step in steps.values()) >= WORTH_COMPILING
        for check in self._identify, self._judge:
            self._each(map, steps, functools.partial(check, steps))
        return steps

    def _each(self, mapping: Any, steps: Mapping[str, Step], check: Any) -> None:
        def mistakes_of(step: Step) -> Mistakes:
            with within(step.scope), (found := Mistakes()).noting(step.target.entry):
                check(step)
            return found

        Mistakes(mistake for found in mapping(mistakes_of, steps.values()) for mistake in found).raise_any()

    def _locked(self, target: Target) -> Locked | None:
        return self.lock.datasets.get(target.name) if self.is_locked else None

    def _pinned(self, target: Target) -> Job:
        locked = self._locked(target)
        pins = {"revision": locked.commit, "chat_date": locked.chat_date} if locked else {}
        return target.job.replace(**{name: value for name, value in pins.items() if value})

    def _list(self, step: Step) -> None:
        step.manifest = standing_manifest(step.workspace, self.overwrite)
        if step.job.datasets:
            return
        locked = self._locked(step.target)
        loading = functools.partial(self.tokenizers.of, step.job, locked.tokenizer if locked else None)
        try:
            step.first = Tokenize(Prepared(step.job, None, loading))
        except InputError as error:
            resolve(step.job.input, step.job.output.prefix)  # a missing input is a mistake, and raises again
            step.failure = error

    def _identify(self, steps: Mapping[str, Step], step: Step) -> None:
        """Work out the key, and check that the datasets go together."""
        target, selection, tokenizers = step.target, step.job.selection, []
        for address, name in target.needs.items():
            if name:
                step.needs[name], tokenizer = steps[name].key, steps[name].tokenizer
                _check_needed(step, steps[name], address, steps)
            else:
                name = self.recipe.folder.portable(address, _given(target))
                step.needs[name], step.others[name], tokenizer = _outside(address, self.recipe)
                if address in step.job.mix.after:
                    earlier_mix(address, step.job.output.prefix, selection.seed)
            tokenizers += [(name, *tokenizer)] if tokenizer and address not in step.job.mix.after else []
        for warning in without_effect(completed(step.job).replace(**dict.fromkeys(_OF_THE_CLUSTER)), has_cluster=True):
            log.warning("%s", for_recipe(warning))
        own: object = target.typed
        if step.first:
            prepared = step.first.prepared
            tokenizers.insert(0, (step.name, prepared.tokenizer.recipe.tokenizer, prepared.tokenizer.spec))
            alone = prepared.job.replace(dedup_against=(), dedup=selection.dedups)
            pipeline = Pipeline.after(step.first, alone)
            pipeline.check()
            own, step.others = pipeline.identity.fingerprint, step.others | _others(prepared)
        if selection.drop_ids:
            step.others[f"drop_ids {target.typed['drop_ids']}"] = fingerprint(sorted(read_ids(selection.drop_ids)))
        for name, spelt, spec in tokenizers[1:]:
            if not encode_alike(spec, tokenizers[0][2]):
                raise UsageError(
                    f"`{tokenizers[0][0]}` has the tokenizer {tokenizers[0][1]}, and `{name}` has another, {spelt}. "
                    "Give them one `tokenizer`."
                )
        step.tokenizer = tokenizers[0][1:] if tokenizers else None
        step.key = fingerprint(own, list(step.needs.items()), step.others)

    def _judge(self, steps: Mapping[str, Step], step: Step) -> None:
        if self.is_locked:
            self._check_lock(step)
        manifest, needed = step.manifest, [steps[name] for name in step.target.needs.values() if name]
        is_own = bool(manifest and self._is_own(step, manifest))
        waits = any(other.reason or other.failure for other in needed)
        if not manifest:
            step.reason = "its last build was cut off" if step.workspace.plans() else "it is new"
        elif is_own and manifest.built and manifest.built.key != step.key:
            step.reason = next(self._changes(step, manifest, manifest.built), "its input or its tokenizer has changed")
        elif not has_its_files(step.workspace, manifest):
            step.reason = "some of its files are missing"
        elif step.failure or (not is_own if waits else not is_finished_by(step.pipeline(), manifest)):
            step.reason = "a dataset that it needs has changed" if is_own else "another dataset stands at its prefix"
        if step.reason and not self.overwrite:
            self._refuse_losses(step, is_own)

    def _is_own(self, step: Step, manifest: Manifest) -> bool:
        """Whether this recipe built it: from where it lies now, or from another checkout, as the lock file shows."""
        if not (built := manifest.built) or built.name != step.name:
            return False
        locked = self.lock.datasets.get(step.name)
        is_from_here = redacted(self.recipe.address) in built.recipe.places(step.workspace.prefix)
        return is_from_here or bool(locked and locked.files == files_of(manifest))

    def _changes(self, step: Step, manifest: Manifest, built: Built) -> Iterator[str]:
        if options := [line.split()[0] for line in differences(step.target.typed, built.options)]:
            yield f"its {listed([f'`{name}`' for name in options])} changed"
        if step.first:
            files = {name: (file.size, file.version) for name, file in self.inputs_of(step).items()}
            if changed := list(differences(files, self._earlier_inputs(step, manifest, built))):
                yield listed(changed[:1]) + (f", and {len(changed) - 1:,} more differ" if changed[1:] else "")
        if changed := list(differences(step.needs | step.others, built.needs)):
            yield listed(changed)
        if built.recipe.address != redacted(self.recipe.address):
            yield "the recipe has moved"
        if step.first:
            yield step.first.identity.description.against(Description.of(manifest)).strip().partition("\n")[0]

    def inputs_of(self, step: Step) -> dict[str, InputFile]:
        files = step.first.files if step.first else ()
        return {self.recipe.folder.portable(file.name, _given(step.target)): file for file in files}

    def _earlier_inputs(self, step: Step, manifest: Manifest, built: Built) -> dict[str, tuple[int, str]]:
        folder = dataclasses.replace(self.recipe.folder, path=os.path.dirname(built.recipe.address))
        given = tuple(built.options.get("input", ()))
        return {folder.portable(file.source, given): (file.size, file.version) for file in manifest.inputs}

    def _refuse_losses(self, step: Step, is_own: bool) -> None:
        manifest, workspace = step.manifest, step.workspace
        if manifest and not is_own:
            raise DatasetError(
                f"{workspace.prefix} holds a dataset that this recipe did not build ({manifest.created}). "
                "Add --overwrite to replace it, or choose another name or `output`."
            )
        if step.first and not manifest:
            replaceable(workspace, step.first.identity, Pipeline.after(step.first).last.first_names(), False)
        if step.first and manifest and manifest.built and not manifest.merged:
            unlisted = self._earlier_inputs(step, manifest, manifest.built).keys() - self.inputs_of(step).keys()
            if lost := sorted(name for name in unlisted if not _exists(self.recipe.folder.address(name))):
                raise DatasetError(
                    f"{listed(lost)} went into {workspace.prefix}, and can no longer be found. Building it again "
                    "would lose those documents. Put the input back, or add --overwrite to do without it."
                )

    def _check_lock(self, step: Step) -> None:
        if not (locked := self._locked(step.target)):
            raise DatasetError("The lock file does not have this dataset. Build once without --locked.")
        now, changed = self.entry_of(step, locked), list[str]()
        changed += (f"its option {line}" for line in differences(now.options, locked.options))
        changed += differences(now.others, locked.others)
        if step.first:
            is_pinned = locked.tokenizer and locked.tokenizer.commit  # and so that commit was loaded
            changed += ["its tokenizer has changed"] * (now.tokenizer != locked.tokenizer and not is_pinned)
            sizes = {name: version.partition(" ")[0] for name, version in locked.inputs.items()}
            changed += differences({name: str(file.size) for name, file in self.inputs_of(step).items()}, sizes)
        refuse_changes(changed)

    def entry_of(self, step: Step, earlier: Locked | None) -> Locked:
        """The step's entry in the lock file, without its inputs and its files."""
        entry = Locked(step.target.typed, others=step.others)
        if step.first:
            prepared = step.first.prepared
            entry.tokenizer = lock_of(prepared.tokenizer, prepared.job, earlier.tokenizer if earlier else None)
            entry.commit = prepared.source.dataset.commit if prepared.source.dataset else None
            entry.chat_date = prepared.chat.date if prepared.chat else None
        return entry

    def stamp_of(self, step: Step) -> Built:
        link = Link.of(self.recipe.address, "", step.workspace.prefix)
        return Built(link, step.name, step.key, step.target.typed, step.needs | step.others)


def refuse_changes(changed: Sequence[str]) -> None:
    if changed:
        raise DatasetError(
            f"Since the lock file was written, {listed(changed)}. Restore that, or build without --locked to accept it."
        )


def _given(target: Target) -> tuple[str, ...]:
    return tuple(
        path for name in ("input", "datasets", "dedup_against", "after") for path in target.typed.get(name, ())
    )


def _check_needed(step: Step, other: Step, address: str, steps: Mapping[str, Step]) -> None:
    if address != other.job.output.prefix and not (other.job.datasets or other.job.selection.validation):
        raise UsageError(f"`{other.name}` has no sides. Give it `validation`, or name all of it.")
    if address not in step.job.mix.after:
        lengths = completed(other.job).lengths
        if step.job.selection.near_dedup and other.job.chat.enabled:
            raise UsageError(
                f"--near-dedup cannot compare the finished conversations of `{other.name}`. Give `{step.name}` "
                "`near_dedup: false`, or tokenize all of those conversations as one source."
            )
        if step.job.selection.dedups and (lengths.too_long == "split" or lengths.pack == "concat"):
            log.warning(
                "It will fail if `%s` has cut a text, as pieces cannot be de-duplicated. Cut in the mix.", other.name
            )
        return
    if other.job.mix.is_asked and other.job.selection.seed != step.job.selection.seed:
        raise UsageError(f"It comes after `{other.name}`, so it needs the same `seed`, {other.job.selection.seed}.")
    joins_sources = all(name and not steps[name].job.datasets for name in other.target.needs.values())
    if joins_sources and not other.job.mix.is_asked:
        raise UsageError(f"It comes after `{other.name}`, which draws nothing. Give that one `weights`.")


def _outside(address: str, recipe: RecipeFile) -> tuple[str, str, tuple[str, bytes] | None]:
    """The key, the checksum and the tokenizer of a dataset that the recipe does not build."""
    location = locate(address)
    for target in recipe.targets.values():
        if target.job.output.prefix == location.prefix:
            raise UsageError(
                f"{redacted(address)} is built by this recipe. Name it `{target.name}`, so that it is built first."
            )
    if not (manifest := location.manifest):
        entries = [store_for(stem).stat(stem + location.format.data_ending) for stem in location.stems]
        return fingerprint(entries), fingerprint([entry and entry.size for entry in entries]), None
    tokenizer = (location.recipe.tokenizer, location.tokenizer_spec()) if location.recipe else None
    return (
        fingerprint(manifest.fingerprint, manifest.files, manifest.inputs),
        fingerprint(files_of(manifest)),
        tokenizer,
    )


def _others(prepared: Prepared) -> dict[str, str]:
    others = {"the chat template": prepared.chat.fingerprint} if prepared.chat else {}
    for number, benchmark in enumerate(prepared.benchmarks, 1):
        others[f"benchmark {number} ({os.path.basename(benchmark.name)})"] = fingerprint(benchmark.items)
    return others


def _exists(address: str) -> bool:
    with contextlib.suppress(StoreError):
        return bool(store_for(address).stat(address))
    return False
