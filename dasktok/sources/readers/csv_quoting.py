"""Whether the quotation marks of a file with tabs or pipes quote its cells, or are text. Both forms are common."""

import re
from collections.abc import Callable, Iterable

from dasktok.errors import InputError
from dasktok.sources.readers.csv_records import Dialect, Record, records

ENOUGH_VOTES = 100
_ADVICE = "Give --input-format csv if they quote a cell, or --input-format tsv if they are text."


def opens_quote(separator: str) -> Callable[[bytes], object]:
    """A test of whether any cell of a line begins with a quote."""
    pattern = re.compile(b'(?:^|%b) *"' % re.escape(separator.encode()))
    return lambda line: b'"' in line and pattern.search(line)


def is_quoted(
    lines: Iterable[bytes],
    line: int,
    dialect: Dialect,
    separator: str,
    width: int,
    name: str,
    input_format: str | None,
) -> bool:
    """Each row that only one of the two forms can explain is a vote for it. `line` is the number of the first."""
    votes: list[bool] = []
    opens, has_bare_quote, joined_at, wrapped_at = opens_quote(separator), False, 0, 0
    for record in records(lines, dialect):
        first, line = line + 1, line + len(record.lines)
        if not opens(record.lines[0]):
            has_bare_quote |= b'"' in record.lines[0]  # a writer that quotes would have quoted this cell
        elif (vote := _vote(record, separator.encode(), width)) is not None:
            votes.append(vote)
            if len(votes) == ENOUGH_VOTES:
                break
        elif len(record.lines) > 1:
            joined_at = joined_at or first
        else:
            wrapped_at = wrapped_at or first
    if votes:
        return 2 * sum(votes) >= len(votes)
    if input_format in ("csv", "tsv") or has_bare_quote:
        return input_format == "csv"
    enclosed = "several lines that are also whole rows" if joined_at else "a cell that needs none, so they may be text"
    raise InputError(f"{name}, line {joined_at or wrapped_at}: quotation marks enclose {enclosed}. {_ADVICE}")


def _vote(record: Record, separator: bytes, width: int) -> bool | None:
    """True if the row must be quoted, and False if it cannot be."""
    are_rows = [line.count(separator) == width - 1 for line in record.lines if line.strip()]
    if record.problem:
        return 2 * sum(are_rows) <= len(are_rows)
    has_blank_line = width == 1 and len(are_rows) < len(record.lines)
    return not all(are_rows) or has_blank_line or any(b'""' in line for line in record.lines) or None
