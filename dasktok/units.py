"""Sizes, counts and durations as people write and read them."""

import re

_SIZE = re.compile(r"(\d+(?:\.\d+)?(?:e\d+)?)\s*(?:([kmgt])(i)?)?b?", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Bytes in `64MB`, `1.5GiB` or `4096`."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError("expected a size such as 64MB")
    number, prefix, binary = match.groups()
    return round(float(number) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while value >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    digits = 0 if step == 0 or value >= 99.95 else 1 if value >= 9.995 else 2
    return f"{value:.{digits}f}{units[step]}"


def readable_size(size: float) -> str:
    return _scaled(size, (" B", " kB", " MB", " GB", " TB", " PB"))


def readable_count(count: float) -> str:
    return f"{count:,.0f}" if count < 1e6 else _scaled(count / 1e3, ("k", "M", "B", "T"))


def readable_time(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def counted(count: int, noun: str) -> str:
    """`1 file`, `2,048 files`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
