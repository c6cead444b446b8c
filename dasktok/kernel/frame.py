"""The frame: one record through which the compiled loops get all their arrays and settings, and give their results."""

import enum
from typing import Any

import numpy as np

ABSENT = -1

# What an added token can stand for, besides its id.
PLAIN_TEXT, FOR_REFERENCE = -2, -3

SLOT_BYTES = 32
WINDOW = 1024  # bytes of text, whose pieces' slots are fetched from memory together
LONGEST_FORM = 16  # the most bytes into which a normalizer turns one character
PLANE = 0x10000
CODE_POINTS = 0x110000

# For words. The first two flags of a character's entry are also those in the low bits of a word's hash.
LETTER, LIGHT, ALONE, MARK = 1, 2, 4, 8
WEIGHT = 3  # of a word, where a light word weighs 1
SHORTEST_RUN, SHINGLE = 8, 5  # words: of a benchmark's pattern, and of what MinHash hashes
LANES = 16  # MinHash functions that are computed at once
BASE, PRIME = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9  # a run's hash is a polynomial in BASE, of its words' hashes


class Entry(enum.IntEnum):
    """The loops that can be called."""

    SCAN_LINES = 0
    ENCODE = 1
    LEARN = 2
    INSERT = 3
    FIND_UNSTABLE = 4
    FILL_TRIE = 5
    FILL_MERGES = 6
    HASH_WORDS = 7
    FIND_RUNS = 8
    MINHASH = 9


class Family(enum.IntEnum):
    BYTE_LEVEL = 0
    CHARACTER_BPE = 1
    WORDPIECE = 2
    UNIGRAM = 3


class Lead(enum.IntEnum):
    """Which stretches of text between added tokens get a space in front."""

    NONE = 0
    FIRST_UNSPACED = 1
    UNSPACED = 2
    ALL = 3
    FIRST = 4  # the text's first, even if it is empty


class Kind(enum.IntFlag):
    """The kinds of byte by which a text is cut into pieces. An apostrophe or a control character is of no kind."""

    LETTER = 1
    DIGIT = 2
    PUNCTUATION = 4
    SPACE = 8
    TAB = 16
    LINE_END = 32
    LEAD = 64  # the first byte of a longer character, within the ranges that `leads` gives
    CONTINUATION = 128


# The ranges of bytes of each kind but LEAD.
KIND_RANGES = {
    Kind.LETTER: ((0x41, 0x5A), (0x61, 0x7A)),
    Kind.DIGIT: ((0x30, 0x39),),
    Kind.PUNCTUATION: ((0x21, 0x26), (0x28, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0x7E)),
    Kind.SPACE: ((0x20, 0x20),),
    Kind.TAB: ((0x09, 0x09),),
    Kind.LINE_END: ((0x0A, 0x0A), (0x0D, 0x0D)),
    Kind.CONTINUATION: ((0x80, 0xBF),),
}

ARRAYS: dict[str, Any] = {
    # A call's input and output.
    "raw": np.uint8,  # JSON lines; or the ids into which others are inserted
    "rest": np.uint8,  # those lines without their texts
    "name": np.uint8,  # the key of the text
    "text": np.uint8,
    "starts": np.int64,
    "stops": np.int64,
    "values": np.int64,  # a number for each text: its line, its id, or a verdict
    "ids": np.uint8,  # of `width` bytes each
    "ends": np.int64,  # of each text's ids, in bytes
    "questions": np.int64,  # for each word that the reference must encode: its text, its place in `ids`, start, stop
    # The memo, and room to work in.
    "slots": np.uint8,
    "arena": np.uint8,
    "kinds": np.uint8,
    "cuts": np.int64,
    "keys": np.int64,
    "work": np.uint8,
    "links": np.int32,
    "ranks": np.int64,
    "best": np.float64,
    # The tokenizer.
    "added": np.int32,  # a trie
    "added_starts": np.uint8,  # ranges of the first and of the second byte of those tokens
    "classes": np.uint8,  # of each code point, for the split patterns
    "automata": np.int32,
    "splits": np.int64,  # for each pattern: its first state, and whether it looks at bytes and not at characters
    "byte_ids": np.int32,
    "merges": np.int64,  # a hash table from two ids to their rank and their joined id
    "may_merge": np.uint8,  # a bit for the hash of each of those pairs, small enough to stay in the CPU's cache
    "joins": np.uint8,  # for each two bytes, whether a token can span them
    "vocabulary": np.int32,  # a trie
    "later": np.int32,  # a trie of the pieces that go on with a word
    "scores": np.float64,
    "forms": np.uint8,  # for each character of the first plane: what the normalizer makes of it
    "form_sizes": np.int8,
    "unstable": np.uint8,  # for each code point, whether normalizing can change it or its neighbours
    # Words.
    "entries": np.int32,  # for each code point: 0 if it is no part of a word, or else its folded form and its flags
    "filter": np.int64,
    "factors": np.uint32,  # of each MinHash function
    "least": np.uint32,  # each function's least value so far
}
NUMBERS = (
    *("size", "count", "blank", "asked", "number", "arena_end", "width"),
    *("family", "lead", "cut_after", "cut_before", "leads", "symbols", "unknown", "longest_word"),
)
FRAME = np.dtype(
    [*((name, np.int64, 2) for name in ARRAYS), *((name, np.int64) for name in NUMBERS), ("unknown_score", np.float64)]
)


class Frame:
    """The frame as Python fills it. It keeps its arrays alive."""

    def __init__(self, **values: Any) -> None:
        self._record = np.zeros(1, FRAME)
        self._arrays: dict[str, np.ndarray] = {}
        self.address = self._record.ctypes.data
        self.set(**values)

    def set(self, **values: Any) -> None:
        for name, value in values.items():
            if name in ARRAYS:
                if value.dtype != ARRAYS[name] or not value.flags.c_contiguous:
                    raise TypeError(f"{name} must be a contiguous array of {np.dtype(ARRAYS[name])}")
                self._arrays[name], value = value, (value.ctypes.data, value.size)
            self._record[name] = value

    def reserve(self, **sizes: int) -> None:
        """Makes each of these arrays at least that long. Memory is taken only where the loops write."""
        for name, size in sizes.items():
            if name not in self._arrays or len(self._arrays[name]) < size:
                self.set(**{name: np.empty(size + size // 4, ARRAYS[name])})

    def __getitem__(self, name: str) -> Any:
        return self._arrays[name] if name in ARRAYS else self._record[name].item()
