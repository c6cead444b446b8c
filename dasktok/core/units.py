"""Sizes, counts and durations as people write and read them."""

import re
from decimal import Decimal

import humanize

_COUNT = re.compile(r"((?:\d{1,3}(?:[,_]\d{3})+|\d+)(?:\.\d+)?(?:e\+?\d\d?)?)([kmbgt]?)", re.IGNORECASE)
_COUNT_STEPS = {"": 0, "k": 1, "m": 2, "b": 3, "g": 3, "t": 4}
_SIZE = re.compile(r"(\d+(?:\.\d+)?(?:e\d+)?)\s*(?:([kmgt])(i)?)?b?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in `64MB`, `1.5GiB` or `4096`. Dask's `parse_bytes` reads 2.01kB as 2,009, and takes `MB` and `-5`."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError("expected a size such as 64MB")
    number, prefix, binary = match.groups()
    return round(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


def parse_count(text: str) -> int:
    """The whole number in `1500`, `1_500`, `1,500`, `1.5e3` or `1.5k`; M, B (or G) and T work too."""
    match = _COUNT.fullmatch(text.strip())
    value = Decimal(match[1].replace(",", "")) * 1000 ** _COUNT_STEPS[match[2].lower()] if match else None
    if value is None or value != int(value):
        raise ValueError("expected a whole number such as 1000, 2e9 or 500M")
    return int(value)


def readable_size(size: float) -> str:
    return f"{size:.0f} B" if size < 999.5 else humanize.metric(size, "B")


def readable_count(count: float) -> str:
    return f"{count:,.0f}" if count < 1e6 else humanize.metric(count).replace(" ", "").replace("G", "B")


def readable_time(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 file` or `2,048 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
