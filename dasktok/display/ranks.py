"""Which worker a log record is from, and whose records are shown. This imports only the standard library."""

import collections
import logging
import re
from collections.abc import MutableMapping
from dataclasses import dataclass
from typing import Any

ALL = -1
_NAMED = {"rank0_only": "0", "local_rank0_only": "local:0", "all_ranks": ""}


@dataclass(frozen=True)
class Rank:
    """A worker's host and ranks, which are also attributes of its log records. The driver has only a host."""

    host: str
    node_rank: int | None = None
    local_rank: int | None = None
    global_rank: int | None = None

    def __str__(self) -> str:
        if self.global_rank is None:
            return f"driver {self.host}"
        return f"rank {self.global_rank} {self.host} node {self.node_rank} local {self.local_rank}"


class Ranks:
    """Numbers workers and nodes in the order of their arrival, as every batch job thinks that it is rank 0."""

    def __init__(self) -> None:
        self._ranks: dict[str, Rank] = {}
        self._nodes: dict[str, int] = {}
        self._on_host: collections.Counter[str] = collections.Counter()

    def of(self, address: str, host: str) -> Rank:
        if address not in self._ranks:
            node = self._nodes.setdefault(host, len(self._nodes))
            self._ranks[address] = Rank(host, node, self._on_host[host], len(self._ranks))
            self._on_host[host] += 1
        return self._ranks[address]


def log_filter(raw: Any) -> str:
    """Checks a value of `--log-filter`."""
    text = ",".join(map(str, raw)) if isinstance(raw, list | tuple) else str(raw).replace(" ", "")
    if text not in _NAMED and not re.fullmatch(r"(local:)?\d+(,\d+)*", text):
        raise ValueError(f"expected {', '.join(_NAMED)}, global ranks such as 0,5, or local ranks such as local:0,1")
    return text


def is_shown(rank: Rank, chosen: str | None, asked: int | None) -> bool:
    """Whether a worker's info message passes `--log-filter`. `asked` is the logging call's own `rank=`, if any."""
    if asked not in (None, ALL, rank.global_rank):
        return False
    if chosen is None:
        return asked is not None or rank.global_rank == 0
    numbers = _NAMED.get(chosen, chosen)
    own = rank.local_rank if numbers.startswith("local:") else rank.global_rank
    return not numbers or own in [int(number) for number in numbers.removeprefix("local:").split(",")]


class RankedLogger(logging.LoggerAdapter):
    """`dasktok.log`: a logger whose records reach the driver. Each call takes `rank=`: one worker's, or -1 for all."""

    def __init__(self) -> None:
        super().__init__(logging.getLogger("dasktok.transform"))

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        kwargs["extra"] = {**(kwargs.get("extra") or {}), "asked_rank": kwargs.pop("rank", None), "verbatim": True}
        return msg, kwargs

    def __reduce__(self) -> tuple[Any, ...]:
        return RankedLogger, ()
