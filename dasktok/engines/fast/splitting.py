"""Where a tokenizer splits a text: the quick rules that find sure cuts, and the automata for its exact patterns.

A rule may leave out a cut, which only costs time, but must never make one that the tokenizer would not.

The patterns are the published ones, so only their syntax is parsed. What a character class matches is never worked out
here: the tokenizer's own regex library is asked, as its Unicode tables are the ones that count.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.kernel.frame import CODE_POINTS, KIND_RANGES, Kind

LETTER, DIGIT, PUNCTUATION, SPACE, TAB, LINE_END, LEAD, CONTINUATION = Kind
BLANK, VISIBLE = SPACE | TAB | LINE_END, LETTER | DIGIT | PUNCTUATION
_WORD_ENDS = {LETTER: DIGIT | PUNCTUATION | BLANK, DIGIT: LETTER | PUNCTUATION | BLANK}
# The planes that have characters. Every other code point is like the last of these, which is unassigned.
PROBED = np.r_[0:0xD800, 0xE000:0x3FFFF, 0xE0000:0xE1000, 0x3FFFF]
_ESCAPE = r"\\p\{\w+\}|\\."
_TOKEN = re.compile(
    rf"\[(?:{_ESCAPE}|&&\[[^\]]*\]|[^\]])+\]|{_ESCAPE}|\((?:\?i?:|\?!)?|(?:[?*+]|\{{\d,\d\}})\+?|.", re.S
)
_REPEATS = {"?": (0, 1), "*": (0, math.inf), "+": (1, math.inf)}
Node = tuple[Any, ...]  # its kind, and then its parts
Thread = tuple[Node, ...]  # what is left of a pattern to match
Matching = Callable[[str], str]  # from a pattern for one character to those of `probed_text()` that it matches


@dataclass(frozen=True)
class Cuts:
    after: Mapping[Kind, Kind]  # a cut falls after a byte of one kind, if the next is of these
    before: Mapping[Kind, Kind] = field(default_factory=dict)  # and before a byte of one kind, if the next is of these
    leads: tuple[int, int, int, int] = (0xC3, 0xE0, 0xE4, 0xF4)  # two ranges, in which no whitespace begins

    def for_frame(self) -> dict[str, int]:
        after, before = (bytes(rules.get(kind, 0) for kind in Kind) for rules in (self.after, self.before))
        words = {"cut_after": after, "cut_before": before, "leads": bytes(self.leads)}
        return {name: int.from_bytes(word, "little", signed=True) for name, word in words.items()}


# The last of a run of spaces goes with what follows, or stands alone.
GPT_2 = Cuts(_WORD_ENDS | {PUNCTUATION: LETTER | DIGIT | BLANK}, dict.fromkeys(BLANK, VISIBLE | LEAD))
# A sign may go with the word after it, and with the line ends after it. Line ends take the spaces before them.
LLAMA_3 = Cuts(
    _WORD_ENDS | {PUNCTUATION: DIGIT | SPACE | TAB, LINE_END: VISIBLE | LEAD},
    dict.fromkeys(SPACE | TAB, VISIBLE | LEAD),
)
# Slashes after a sign's line ends go with it too.
O200K = replace(LLAMA_3, after={**LLAMA_3.after, LINE_END: LETTER | DIGIT | LEAD})

# Where an earlier split takes characters out, a run of spaces before one of them stays whole. The narrower ranges of
# first bytes hold no such character.
DIGITS_APART = Cuts(GPT_2.after, dict.fromkeys(BLANK, LETTER | PUNCTUATION | LEAD), (0xC3, 0xD8, 0xE4, 0xE9))
FALCON = Cuts(GPT_2.after, dict.fromkeys(BLANK, LETTER | LEAD), (0xD0, 0xD1, 0xE4, 0xE9))
DEEPSEEK = Cuts(LLAMA_3.after, dict.fromkeys(SPACE | TAB, LETTER | PUNCTUATION | LEAD), (0xC3, 0xD8, 0xC3, 0xD8))

# A combining mark forms one grapheme with a space before it, so a piece keeps that space.
AT_WHITESPACE = Cuts(
    dict.fromkeys(VISIBLE | CONTINUATION, BLANK), dict.fromkeys(BLANK, VISIBLE | LEAD), (0xC2, 0xF4) * 2
)
BERT = replace(
    AT_WHITESPACE,
    after={
        **AT_WHITESPACE.after,
        **dict.fromkeys(LETTER | DIGIT, PUNCTUATION | BLANK),
        PUNCTUATION: LETTER | DIGIT | BLANK,
    },
)


def unjoined(joins: NDArray[np.uint8]) -> Cuts:
    """Return the rule that cuts between two kinds of byte if no token spans them."""
    ranges = {**KIND_RANGES, LEAD: ((0xC2, 0xF4),)}
    members = {kind: [byte for low, high in own for byte in range(low, high + 1)] for kind, own in ranges.items()}
    after = {
        kind: Kind(sum(other for other in Kind if not joins[np.ix_(members[kind], members[other])].any()))
        for kind in Kind
    }
    return Cuts(after, leads=(0xC2, 0xF4) * 2)


@dataclass(frozen=True)
class SplitPattern:
    """A pattern that splits a text. Each match is a word, and so is each gap between two."""

    pattern: str
    on_bytes: bool = False  # if it comes after the step that writes each byte as a character


def probed_text() -> str:
    return PROBED.astype("<u4").tobytes().decode("utf-32-le")


def code_points(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


def automata(splits: Sequence[SplitPattern], matching: Matching, byte_characters: Sequence[int]) -> dict[str, Any]:
    """The frame's values for these patterns. Code points that every atom treats alike share a symbol."""
    atoms: dict[str, int] = {}
    patterns = [_alternatives(_TOKEN.findall(each.pattern)[::-1], atoms, False) for each in splits]
    signatures = np.zeros(CODE_POINTS, np.int64)
    for atom, bit in atoms.items():
        signatures[code_points(atom if len(atom) == 1 else matching(atom))] |= 1 << bit
    distinct, probed = np.unique(signatures[PROBED], return_inverse=True)
    classes = np.full(CODE_POINTS, probed[-1], np.uint8)
    classes[PROBED] = probed
    symbols = [*distinct.tolist(), None]  # the last is the end of the text
    steps, starts = [0] * len(symbols), []  # the state 0 is dead
    for split, pattern in zip(splits, patterns, strict=True):
        starts += [len(steps), split.on_bytes]
        steps += _steps(pattern, symbols, len(steps))
    return {
        "classes": np.concatenate([classes, classes[list(byte_characters)]]),
        "automata": np.array(steps, np.int32),
        "splits": np.array(starts, np.int64),
        "symbols": len(symbols),
    }


