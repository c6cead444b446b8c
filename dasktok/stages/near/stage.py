"""The stage: it gathers signatures, has them compared, and drops each document that has an earlier twin.

A twin counts whether it is kept or not. So later input never changes a verdict, and `--append` needs only the earlier
signatures, which a dataset keeps in `P.minhash.keys`.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.core.ledger import TWINS_OF, Changes
from dasktok.errors import UsageError
from dasktok.formats.manifest import MINHASH_ENDING, Input
from dasktok.options import Job
from dasktok.stages.base import FirstStage, Runtime, files_of_pairs, subfolder
from dasktok.stages.dedup import Dedup, Flag
from dasktok.stages.dropping import Dropping, SourceRows, after_dropping
from dasktok.stages.load.stage import Load, files_of_ranges, reading_of
from dasktok.stages.load.survey import Survey
from dasktok.stages.load.task import read_document
from dasktok.stages.near.minhash import BANDS, MinHash
from dasktok.stages.near.report import Reader, Reporting, table_of_groups
from dasktok.stages.near.texts import Decoding
from dasktok.stages.near.twins import Signatures, compared, write_signatures
from dasktok.stages.shards import (
    Blob,
    Documents,
    Pair,
    ShardSet,
    Stored,
    TaskRecord,
    fields,
    pairs,
    read_pair,
    recorded,
    write_table,
)
from dasktok.stores import Piece, redacted
from dasktok.tokenizers import Recipe
from dasktok.tokenizers.decoder import refuse_own_code


@dataclass(frozen=True)
class Signing:
    """Writes the signatures of documents. Tokenizing has given them their bands, unless they are to be decoded."""

    minhash: MinHash
    decoding: Decoding | None

    def __call__(self, documents: Documents, folder: str, task: int) -> list[Blob]:
        bands = self.decoding.bands(self.minhash, documents) if self.decoding else documents.fields.get(BANDS)
        return [] if bands is None else write_signatures(self.minhash, documents[fields.ROW], bands, folder, task)


@dataclass(frozen=True)
class Judging:
    dropping: Dropping
    references: tuple[tuple[str, int], ...]  # each one's name, and the rank at which its documents end

    def details(self, twin: int, twin_row: int) -> dict[str, Any]:
        file, row = self.dropping.sources.loaded()[twin_row]
        dataset = next((name for name, end in self.references if twin < end), None)
        return {"twin_file": file, "twin_row": row} | ({"twin_dataset": dataset} if dataset else {})

    def notes(self, twins: np.ndarray) -> Changes:
        counts = np.diff([0, *((twins < end).sum() for _, end in self.references)]).tolist()
        return Changes(notes={TWINS_OF + name: count for (name, _), count in zip(self.references, counts, strict=True)})


def judge_pair(
    judging: Judging,
    pair: Pair,
    are_first: Flag,
    files: Sequence[tuple[Signatures, Sequence[Piece]]],
    folder: str,
    number: int,
    run_id: str,
) -> TaskRecord[Changes]:
    """Drop the pair's exact and near duplicates. It has no signatures if an earlier run judged its documents."""

    def make() -> TaskRecord[Changes]:
        found = [file.twins(earlier) for file, earlier in files]
        documents = Documents({field: own for field, own in read_pair(pair).fields.items() if field != BANDS})
        rows, is_first = documents[fields.ROW], are_first(documents)
        twins, twin_rows = np.concatenate(found, axis=1) if found else (rows, rows)
        places = np.flatnonzero(is_first & (twin_rows != rows))  # the documents of one row share its fate
        twins, twin_rows = twins[places], twin_rows[places]
        details = map(judging.details, twins.tolist(), twin_rows.tolist())
        shards, blobs, changes = judging.dropping.write(documents, places, details, folder, number, ~is_first)
        if len(places):
            table = table_of_groups(twins, twin_rows, files[0][0].first + places, rows[places])
            blobs += (write_table(folder, number, table),)
        return TaskRecord(name, run_id, changes + judging.notes(twins), shards, blobs)

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)


