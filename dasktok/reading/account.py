"""One account of every row, for each view of a dataset: what was read, what became of it, and what was kept."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from dasktok.formats.manifest import DROPPED_ENDING, Merged, Overlap
from dasktok.ledger import COPIES_OF, KEY, LACKING, Account, Changes, Ledger
from dasktok.units import counted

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
    """What lies behind the account, as lines under a heading."""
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
    """A table. That of a mix is of its training side."""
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