def _alternatives(tokens: list[str], atoms: dict[str, int], ignores_case: bool) -> Node:
    """Parses up to a closing bracket. The tokens are in reverse order, and each new atom gets the next bit."""
    branches: list[list[Node]] = [[]]
    while tokens and (token := tokens.pop()) != ")":
        if token == "|":
            branches.append([])
        elif token[0] == "(":
            inner = _alternatives(tokens, atoms, ignores_case or token == "(?i:")
            branches[-1].append(("not", inner[1][0]) if token == "(?!" else inner)
        elif token[0] in "?*+{":  # in these patterns, a possessive repeat matches what a greedy one does
            least, most = _REPEATS.get(token[0]) or (int(token[1]), int(token[3]))
            branches[-1].append(("repeat", branches[-1].pop(), least, most))
        elif token == "$":
            branches[-1].append(("end",))
        else:
            atom = f"(?i:{token})" if ignores_case and token != "'" else token
            branches[-1].append(("atom", 1 << atoms.setdefault(atom, len(atoms))))
    return ("either", *map(tuple, branches))


def _steps(pattern: Node, symbols: Sequence[int | None], first: int) -> list[int]:
    """Build the transition table of one pattern.

    A state is the threads that are still alive, in the order in which a backtracking matcher would try them.
    """
    states: list[tuple[Thread, ...]] = [((pattern,),)]
    steps = []
    advanced = functools.cache(lambda thread, symbol: list(_advanced(thread, symbol)))
    for state in states:
        for symbol in symbols:
            following = [each for thread in state for each in advanced(thread, symbol)]
            has_matched = None in following  # and then the threads after that one can never win
            before = following[: following.index(None)] if has_matched else following
            alive = tuple(dict.fromkeys(thread for thread in before if thread is not None))
            if alive and alive not in states:
                states.append(alive)
            steps.append(2 * (first + len(symbols) * states.index(alive) if alive else 0) + has_matched)
    return steps


def _advanced(thread: Thread, symbol: int | None) -> Iterator[Thread | None]:
    """What the thread becomes by taking this symbol. None stands for a match that ends before the symbol."""
    match thread:
        case ():
            yield None
        case (("atom", bit), *rest) if (symbol or 0) & bit:
            yield tuple(rest)
        case (("not", (_, bit)), *rest) if not (symbol or 0) & bit:
            yield from _advanced(tuple(rest), symbol)
        case (("end",), *rest) if symbol is None:
            yield from _advanced(tuple(rest), symbol)
        case (("either", *branches), *rest):
            for branch in branches:
                yield from _advanced((*branch, *rest), symbol)
        case (("repeat", node, least, most), *rest):
            if most:
                yield from _advanced((node, ("repeat", node, max(0, least - 1), most - 1), *rest), symbol)
            if not least:
                yield from _advanced(tuple(rest), symbol)
