"""The message for a column that a file does not have."""

from collections.abc import Sequence
from difflib import get_close_matches

from dasktok.errors import InputError
from dasktok.sources.files import InputFile

_NAMES_SHOWN = 40


def no_such_column(file: InputFile, column: str, names: Sequence[str]) -> InputError:
    listed = ", ".join(map(repr, names[:_NAMES_SHOWN])) or "none"
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN} more"
    near = _nearest(column, names)
    advice = f"Did you mean --columns {near}?" if near else "Name the one with the text in --columns."
    return InputError(f"{file.name} has no column {column!r}. Its columns: {listed}. {advice}")


def _nearest(column: str, names: Sequence[str]) -> str | None:
    wanted = column.lower()
    by_spelling = {name.lower(): name for name in names}
    nested = [spelling for spelling in by_spelling if wanted in spelling.split(".")]
    matches = get_close_matches(wanted, by_spelling, n=1, cutoff=0.7) or nested
    return by_spelling[matches[0]] if matches else None
