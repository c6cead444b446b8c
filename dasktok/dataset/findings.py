"""The lines that say what a run dropped and where its documents came from. A summary, `info` and a card share them."""

import dataclasses
import itertools
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from rich.cells import cell_len, chop_cells, set_cell_size

from dasktok.core.ledger import COPIES_OF, KEY, LACKING, TWINS_OF, Account, Changes, Ledger, StageCounts
from dasktok.core.units import counted
from dasktok.dataset.sources import table_of
from dasktok.errors import one_line
from dasktok.formats.manifest import (
    DROPPED_ENDING,
    UNMATCHED_ENDING,
    Excerpt,
    Listed,
    Manifest,
    Merged,
    NearDuplicates,
    Overlap,
)

COLUMN = 46  # the width of each side of a pair
QUOTING = ("Twins", "Benchmarks")  # the headings whose lines hold the user's text
SHOWN_KEYS = 8


def account_figures(entries: Account) -> list[str]:
    """The first and the last are totals. Those between them are changes, and have a sign."""
    return [f"{count:+,}" if 0 < at < len(entries) - 1 else f"{count:,}" for at, (_, count) in enumerate(entries)]


def account_lines(entries: Account) -> list[str]:
    figures = account_figures(entries)
    return [f"{figure:>{max(map(len, figures))}} {label}" for figure, (label, _) in zip(figures, entries, strict=True)]


@dataclass(frozen=True)
class _Facts:
    ledger: tuple[StageCounts, ...]
    benchmarks: list[Overlap]
    merged: list[Merged]
    near_duplicates: NearDuplicates | None
    listed: Listed | None


def details_of(manifest: Manifest) -> dict[str, Any]:
    """The reports of the steps that drop documents, as `--json` has them."""
    return {
        "benchmarks": [dataclasses.asdict(each) for each in manifest.benchmarks],
        "near_duplicates": manifest.near_duplicates and dataclasses.asdict(manifest.near_duplicates),
        "listed": manifest.listed and dataclasses.asdict(manifest.listed),
    }


def findings(prefix: str, result: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return lines under each heading, from the fields of a `Report` or an `Info`."""
    facts = msgspec.convert(result, _Facts)
    ledger = Ledger(facts.ledger)
    changes = ledger.changes
    sections = {
        "No text": _lacking(changes.notes),
        "Cut": _cuts(ledger),
        "Duplicates": _against(COPIES_OF, "duplicate", changes.dropped.get("duplicate", 0), changes.notes),
        "Twins": _near_duplicates(facts.near_duplicates, changes, prefix),
        "Taken out": _listed(facts.listed, changes, prefix),
        "Held out": _moved(changes.notes),
        "Benchmarks": overlap_lines(facts.benchmarks, prefix),
        "Sources": _sources(facts.merged),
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


def _against(note: str, noun: str, total: int, notes: Mapping[str, int]) -> Iterator[str]:
    if against := {name.removeprefix(note): count for name, count in notes.items() if name.startswith(note)}:
        yield from (f"{counted(count, noun)} of documents in {name}" for name, count in against.items())
        yield f"{counted(total - sum(against.values()), noun)} within the input"


def _near_duplicates(report: NearDuplicates | None, changes: Changes, prefix: str) -> Iterator[str]:
    if not (total := changes.dropped.get("near_duplicate", 0)):
        return
    yield f"{counted(total, 'near duplicate')} dropped. Each is in {prefix}{DROPPED_ENDING}, with its earliest twin"
    yield from _against(TWINS_OF, "near duplicate", total, changes.notes)
    if report:
        yield "The largest groups:"
        counts, places = (
            [f"{group.dropped:,}" for group in report.groups],
            [_place(group.first) for group in report.groups],
        )
        for group, count, place in zip(report.groups, counts, places, strict=True):
            start = f"  {count:>{len(counts[0])}} like {set_cell_size(place, max(map(cell_len, places)))}"
            yield f"{start} │ {_wrapped(group.first.text)[0]}"
    for pair in report.pairs if report else ():
        yield "A pair" + ("" if pair.similarity is None else f", {pair.similarity:.0%} alike") + ":"
        left = [*_wrapped(f"earlier: {_place(pair.earlier)}"), *_wrapped(pair.earlier.text)]
        right = [*_wrapped(f"dropped: {_place(pair.dropped)}"), *_wrapped(pair.dropped.text)]
        for one, other in itertools.zip_longest(left, right, fillvalue=""):
            yield f"  {set_cell_size(one, COLUMN)} │ {other}".rstrip()


def _place(excerpt: Excerpt) -> str:
    return one_line(f"{'/'.join(excerpt.file.split('/')[-2:])}, row {excerpt.row:,}")


def _wrapped(text: str) -> list[str]:
    return [part for line in textwrap.wrap(one_line(text), COLUMN) for part in chop_cells(line, COLUMN)] or [""]


def _listed(listed: Listed | None, changes: Changes, prefix: str) -> Iterator[str]:
    if not listed:
        return
    yield f"{counted(listed.ids, 'id')} listed, of which {listed.ids - listed.unmatched:,} matched a row"
    if listed.unmatched:
        is_filtered = changes.filtered.keys() - {"duplicate", "near_duplicate", "listed"}
        shown = ", ".join(repr(each[:80]) for each in listed.first_unmatched)
        more = f", and {listed.unmatched - len(listed.first_unmatched):,} more in {prefix}{UNMATCHED_ENDING}"
        yield f"No row{' that the filters kept' if is_filtered else ''} has {shown}" + more * (
            listed.unmatched > len(listed.first_unmatched)
        )


def overlap_lines(overlaps: Sequence[Overlap], prefix: str | None) -> Iterator[str]:
    """With no prefix, the documents were only found, and not dropped."""
    for each in overlaps:
        items = f"{counted(each.items, 'item')}, {each.items_too_short:,} too short, {each.items_found:,} found"
        documents = counted(each.documents, "document") + " dropped" * bool(prefix)
        yield f"{each.benchmark}: {items}; {documents}, of {each.tokens:,} tokens"
        yield from (f"  {counted(count, 'document')}: {words}" for words, count in each.top_patterns)
    if prefix and any(each.documents for each in overlaps):
        yield f"Each match is in {prefix}{DROPPED_ENDING}"


def _sources(sources: Sequence[Merged]) -> Iterator[str]:
    """Yield the lines of a table of sources, unless there is one, which was taken whole."""
    heading, own = table_of(sources)
    named = [[*heading, ""], *([*figures, each.dataset] for figures, each in zip(own, sources, strict=True))]
    rows = named if sources[1:] or "asked" in heading else []
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *figures, name in rows:
        yield "  ".join([*map(str.rjust, figures, widths), name]).rstrip()
