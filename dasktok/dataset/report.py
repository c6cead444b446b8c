"""What a run tells its user at the end, with the account of every row that `info` also prints."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from dasktok.core.ledger import COPIES_OF, KEY, LACKING, Account, Changes, Ledger
from dasktok.core.markup import Shown
from dasktok.core.units import counted, readable_count, readable_size, readable_time
from dasktok.dataset.locate import Location
from dasktok.dataset.trainer_lines import trainer_lines
from dasktok.errors import one_line
from dasktok.formats import FORMATS, Extent
from dasktok.formats.manifest import DROPPED_ENDING, ENDING, SKIPPED_ENDING, Manifest, Merged, Overlap, beside
from dasktok.options.spelling import comments_for_python, for_python

SHOWN_KEYS = 8


def account_lines(entries: Account) -> list[str]:
    figures = [f"{count:+,}" if 0 < at < len(entries) - 1 else f"{count:,}" for at, (_, count) in enumerate(entries)]
    return [f"{figure:>{max(map(len, figures))}} {label}" for figure, (label, _) in zip(figures, entries, strict=True)]


def findings(
    prefix: str,
    stages: Sequence[dict[str, Any]],
    benchmarks: Sequence[dict[str, Any]],
    sources: Sequence[dict[str, Any]],
) -> dict[str, list[str]]:
    """Return the details of what was dropped and where documents came from, as lines under each heading."""
    ledger = msgspec.convert({"stages": stages}, Ledger)
    changes = ledger.changes
    sections = {
        "No text": _lacking(changes.notes),
        "Cut": _cuts(ledger),
        "Duplicates": _duplicates(changes.dropped.get("duplicate", 0), changes.notes),
        "Held out": _moved(changes.notes),
        "Benchmarks": _overlaps([Overlap(**each) for each in benchmarks], prefix),
        "Sources": _sources([Merged(**each) for each in sources]),
    }
    return {heading: own for heading, lines in sections.items() if (own := list(lines))}


def stages_of(ledger: Ledger) -> list[dict[str, Any]]:
    """The ledger as `--json` has it."""
    return list(msgspec.to_builtins(ledger.stages))


def _lacking(notes: Mapping[str, int]) -> Iterator[str]:
    keys = sorted((-count, name.removeprefix(KEY)) for name, count in notes.items() if name.startswith(KEY))
    columns = {name.removeprefix(LACKING): count for name, count in notes.items() if name.startswith(LACKING)}
    yield from (f"{counted(count, 'row')} with no key {name!r}, counted as empty" for name, count in columns.items())
    if keys:
        yield "Their keys: " + ", ".join(f"{key!r} ({-count:,})" for count, key in keys[:SHOWN_KEYS])


def _moved(notes: Mapping[str, int]) -> Iterator[str]:
    if moved := notes.get("moved"):
        yield f"{counted(moved, 'document')} moved to the validation side, which has an equal one"


def _cuts(ledger: Ledger) -> Iterator[str]:
    notes = ledger.changes.notes
    cut_at = next(
        (at for at, each in enumerate(ledger.stages) if each.changes.notes.keys() & {"truncated", "split"}), 0
    )
    later = sum((each.changes for each in ledger.stages[cut_at + 1 :]), Changes())
    when = ", counted before later steps dropped documents" if later.filtered or later.unused else ""
    if truncated := notes.get("truncated"):
        tokens = counted(notes["truncated_tokens"], "token")
        yield f"{counted(truncated, 'document')} truncated, by {tokens} in all{when}"
    if split := notes.get("split"):
        yield f"{counted(split, 'document')} split at --max-length{when}"
    if remainder := notes.get("remainder_tokens"):
        yield f"{counted(remainder, 'token')} after the last full pack left out"


def _duplicates(total: int, notes: Mapping[str, int]) -> Iterator[str]:
    if against := {name.removeprefix(COPIES_OF): count for name, count in notes.items() if name.startswith(COPIES_OF)}:
        yield from (f"{counted(count, 'duplicate')} of documents in {name}" for name, count in against.items())
        yield f"{counted(total - sum(against.values()), 'duplicate')} within the input"


def _overlaps(overlaps: Sequence[Overlap], prefix: str) -> Iterator[str]:
    for each in overlaps:
        items = f"{counted(each.items, 'item')}, {each.items_too_short:,} too short, {each.items_found:,} found"
        yield f"{each.benchmark}: {items}; {counted(each.documents, 'document')} dropped, of {each.tokens:,} tokens"
        yield from (f"  {counted(count, 'document')}: {words}" for words, count in each.top_patterns)
    if any(each.documents for each in overlaps):
        yield f"Each match is in {prefix}{DROPPED_ENDING}"


def _sources(sources: Sequence[Merged]) -> Iterator[str]:
    """Yield the lines of a table of sources. For a mix, it covers the training split."""
    total, asked = sum(each.tokens for each in sources) or 1, sum(each.tokens_asked or 0 for each in sources)
    rows = (
        [["documents", "tokens", "share", *(["asked", "epochs"] if asked else []), ""]] if sources[not asked :] else []
    )
    for each in sources if rows else ():
        mixed = [f"{(each.tokens_asked or 0) / asked:.1%}", f"{each.epochs or 0:.2f}"] if asked else []
        rows.append([f"{each.documents:,}", f"{each.tokens:,}", f"{each.tokens / total:.1%}", *mixed, each.dataset])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *figures, name in rows:
        yield "  ".join([*map(str.rjust, figures, widths), name]).rstrip()


@dataclass(frozen=True)
class Report(Shown):
    """The fields are the keys of `--json`. `documents` and `tokens` are sums over the columns."""

    output_prefix: str
    already_finished: bool
    rows_read: int
    rows_skipped: int
    rows_filtered: int
    rows_repaired: int
    documents: int
    tokens: int
    columns: list[dict[str, Any]]
    dtype: str
    engine: str
    input_bytes: int
    output_bytes: int
    shards_written: int
    shards_reused: int
    seconds: float
    stage_seconds: dict[str, float]
    files: list[str]
    warnings: list[str]
    trainers: dict[str, str]  # the lines that `info` prints
    dropped: dict[str, int] = dataclasses.field(default_factory=dict)  # documents, by the reason
    ledger: list[dict[str, Any]] = dataclasses.field(default_factory=list)  # these two: of the first column
    account: Account = dataclasses.field(default_factory=list)
    notes: dict[str, int] = dataclasses.field(default_factory=dict)
    benchmarks: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    merged: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        if self.already_finished:
            lines = [f"Nothing to do: {self.output_prefix} already holds this job's output."]
        else:
            rate = "" if self.shards_reused else f", {readable_size(self.input_bytes / self.seconds)}/s"
            done = f"{readable_size(self.input_bytes)} in {readable_time(self.seconds)}{rate}"
            lines = [f"Merged {done}" if self.engine == "merge" else f"Tokenized {done} ({self.engine})"]
        for column in self.columns:
            empty = f" ({counted(column['rows_empty'], 'row')} empty)" if column["rows_empty"] else ""
            tokens = f"{readable_count(column['tokens'])} tokens"
            lines.append(f"  {column['name']}: {counted(column['documents'], 'document')}{empty}, {tokens}")
        lines += [f"    {line}" for line in account_lines(self.account) if self.account[2:]]
        found = findings(self.output_prefix, self.ledger, self.benchmarks, self.merged)
        lines += [f"  {line}" for own in found.values() for line in own]
        if self.rows_skipped:
            lines.append(f"  {counted(self.rows_skipped, 'bad row')} skipped: see {self.output_prefix}{SKIPPED_ENDING}")
        if self.rows_repaired:
            lines.append(f"  {counted(self.rows_repaired, 'row')} repaired: a lone surrogate became U+FFFD")
        if self.shards_reused:
            lines.append(f"  {counted(self.shards_reused, 'shard')} reused, {self.shards_written:,} written")
        lines.append(f"Output: {readable_size(self.output_bytes)}, {self.dtype} ids")
        shown = (
            self.files
            if len(self.files) <= 12
            else [*self.files[:6], f"... {len(self.files) - 7} more", self.files[-1]]
        )
        lines += [*(f"  {url}" for url in shown), *(f"Warning: {text}" for text in self.warnings)]
        (trainer, own), *others = self.trainers.items()
        more = f" (`dasktok info` also has {' and '.join(name for name, _ in others)})" if others else ""
        return "\n".join([*map(one_line, lines), "", f"# For {trainer}{more}:", own])

    def _text_in_python(self) -> str:
        summary, _, trainer = str(self).partition("\n\n")
        # A benchmark's words are quoted with no quotation marks, and never hold a dash.
        lines = [for_python(line) if "--" in line or "`" in line else line for line in summary.split("\n")]
        return "\n".join([*lines, "", comments_for_python(trainer)])


def make_report(
    prefix: str,
    manifest: Manifest,
    shard_counts: tuple[int, int] | None,
    seconds: float,
    stage_seconds: dict[str, float],
) -> Report:
    """Build the report of a run.

    `shard_counts` is (written, reused), or None if the output was finished before this run.
    """
    written, reused = shard_counts or (0, 0)
    format, part = FORMATS[manifest.format], Location.of(prefix, manifest).part()
    warnings = [
        f"{output.stem} {caution}"
        for output in manifest.outputs
        for caution in format.cautions(Extent(output.documents, output.sequences, output.tokens))
    ]
    return Report(
        output_prefix=prefix,
        already_finished=shard_counts is None,
        rows_read=manifest.rows_read,
        rows_skipped=manifest.rows_skipped,
        rows_filtered=manifest.rows_filtered,
        rows_repaired=manifest.rows_repaired,
        documents=manifest.documents,
        tokens=manifest.tokens,
        columns=[dataclasses.asdict(column) for column in manifest.columns],
        dtype=manifest.dtype,
        engine=manifest.engine,
        input_bytes=manifest.bytes_read,
        output_bytes=sum(file.size for file in manifest.files),
        shards_written=written,
        shards_reused=reused,
        seconds=round(seconds, 3),
        stage_seconds=stage_seconds,
        files=[*(beside(prefix, file.name) for file in manifest.files), prefix + ENDING],
        warnings=[*warnings, *manifest.warnings],
        trainers=trainer_lines([part], [part.portion(0)], np.dtype(manifest.dtype))[0],
        dropped=manifest.dropped,
        ledger=stages_of(manifest.ledger),
        account=manifest.ledger.account(),
        notes=manifest.notes,
        benchmarks=[dataclasses.asdict(each) for each in manifest.benchmarks],
        merged=[dataclasses.asdict(each) for each in manifest.merged],
    )
