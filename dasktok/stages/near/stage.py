"""The stage: it gathers signatures, has them compared, and drops each document that has an earlier twin.

A twin counts whether it is kept or not. So later input never changes a verdict, and `--append` needs only the earlier
signatures, which a dataset keeps in `P.minhash.keys`.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from dasktok.core.arrays import running_total
from dasktok.core.ledger import TWINS_OF, Changes
from dasktok.errors import UsageError
from dasktok.formats.manifest import MINHASH_ENDING
from dasktok.options import Job
from dasktok.stages.base import FirstStage, Runtime, files_of_pairs, subfolder
from dasktok.stages.dedup import Dedup
from dasktok.stages.dropping import Dropping, SourceRows, after_dropping
from dasktok.stages.load.stage import Load, files_of_ranges, reading_of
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
    files: Sequence[tuple[Signatures, Sequence[Piece]]],
    folder: str,
    number: int,
    run_id: str,
) -> TaskRecord[Changes]:
    """Drop the pair's near duplicates. It has no files of signatures if an earlier run judged its documents."""

    def make() -> TaskRecord[Changes]:
        found = [file.twins(earlier) for file, earlier in files]
        documents = Documents({field: own for field, own in read_pair(pair).fields.items() if field != BANDS})
        rows = documents[fields.ROW]
        twins, twin_rows = np.concatenate(found, axis=1) if found else (rows, rows)
        places = np.flatnonzero(twin_rows != rows)  # the documents of one row share its fate
        twins, twin_rows = twins[places], twin_rows[places]
        details = map(judging.details, twins.tolist(), twin_rows.tolist())
        shards, blobs, changes = judging.dropping.write(documents, places, details, folder, number)
        if len(places):
            table = table_of_groups(twins, twin_rows, files[0][0].first + places, rows[places])
            blobs += (write_table(folder, number, table),)
        return TaskRecord(name, run_id, changes + judging.notes(twins), shards, blobs)

    return recorded(folder, name := f"{number:06}", TaskRecord[Changes], make)


class _Ranking:
    """Ranks documents as their files of signatures are added, and remembers how to read them."""

    def __init__(self, minhash: MinHash) -> None:
        self._minhash, self.total = minhash, 0
        self.readers: list[tuple[int, Reader | None]] = []

    def add(self, pieces: Sequence[Piece], reader: Reader | None, rows_before: int = 0) -> Iterator[Signatures]:
        self.readers.append((self.total, reader))
        for piece in pieces:
            yield (file := Signatures(self._minhash, piece, self.total, rows_before))
            self.total += len(file)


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
            if member.masked or (member.manifest and member.manifest.options.get("chat")):
                raise UsageError(
                    f"{member.prefix} holds conversations, and --near-dedup cannot tell their questions and answers "
                    "from the template's text in finished data. Tokenize all of their input in one run with "
                    "--near-dedup, or use --dedup here."
                )
            if not first.tokenizer[1]:
                raise UsageError(f"--near-dedup has to decode {member.prefix}. Name its tokenizer with --tokenizer.")
            refuse_own_code(first.tokenizer[1])

    def run(self, shards: ShardSet, runtime: Runtime) -> tuple[ShardSet, Changes]:
        folder, runs, ranking = runtime.folder(self, shards), pairs(shards.shards), _Ranking(self._minhash)
        decoding = Decoding(
            Stored.of(shards.tokenizer, bytes, folder), Recipe.from_stored(shards.provenance.recipe).separators
        )
        inputs, before, references = list(shards.provenance.inputs), list[Signatures](), []
        for at, reference in enumerate(self._dedup.references):
            (member,), rows_before = reference.members, int(running_total([file.rows for file in inputs])[-1])
            config, ranges = reading_of(reference, subfolder(folder, at), runtime)
            signed = files_of_ranges("sign", Signing(self._minhash, decoding), config, ranges, runtime)
            for wanted, pieces in zip(ranges, signed, strict=True):
                before += ranking.add(pieces, functools.partial(read_document, config, wanted), rows_before)
            inputs += member.inputs
            references.append((redacted(member.prefix), ranking.total))
        appended_to = [piece for piece in shards.lists.get(MINHASH_ENDING, ()) if isinstance(piece, Piece)]
        before += ranking.add(appended_to, None)
        signing = Signing(self._minhash, decoding if self._is_merge else None)
        signed = files_of_pairs("sign", signing, runs, subfolder(folder, "sign"), runtime, with_tokens=self._is_merge)
        own = [
            list(ranking.add(pieces, functools.partial(_document_of, pair)))
            for pair, pieces in zip(runs, signed, strict=True)
        ]
        if not (files := [file for files in own for file in files]):
            return shards, Changes()

        found = compared(before, files, folder, runtime)
        earlier, sources = {file.first: found[at] for at, file in enumerate(files)}, SourceRows.of(inputs)
        hashing = None if self._is_merge else self._dedup.hashing(shards)
        judging = Judging(
            Dropping("near_duplicate", Stored.of(sources, SourceRows, folder), hashing), tuple(references)
        )
        calls = [
            (judging, pair, [(file, earlier[file.first]) for file in own[number]], folder, number, runtime.id)
            for number, pair in enumerate(runs)
        ]
        records = runtime.map(self.name, judge_pair, calls)
        after, changes = after_dropping(shards, [pair[0].source for pair in runs], records, folder)

        if not self._is_merge:
            signatures = [*appended_to, *(file.piece for file in files)]
            after = dataclasses.replace(after, lists={**after.lists, MINHASH_ENDING: signatures})
        if tables := [record.attachments[-1].piece(folder) for record in records if record.attachments]:
            reporting = Reporting(ranking.readers, sources, decoding, shards.listed_ids, self._is_chat)
            report = reporting.report(tables, subfolder(folder, "report"), runtime).after(
                after.provenance.near_duplicates
            )
            after = dataclasses.replace(after, provenance=dataclasses.replace(after.provenance, near_duplicates=report))
        return after, changes
