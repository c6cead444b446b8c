"""What an option is: how its value is read and checked, whether it comes from a flag, a variable, a file or Python."""

import codecs
import contextlib
import dataclasses
import datetime
import difflib
import json
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any, Self

from dasktok.core.markup import shell_quoted
from dasktok.core.units import parse_count, parse_size
from dasktok.errors import UsageError


@dataclass(frozen=True)
class Option:
    name: str
    group: str
    field: str  # of its group
    default: Any
    read: Callable[[Any], Any]
    help: str
    recorded: bool  # whether it can change the output, and so belongs in the manifest
    metavar: str | None = None
    aliases: tuple[str, ...] = ()
    explicit: bool = False  # too consequential to be left on in a variable or a file
    bare: str | None = None  # its value when the flag stands alone

    @classmethod
    def of(cls, group: str, field: dataclasses.Field) -> Self:
        usual: dict[str, Any] = {"name": field.name, "recorded": group not in ("cluster", "display")}
        return cls(group=group, field=field.name, default=field.default, **usual | dict(field.metadata))

    @property
    def flag(self) -> str:
        return as_flag(self.name)

    @property
    def is_list(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def is_address(self) -> bool:
        """Whether its value can be a path or a URL."""
        return self.metavar in ("SRC", "DATASET", "MIX", "FILE", "DIR", "P") or self.name in ("tokenizer", "cluster")

    @property
    def variable(self) -> str:
        return f"DASKTOK_{self.name.upper()}"

    def value(self, raw: Any, given_as: str) -> Any:
        try:
            return self.read(raw)
        except (ValueError, OverflowError) as error:
            raise UsageError(f"{given_as} cannot be {raw!r:.200}: {error}.") from None


def option(default: Any, read: Callable[[Any], Any], help: str, **more: Any) -> Any:
    """A dataclass field that carries the rest of its Option."""
    return dataclasses.field(default=default, metadata=dict(read=read, help=help, **more))


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(name: str, value: Any) -> str:
    """An option with its value, as it would be typed."""
    if isinstance(value, bool):
        return as_flag(name if value else f"no_{name}")
    items = value if isinstance(value, list | tuple) else [value]
    return " ".join([as_flag(name), *(shell_quoted(str(item)) for item in items)])


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {near[0]}?" if near else ""


def text(raw: Any) -> str:
    value = os.fspath(raw) if isinstance(raw, os.PathLike) else raw
    if not isinstance(value, str) or not value:
        raise ValueError("expected some text")
    if "\0" in value:
        raise ValueError("it holds a NUL character")
    return value


def texts(raw: Any) -> tuple[str, ...]:
    values = raw if isinstance(raw, Iterable) and not isinstance(raw, str | bytes | dict | os.PathLike) else [raw]
    return tuple(map(text, values))


def assignments(raw: Any) -> tuple[str, ...]:
    """`KEY=VALUE` each, or a dict. A value is JSON where it can be read so."""
    values = [f"{key}={json.dumps(value)}" for key, value in raw.items()] if isinstance(raw, dict) else texts(raw)
    if not all("=" in each and each.partition("=")[0].isidentifier() for each in values):
        raise ValueError("expected KEY=VALUE, such as enable_thinking=false")
    return tuple(values)


def day(raw: Any) -> str:
    with contextlib.suppress(ValueError):
        return datetime.date.fromisoformat(str(raw).strip()).isoformat()
    raise ValueError("expected a day as YYYY-MM-DD, such as 2026-01-31")


def function(raw: Any) -> Any:
    return raw if callable(raw) else text(raw)


def switch(raw: Any) -> bool:
    word = str(raw).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError("expected true or false")
    return word in ("1", "true", "yes", "on")


def positive(raw: Any) -> int:
    if not str(raw).strip().isdecimal() or int(raw) < 1:
        raise ValueError("expected a whole number, 1 or more")
    return int(raw)


def natural(raw: Any) -> int:
    if not str(raw).strip().isdecimal():
        raise ValueError("expected a whole number, 0 or more")
    return int(raw)


def fraction(raw: Any) -> float:
    word = str(raw).strip()
    with contextlib.suppress(ValueError):
        if 0 < (value := float(word.removesuffix("%")) / (100 if word.endswith("%") else 1)) < 1:
            return value
    raise ValueError("expected a share above 0 and below 1, such as 0.01 or 1%")


def weights(raw: Any) -> tuple[str, ...]:
    if not any(map(Fraction, values := _decimals(raw))):
        raise ValueError("expected a weight above 0")
    return values


def epochs(raw: Any) -> tuple[str, ...]:
    if not all(0 < Fraction(value) <= 1000 for value in _decimals(raw)):
        raise ValueError("expected a number above 0, and 1000 at most")
    return _decimals(raw)


def _decimals(raw: Any) -> tuple[str, ...]:
    return tuple(map(_decimal, raw if isinstance(raw, Iterable) and not isinstance(raw, str | dict) else [raw]))


def _decimal(raw: Any) -> str:
    """Check a decimal number, and keep it as text, because a float cannot hold 0.1 exactly."""
    value = str(raw).strip()
    if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?%?|[0-9]+/[1-9][0-9]*", value):
        raise ValueError("expected a number of 0 or more, such as 3, 0.25 or 25%")
    return str(Decimal(value[:-1]) / 100) if value.endswith("%") else value


def whole_count(raw: Any) -> int:
    if (value := parse_count(str(raw))) < 1:
        raise ValueError("expected 1 or more")
    return value


def size(raw: Any) -> int:
    if (value := parse_size(str(raw))) < 1:
        raise ValueError("expected at least one byte")
    return value


def seconds(raw: Any) -> float:
    try:
        value = float(raw)
    except (TypeError, ValueError):
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError("expected a number of seconds, 0 or more")
    return value


def number_or_share(raw: Any) -> str:
    value = str(raw).strip()
    if not re.fullmatch(r"[0-9]+|[0-9]*\.?[0-9]+%", value) or (value.endswith("%") and float(value[:-1]) > 100):
        raise ValueError("expected a whole number such as 10, or a share such as 1%")
    return value


def text_encoding(raw: Any) -> str:
    try:
        "a".encode(text(raw))  # refuses codecs that are not for text, such as zlib
    except LookupError:
        raise ValueError("expected the name of an encoding, such as cp1252, latin-1 or shift_jis") from None
    return codecs.lookup(raw).name


def one_of(*choices: str) -> Callable[[Any], str]:
    def read(raw: Any) -> str:
        if raw not in choices:
            raise ValueError(f"expected one of {', '.join(choices)}")
        return str(raw)

    return read
