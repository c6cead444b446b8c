"""`--append`: the dataset is loaded, its new input files are tokenized, and later stages see one run's shards."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dasktok.chat.documents import chat_warnings
from dasktok.core.arrays import running_total
from dasktok.core.stored import fingerprint
from dasktok.core.units import counted
from dasktok.errors import DatasetError, UsageError
from dasktok.formats.manifest import ENDING, Column, Input, Manifest, Provenance, combined_overlaps
from dasktok.options import DatasetOptions, Job
from dasktok.sources import InputFile
from dasktok.stages.base import Runtime
from dasktok.stages.hashing import Hashing
from dasktok.stages.lengths import splits_late
from dasktok.stages.load.stage import Load
from dasktok.stages.shards import Documents, Pair, ShardSet, fields, numbered_through, pairs, read_pair
from dasktok.stages.sort import sorted_shards
from dasktok.stages.split import Split
from dasktok.stages.tokenize.prepare import Loading, Prepared
from dasktok.stages.tokenize.stage import Tokenize
from dasktok.stores import unpinned
from dasktok.workspace import Description, Identity, Plan, Workspace
from dasktok.workspace.publishing import is_finished, standing_manifest

log = logging.getLogger(__name__)

AFRESH = "To tokenize all of the input again, use --overwrite in place of --append."
PLANNED_WORKERS = 16  # a rerun must cut the dataset in the same places, as it may be gone by then


class Append(Tokenize):
    """Appends new files. The result and the fingerprint are those of tokenizing the old files and then the new."""

    reads_its_output = True

    def __init__(self, job: Job, load: Load, loading: Loading | None) -> None:
        self._load, (self.manifest,) = load, load.survey.manifests
        prepared = Prepared(
            job, None, loading, done={unpinned(input_file.source) for input_file in self.manifest.inputs}
        )
        self._new = prepared.source.files
        self._old, gone = _as_listed(self.manifest.inputs, prepared.listed.files, self._new)
        self._obstacle = _obstacle(prepared.job, self.manifest)
        if self._new and self._obstacle and gone:
            raise DatasetError(
                f"{load.output.prefix} {self._obstacle}, so appending has to read all of its input again, and "
                f"{gone[0]} is no longer listed. Put it back in --input. {AFRESH}"
            )
        if gone:
            log.warning("%s no longer listed, such as %s. Those documents stay.", counted(len(gone), "file"), gone[0])
        if self._obstacle or not self._new:
            prepared.source = replace(prepared.source, files=(*self._old, *self._new))
        super().__init__(prepared, inputs=(*self._old, *self._new))

    @classmethod
    def of(cls, job: Job, python_input: Any, loading: Loading | None) -> Self | None:
        """Return None without `--append`, or if there is no dataset to append to."""
        if not job.output.append:
            return None
        if python_input is not None:
            raise UsageError("--append tells new files from old ones, so it cannot take a Python object as input.")
        workspace = Workspace.at(job.output.prefix)
        if manifest := standing_manifest(workspace, overwrite=False):
            _check_can_grow(workspace, manifest)
        elif not (workspace.store.stat(workspace.journal) and workspace.store.stat(workspace.survey)):
            return None
        in_place = job.replace(overwrite=True, partition_size=None)
        return cls(
            job,
            Load(in_place, DatasetOptions((workspace.prefix + ENDING,), None, None, (), None), Split(None)),
            loading,
        )

    @property
    def earlier(self) -> Tokenize:
        """The stage that made the dataset, if nothing but the list of files has changed."""
        return Tokenize(self.prepared, inputs=self._old)

    def check_follows(self, earlier: Identity) -> None:
        if earlier.fingerprint != self.manifest.fingerprint:
            raise DatasetError(
                f"--append only adds files, and {self.output.prefix} was made from another input, tokenizer or options:"
                f"{earlier.description.against(Description.of(self.manifest))}\n{AFRESH}"
            )

    @property
    def options(self) -> Mapping[str, Any]:
        return Tokenize(self.prepared, self.inputs).options

    @cached_property
    def identity(self) -> Identity:
        whole = Tokenize(self.prepared, self.inputs).identity
        return replace(whole, fingerprint=fingerprint(whole.fingerprint, self.manifest.fingerprint))

    def check_unchanged(self) -> None:
        super().check_unchanged()
        self._load.check_unchanged()

    def plan(self, workers: int) -> Plan:
        if self._obstacle and self._new:
            log.warning("%s %s, so all of its input is tokenized again.", self.output.prefix, self._obstacle)
        return super().plan(workers)

    def most_tasks(self, plan: Plan) -> int:
        return max(super().most_tasks(plan), 0 if self._obstacle else len(self._load_plan.cuts))

    @cached_property
    def _load_plan(self) -> Plan:
        return replace(self._load.plan(PLANNED_WORKERS), id=self._load.identity.fingerprint)

    def run(self, plan: Plan, runtime: Runtime) -> ShardSet:
        log.warning("A trainer's order depends on the dataset's size, so a run under way must keep to a copy of it.")
        self._load.save_survey(runtime.workspace)
        apart = Runtime(
            runtime.workspace, runtime.executor, runtime.tracker, runtime.graphs
        )  # no shard goes straight to the output
        shards = super().run(plan, apart)
        if not self._obstacle:
            shards = self._after_the_old(shards, apart)
        if not self._job.selection.dedups:  # which drops the copies itself
            _refuse_copies(shards, len(self._old), apart)
        return shards

    def _after_the_old(self, new: ShardSet, apart: Runtime) -> ShardSet:
        old = self._load.run(self._load_plan, apart)
        if self._job.selection.shuffle or self._job.lengths.pack:
            old = self._in_order_of_rows(old, apart)
        rows, lines = (
            sum(getattr(input_file, what) for input_file in self.manifest.inputs) for what in ("rows", "lines")
        )
        following = [
            replace(
                placed,
                rows_before=placed.rows_before + rows,
                lines_before=placed.lines_before + lines,
                numbers_before=placed.numbers_before + old.numbered,
            )
            for placed in new.shards
        ]
        ledger = old.ledger.as_one("tokenize") + new.ledger.as_one("tokenize")
        of_parts = (*chat_warnings(old.ledger.changes.notes), *chat_warnings(new.ledger.changes.notes))
        others = (each for each in (*self.manifest.warnings, *new.provenance.warnings) if each not in of_parts)
        warnings = (*dict.fromkeys(others), *chat_warnings(ledger.changes.notes))
        return replace(
            new,
            shards=[*old.shards, *following],
            numbered=old.numbered + new.numbered,
            ledger=ledger,
            provenance=replace(_joined(self.manifest, new.provenance), warnings=warnings),
            lists={ending: [*old.lists[ending], *new.lists.get(ending, ())] for ending in old.lists},
        )

    def _in_order_of_rows(self, old: ShardSet, runtime: Runtime) -> ShardSet:
        marks, folder = range(self.manifest.rows_read + 1), runtime.folder(self, old)
        shards, total = numbered_through(
            sorted_shards("sort", old.shards, _by_row, marks, folder, runtime, renumber=True)
        )
        return replace(old, shards=shards, numbered=total)


def _by_row(documents: Documents) -> Documents:
    return documents | {fields.NUMBER: documents[fields.ROW]}


def _refuse_copies(shards: ShardSet, old: int, runtime: Runtime) -> None:
    """Refuse a new input file that gave the same documents as one of the first `old`, whatever its name or encoding."""
    inputs = shards.provenance.inputs
    alike = collections.defaultdict(list)
    for at, each in enumerate(inputs):
        alike[each.rows, each.tokens].append(at)
    groups = [own for (_, tokens), own in alike.items() if any(tokens) and own[0] < old <= own[-1]]
    if not groups:
        return
    firsts, hashing = running_total([input_file.rows for input_file in inputs]), Hashing("<u4", keeps_empty=False)
    hashes = collections.defaultdict[int, list[int]](list)
    for found in runtime.map("compare", _extreme_hashes, [(pair, firsts, hashing) for pair in pairs(shards.shards)]):
        for file, extremes in found.items():
            hashes[file] += extremes
    for group in groups:
        seen: dict[tuple[int, int], int] = {}
        for at in filter(hashes.get, group):
            if (original := seen.setdefault((min(hashes[at]), max(hashes[at])), at)) < old <= at:
                raise _copy_of(inputs[at].source, inputs[original].source)


def _extreme_hashes(pair: Pair, firsts: np.ndarray, hashing: Hashing) -> dict[int, list[int]]:
    """For each input file, the least and the greatest hash of its documents here. `firsts` has their first rows."""
    documents = read_pair(pair)
    counted = hashing.counted(documents)
    files, hashes = (
        np.searchsorted(firsts, documents[fields.ROW][counted], "right") - 1,
        hashing.hashes(documents)[counted, 0],
    )
    order = np.lexsort((hashes, files))
    own, starts, counts = np.unique(files[order], return_index=True, return_counts=True)
    return dict(zip(own.tolist(), hashes[order[np.column_stack([starts, starts + counts - 1])]].tolist(), strict=True))


def _copy_of(new: str, old: str) -> DatasetError:
    return DatasetError(
        f"{new} seems to be {old} in a new place, and --append would add its documents a second time. "
        f"Move it back, or leave it out with --exclude. {AFRESH}"
    )


def _check_can_grow(workspace: Workspace, manifest: Manifest) -> None:
    faults = {
        "was made by `dasktok merge`. Tokenize the new files to another prefix, and merge that in.": manifest.merged,
        f"has columns that do not hold the same rows, as its format drops empty documents. {AFRESH}": (
            len({column.documents for column in manifest.columns}) > 1
        ),
        f"lacks some of its files: `dasktok verify` tells which. {AFRESH}": not is_finished(
            workspace, manifest, Identity(manifest.fingerprint, Description.of(manifest))
        ),
    }
    if fault := next(filter(faults.get, faults), None):
        raise DatasetError(f"--append cannot add to {workspace.prefix}, which {fault}")


def _as_listed(
    held: Sequence[Input], listed: Sequence[InputFile], new: Sequence[InputFile]
) -> tuple[tuple[InputFile, ...], list[str]]:
    """Return the dataset's input files as they are now, under their old names, and the names no longer listed."""
    now, files, gone = {unpinned(file.name): file for file in listed}, [], []
    marks = {(file.name.rpartition("/")[2], file.size, file.version): file for file in new if file.version}
    for each in held:
        if file := now.get(unpinned(each.source)):
            files.append(file if file.name == each.source else file.replace(origin=each.source))
        elif moved := marks.get((each.source.rpartition("/")[2], each.size, each.version)):
            raise _copy_of(moved.name, each.source)
        else:
            files.append(InputFile(each.source, each.size, each.version, each.row_range, each.options))
            gone.append(each.source)
    return tuple(files), gone