class _Ranking:
    """Ranks documents as their files of signatures are added, and remembers where they are from."""

    def __init__(self, minhash: MinHash, inputs: Sequence[Input]) -> None:
        self._minhash, self._total = minhash, 0
        self.inputs = list(inputs)
        self.files: list[Signatures] = []
        self.readers: list[tuple[int, Reader | None]] = []
        self.references: list[tuple[str, int]] = []

    def add(self, pieces: Sequence[Piece], reader: Reader | None, rows_before: int = 0) -> list[Signatures]:
        self.readers.append((self._total, reader))
        for piece in pieces:
            self.files.append(Signatures(self._minhash, piece, self._total, rows_before))
            self._total += len(self.files[-1])
        return self.files[len(self.files) - len(pieces) :]

    def add_reference(self, reference: Survey, signing: Signing, folder: str, runtime: Runtime) -> None:
        (member,), rows_before = reference.members, sum(file.rows for file in self.inputs)
        config, ranges = reading_of(reference, folder, runtime)
        for wanted, pieces in zip(ranges, files_of_ranges("sign", signing, config, ranges, runtime), strict=True):
            self.add(pieces, functools.partial(read_document, config, wanted), rows_before)
        self.inputs += member.inputs
        self.references.append((redacted(member.prefix), self._total))


def _document_of(pair: Pair, place: int) -> Documents:
    return read_pair(pair).pick(np.array([place]))


class NearDedup:
    name: ClassVar[str] = "near-dedup"
    version: ClassVar[int] = 1

    def __init__(self, job: Job, minhash: MinHash) -> None:
        self._minhash, self._dedup = minhash, Dedup(job)
        self._is_merge, self._is_chat = bool(job.datasets), job.chat.enabled

    @classmethod
    def of(cls, job: Job) -> Self | None:
        return cls(job, minhash) if (minhash := MinHash.of(job.selection)) else None

    @property
    def options(self) -> Mapping[str, Any]:
        return {**self._dedup.options, **dataclasses.asdict(self._minhash)}

    def check(self, first: FirstStage) -> None:
        merged = first.survey.members if isinstance(first, Load) else ()
        for member in (*merged, *(reference.members[0] for reference in self._dedup.references)):
            if member.manifest and member.manifest.holds_conversations:
                raise UsageError(
                    f"{member.prefix} holds conversations, and --near-dedup cannot tell their questions and answers "
                    "from the template's text in finished data. Tokenize all of their input in one run with "
                    "--near-dedup, or use --dedup here."
                )
            if not first.tokenizer[1]:
                raise UsageError(f"--near-dedup has to decode {member.prefix}. Name its tokenizer with --tokenizer.")
            refuse_own_code(first.tokenizer[1])
        self._dedup.check(first)

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs = runtime.folder(self, shards), pairs(shards.shards)
        separators = Recipe.from_stored(shards.provenance.recipe).separators
        decoding = Decoding(Stored.of(shards.tokenizer, bytes, folder), separators)
        ranking = _Ranking(self._minhash, shards.provenance.inputs)
        for at, reference in enumerate(self._dedup.references):
            ranking.add_reference(reference, Signing(self._minhash, decoding), subfolder(folder, at), runtime)
        appended_to = [piece for piece in shards.lists.get(MINHASH_ENDING, ()) if isinstance(piece, Piece)]
        ranking.add(appended_to, None)
        before, signing = ranking.files.copy(), Signing(self._minhash, decoding if self._is_merge else None)
        signed = files_of_pairs("sign", signing, runs, subfolder(folder, "sign"), runtime, with_tokens=self._is_merge)
        own = [ranking.add(pieces, functools.partial(_document_of, runs[at])) for at, pieces in enumerate(signed)]
        files = ranking.files[len(before) :]

        flags, copies = self._dedup.compared(shards, runtime)
        found = compared(before, files, folder, runtime) if files else {}
        sources, hashing = SourceRows.of(ranking.inputs), None if self._is_merge else self._dedup.hashing(shards)
        judging = Judging(
            Dropping("near_duplicate", Stored.of(sources, SourceRows, folder), hashing), tuple(ranking.references)
        )
        calls = [
            (judging, pair, flags[at], [(file, found[file.first]) for file in own[at]], folder, at, runtime.id)
            for at, pair in enumerate(runs)
        ]
        records = runtime.map(self.name, judge_pair, calls, output=folder)
        after, changes = after_dropping(shards, [pair[0].source for pair in runs], records, folder)

        report = after.provenance.near_duplicates
        if tables := [record.attachments[-1].piece(folder) for record in records if record.attachments]:
            reporting = Reporting(ranking.readers, sources, decoding, shards.listed_ids, self._is_chat)
            report = reporting.report(tables, subfolder(folder, "report"), runtime).after(report)
        lists = {
            **after.lists,
            MINHASH_ENDING: [] if self._is_merge else [*appended_to, *(file.piece for file in files)],
        }
        provenance = dataclasses.replace(after.provenance, near_duplicates=report)
        return dataclasses.replace(after, lists=lists, provenance=provenance), changes + copies
