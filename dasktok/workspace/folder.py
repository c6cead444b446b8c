"""The work folder: the names of the files that an unfinished run keeps there, and their removal."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from dasktok.core.stored import Unreadable, decode, encode
from dasktok.stores import Missing, Store, absolute, crc32, store_for

T = TypeVar("T")
FORMAT_VERSION = 3

_ID = "[0-9a-f]{12}"
_DRAFT = r"(\.[0-9a-f]{8}\.tmp)?"
# Only names of these shapes are ever deleted. They go in this order, so that what is left always makes sense.
MERGES = re.compile(rf"merges/{_ID}/\d+\.(index|rows|skipped|dropped|head|join)[-.\w]*")
RECORDS = re.compile(rf"{_ID}/records/\d+(-first\d+)?(-[0-9a-f]{{16}})?\.json{_DRAFT}")
SORTED_RUNS = re.compile(rf"{_ID}/(runs|reorder/[0-9a-f]{{16}})/\d+(-\d+)+\.(run|pile|json){_DRAFT}")
_LISTS = "skipped|dropped|hits|benchmarks|keys|minhash|hashes|unmatched"
_SHARD = rf"\d+-[0-9a-f]{{8,16}}(-\d+)?\.(table|{_LISTS}|\d+\.\w+(\.moved)?)"
SHARDS = re.compile(rf"{_ID}/(tokenizer\.json|{_SHARD}|\d+(-first\d+)?-[0-9a-f]{{16}}\.spool){_DRAFT}")
GROWING = re.compile(r"growing/[0-9a-f]{32}")
PLANS = re.compile(rf"plans/(publishing|survey|[0-9a-f]{{32}})\.json{_DRAFT}")
LEASES = re.compile(rf"leases/(lease-\d+\.json|{_ID}\.token){_DRAFT}")


def new_id() -> str:
    return secrets.token_hex(6)


def sealed(description: object) -> bytes:
    """Encode as a line of JSON and a line with its CRC-32. One wrong digit in a record would spoil an index."""
    body = encode(description).rstrip()
    return b"%s\n%d\n" % (body, crc32(body))


def load_sealed(url: str, kind: type[T]) -> T | None:
    """Read a file that `sealed` encoded. Returns None if it is missing or damaged, so its work is done again."""
    try:
        body, _, crc = store_for(url).read(url).rstrip().rpartition(b"\n")
        return decode(body, kind, url, FORMAT_VERSION) if crc == b"%d" % crc32(body) else None
    except (Missing, Unreadable):
        return None


@dataclass(frozen=True)
class Workspace:
    prefix: str

    @classmethod
    def at(cls, output_prefix: str) -> Self:
        return cls(absolute(output_prefix))

    @property
    def store(self) -> Store:
        return store_for(self.prefix)

    @property
    def folder(self) -> str:
        return self.prefix + ".shards"

    @property
    def journal(self) -> str:
        return f"{self.folder}/plans/publishing.json"

    @property
    def survey(self) -> str:
        return f"{self.folder}/plans/survey.json"

    def lease(self, generation: int) -> str:
        return f"{self.folder}/leases/lease-{generation}.json"

    def token(self, run_id: str) -> str:
        return f"{self.folder}/leases/{run_id}.token"

    def plan(self, fingerprint: str) -> str:
        return f"{self.folder}/plans/{fingerprint}.json"

    def stage(self, fingerprint: str) -> str:
        """The folder of one stage's shards and records."""
        return f"{self.folder}/{fingerprint[:12]}"

    def growing(self, fingerprint: str) -> str:
        """The address of a token file that shards are being moved into."""
        return f"{self.folder}/growing/{fingerprint}"

    def scratch(self) -> str:
        """A new folder for files that no rerun can use."""
        return f"{self.folder}/merges/{new_id()}"

    def find(self, shape: re.Pattern[str], below: str = "") -> Sequence[str]:
        """The files that have this shape. Naming their subfolder saves listing every shard."""
        return self._matching([shape], below)[0]

    def _matching(self, shapes: Sequence[re.Pattern[str]], below: str) -> Sequence[Sequence[str]]:
        urls = [entry.url for entry in self.store.list(f"{self.folder}/{below}".rstrip("/"))]
        return [[url for url in urls if shape.fullmatch(url, len(self.folder) + 1)] for shape in shapes]

    def plans(self) -> Sequence[str]:
        found = self.find(PLANS, below="plans")
        return [url for url in found if url.endswith(".json") and url not in (self.journal, self.survey)]

    def remove_scratch(self) -> None:
        """Delete half-joined files and abort open uploads, which no rerun can use and which cost money."""
        for url in self.find(MERGES, below="merges"):
            if url.endswith(".join"):
                self.store.abandon_join(url)
        self.remove(MERGES, below="merges")

    def remove(self, *shapes: re.Pattern[str], below: str = "") -> None:
        for urls in self._matching(shapes, below):
            self.store.delete(urls)
        self.store.prune(self.folder)

    def clear(self) -> None:
        self.remove(MERGES, RECORDS, SORTED_RUNS, SHARDS, GROWING, PLANS)
