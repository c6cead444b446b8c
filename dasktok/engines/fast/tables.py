"""A tokenizer as the fast engine needs it: its configuration, its flat tables, and the calls of the compiled loops.

The tables are built once and kept in the cache, and every process maps that one file.
"""

import contextlib
import mmap
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import SLACK, Texts
from dasktok.engines.engine import Encoded, NotSupported
from dasktok.kernel import loading
from dasktok.kernel.frame import (
    ABSENT,
    ARRAYS,
    FOR_REFERENCE,
    LONGEST_FORM,
    PLAIN_TEXT,
    SLOT_BYTES,
    WINDOW,
    Entry,
    Family,
    Frame,
)
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.sentencepiece_model import MARK

ALIGNMENT = 64
MOST_RANGES = 4  # of the first two bytes of added tokens, which the loops look for
MOST_ROWS = 1 << 22  # of a trie, whose keys hold a row's number and a byte in 31 bits
SLOTS = 1 << 21
ARENA_BYTES = 32 << 20


class AddedToken(msgspec.Struct):
    id: int
    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = False

    def meaning(self, special_tokens_as_text: bool) -> int:
        if self.special and special_tokens_as_text:
            return PLAIN_TEXT
        return FOR_REFERENCE if self.lstrip or self.rstrip else self.id


class Model(msgspec.Struct):
    type: str
    vocab: msgspec.Raw
    merges: msgspec.Raw = msgspec.Raw(b"[]")
    unk_token: str | None = None
    unk_id: int | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    max_input_chars_per_word: int = 0
    byte_fallback: bool = False
    ignore_merges: bool = False

    def refuse(self, *options: str) -> None:
        for option in options:
            if getattr(self, option):
                raise NotSupported(f"its {self.type} model uses {option}")

    def ids(self) -> dict[str, int]:
        return msgspec.json.decode(self.vocab, type=dict[str, int])

    def pairs(self) -> list[tuple[str, str]]:
        return msgspec.json.decode(self.merges, type=list[tuple[str, str]])


class Configuration(msgspec.Struct):
    model: Model
    normalizer: dict[str, Any] | None
    pre_tokenizer: dict[str, Any] | None
    added_tokens: list[AddedToken]

    @classmethod
    def of(cls, library: Backend) -> Self:
        """Read the configuration from the loaded library, which can round a score or renumber a token of the file."""
        configuration = msgspec.json.decode(library.spec(), type=cls)
        for token in configuration.added_tokens:
            if token.single_word:
                raise NotSupported(f"its added token {token.content!r} is matched only as a single word")
        return configuration

    def raw_meanings(self, special_tokens_as_text: bool) -> dict[str, int]:
        """Return the meaning of each added token that is matched in the text before normalizing."""
        return {each.content: each.meaning(special_tokens_as_text) for each in self.added_tokens if not each.normalized}

    def normalized_tokens(self, library: Backend) -> list[str]:
        """Return the added tokens that are matched in the normalized text, as they look there."""
        tokens = [library.normalize(each.content) for each in self.added_tokens if each.normalized]
        if not all(tokens):
            raise NotSupported("its normalizer leaves nothing of an added token")
        return tokens


def loosely(tokens: Iterable[str]) -> bytes:
    """A pattern for these tokens, in which a space and its mark are the same. A false alarm costs only time."""
    forms = {token.replace(MARK, " ").removeprefix(" ") for token in tokens}
    return "|".join(
        f"(?: |{MARK})".join(map(re.escape, form.split(" "))) or "(?s:.)" for form in sorted(forms)
    ).encode()


class Routing(msgspec.Struct, frozen=True):
    """What is done to a text in Python, or sends it to the reference."""

    suspects: bytes = b""  # a pattern: a text that holds a match goes to the reference
    normalizes: bool = False  # whether every text goes through the library's normalizer first
    nfc: bool = False
    raw_tokens: tuple[str, ...] = ()  # looked for before NFC, so a text with one that NFC changes goes to the reference
    python_knows_nfc: bool = False  # whether a text that Python takes for normalized is so to the library
    keeps_last_spaces: bool = False  # as cl100k's pattern does, which is otherwise Llama 3's
    refuses_long_spaces: bool = False  # as tiktoken does, and a row must be bad for both engines or for neither
    fused_unknown: int | None = None  # a run of this id becomes one


class _Header(msgspec.Struct):
    routing: Routing
    numbers: dict[str, int | float]
    arrays: dict[str, tuple[int, int]]  # each one's offset and length


@dataclass(frozen=True)
class Tables:
    values: Mapping[str, Any]  # for the frame
    routing: Routing

    def to_bytes(self) -> bytes:
        """Serialize the tables: the arrays, then the header, then the offset of the header."""
        body, header = bytearray(), _Header(self.routing, {}, {})
        for name, value in self.values.items():
            if name in ARRAYS:
                header.arrays[name] = len(body), value.size
                body += value.astype(ARRAYS[name], copy=False).tobytes() + bytes(ALIGNMENT - value.nbytes % ALIGNMENT)
                body += bytes(-len(body) % ALIGNMENT)
            else:
                header.numbers[name] = value
        return b"".join([body, msgspec.msgpack.encode(header), len(body).to_bytes(8, "little")])

    @classmethod
    def from_bytes(cls, data: memoryview) -> Self:
        header = msgspec.msgpack.decode(data[int.from_bytes(data[-8:], "little") : -8], type=_Header)
        arrays = {name: np.frombuffer(data, ARRAYS[name], size, at) for name, (at, size) in header.arrays.items()}
        return cls(header.numbers | arrays, header.routing)