def _obstacle(job: Job, manifest: Manifest) -> str | None:
    """Why the dataset cannot give back its documents as tokenizing made them, and in that order."""
    shuffled, pack = job.selection.shuffle, job.lengths.pack
    has_lost_empty = "empty" in manifest.ledger.changes.dropped
    obstacles = {
        "holds only what --count took": job.selection.count,
        "is cut into rows by --pack concat": pack == "concat",
        "holds pieces of texts, which must be compared whole": splits_late(job) and "pieces" in manifest.added,
        "is reordered, and has several documents of one row": (shuffled or pack) and manifest.added,
        "has left out empty documents, which have a place in its order": has_lost_empty
        and (shuffled or manifest.columns[1:]),
    }
    return next(filter(obstacles.get, obstacles), None)


def _joined(old: Provenance, new: Provenance) -> Provenance:
    def column(first: Column, second: Column) -> Column:
        pairs = {
            each.name: (getattr(first, each.name), getattr(second, each.name)) for each in dataclasses.fields(first)
        }
        sums: dict[str, Any] = {name: None if None in own else own[0] + own[1] for name, own in pairs.items()}
        return replace(Column(**sums), name=first.name)

    summed = "bytes_read", "rows_repaired", "inputs"
    return replace(
        new,
        **{name: getattr(old, name) + getattr(new, name) for name in summed},
        engine=", ".join(sorted({*old.engine.split(", "), *new.engine.split(", ")})),
        columns=tuple(map(column, old.columns, new.columns)),
        benchmarks=combined_overlaps([*old.benchmarks, *new.benchmarks]),
        near_duplicates=old.near_duplicates,
        listed=old.listed,
    )