def id_width(ids: Iterable[int]) -> int:
    """The bytes that the greatest of them needs."""
    if (greatest := max(ids)) >= 1 << 31:
        raise NotSupported("its vocabulary has a huge id")
    return 2 if greatest < 1 << 16 else 4


def trie(items: Iterable[tuple[bytes, int]]) -> NDArray[np.int32]:
    """Build a trie from strings and their values. If a string comes twice, the later value counts."""
    if not (values := {string: value for string, value in items if string}):
        return np.empty(0, np.int32)
    strings, rows = Texts.of_bytes(list(values)), 1 << (2 * len(values)).bit_length()
    frame = Frame(text=strings.data, starts=strings.starts, stops=strings.stops, values=np.array([*values.values()]))
    while rows <= MOST_ROWS:
        frame.set(vocabulary=np.full(2 * rows, ABSENT, np.int32))
        if loading.load()(Entry.FILL_TRIE, frame) != ABSENT:
            return frame["vocabulary"]
        rows *= 2
    raise NotSupported("its vocabulary is too large")


def merge_table(merges: Sequence[tuple[int, int, int, int]]) -> dict[str, Any]:
    """Build the hash table of merges. Each merge is its left id, its right id, its rank and the id that it makes."""
    left, right, rank, joined = np.array(merges, np.int64).reshape(-1, 4).T
    table = np.full(2 << (len(merges) * 3 // 2 + 1).bit_length(), ABSENT, np.int64)
    arrays = {"merges": table, "may_merge": np.zeros(len(table) // 4, np.uint8)}
    loading.load()(Entry.FILL_MERGES, Frame(**arrays, starts=left << 32 | right, values=rank << 32 | joined))
    return arrays


def added_tokens(meanings: Mapping[str, int]) -> dict[str, Any]:
    """The frame's values for these tokens, each of which means an id, PLAIN_TEXT or FOR_REFERENCE."""
    strings = {token.encode(): meaning for token, meaning in meanings.items() if token}
    ranges = []
    for first in sorted({string[0] for string in strings}):
        seconds = [byte for string in strings if string[0] == first for byte in string[1:2] or (0, 255)]
        ranges.append((first, first, min(seconds), max(seconds)))
    while len(ranges) > MOST_RANGES:
        at = min(range(len(ranges) - 1), key=lambda at: ranges[at + 1][1] - ranges[at][0])
        one, other = ranges[at : at + 2]
        ranges[at : at + 2] = [(one[0], other[1], min(one[2], other[2]), max(one[3], other[3]))]
    return {"added": trie(strings.items()), "added_starts": np.array(ranges, np.uint8).ravel()}


class Loops:
    """Calls the compiled loops for one tokenizer, and owns their memo. Only one thread may use it at a time."""

    def __init__(self, tables: Mapping[str, Any]) -> None:
        self._kernel, self._frame = loading.load(), Frame(**tables)
        self._frame.set(slots=_in_huge_pages(SLOTS * SLOT_BYTES), arena=_in_huge_pages(ARENA_BYTES))
        self._frame.reserve(kinds=WINDOW + SLACK, cuts=WINDOW + SLACK, keys=3 * (WINDOW + SLACK))
        self._width, self._is_bpe = tables["width"], tables["family"] <= Family.CHARACTER_BPE
        self.dtype = np.dtype(f"<u{self._width}")

    def encode(self, texts: Texts, is_routed: NDArray[np.int64]) -> tuple[Encoded, NDArray[np.int64]]:
        """The ids, and the words that only the reference can encode: each one's text, place in the ids, start and stop.

        A text whose item of `is_routed` is set, before or by this call, gets no ids.
        """
        frame, sizes, ends = self._frame, texts.sizes, np.zeros(len(texts) + 1, np.int64)
        # BPE may add a space for each byte, and a normalizer makes several bytes of one character.
        growth = 2 if self._is_bpe else LONGEST_FORM
        total, longest = int(sizes.sum()), growth * int(sizes.max(initial=0)) + SLACK
        frame.reserve(ids=growth * total * self._width + SLACK, work=longest, links=2 * longest)
        frame.reserve(**{"ranks": longest} if self._is_bpe else {"best": longest, "questions": 4 * total})
        size = self._call(Entry.ENCODE, texts, values=is_routed, ends=ends[1:])
        questions = frame["questions"][: 4 * frame["asked"]].copy() if frame["asked"] else ends[:0]
        questions[1::4] //= self._width
        return Encoded(frame["ids"][:size].view(self.dtype).copy(), ends // self._width), questions.reshape(-1, 4)

    def learn(self, pieces: Texts, encoded: Encoded) -> None:
        ids = encoded.ids.astype(self.dtype).view(np.uint8)
        self._frame.reserve(ids=len(ids) + SLACK)
        self._frame["ids"][: len(ids)] = ids
        self._call(Entry.LEARN, pieces, ends=encoded.bounds[1:] * self._width)

    def unstable(self, texts: Texts) -> NDArray[np.intp]:
        """The texts that NFC may change."""
        self._call(Entry.FIND_UNSTABLE, texts, values=(found := np.zeros(len(texts), np.int64)))
        return np.flatnonzero(found)

    def _call(self, entry: Entry, texts: Texts, **more: Any) -> int:
        self._frame.set(text=texts.data, starts=texts.starts, stops=texts.stops, **more)
        return self._kernel(entry, self._frame)


def _in_huge_pages(size: int) -> NDArray[np.uint8]:
    """Allocate zeros in huge pages. The memo is read at random, so small pages would make most reads slower."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with contextlib.suppress(AttributeError, OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)
