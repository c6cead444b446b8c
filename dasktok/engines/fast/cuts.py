"""Where each family of tokenizers is sure to cut a text, so that the pieces give the ids that the whole would.

A rule may leave out a cut, which only costs time, but must never make one that the tokenizer would not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dasktok.kernel.frame import KIND_RANGES, Kind

LETTER, DIGIT, PUNCTUATION, SPACE, TAB, LINE_END, LEAD, CONTINUATION = Kind
BLANK, VISIBLE = SPACE | TAB | LINE_END, LETTER | DIGIT | PUNCTUATION


@dataclass(frozen=True)
class Cuts:
    after: Mapping[Kind, Kind]  # a cut falls after a byte of one kind, if the next is of these
    before: Mapping[Kind, Kind] = field(default_factory=dict)  # and before a byte of one kind, if the next is of these
    leads: tuple[int, int, int, int] = (0xC3, 0xE0, 0xE4, 0xF4)  # two ranges, in which no whitespace begins

    def for_frame(self) -> dict[str, int]:
        after, before = (bytes(rules.get(kind, 0) for kind in Kind) for rules in (self.after, self.before))
        words = {"cut_after": after, "cut_before": before, "leads": bytes(self.leads)}
        return {name: int.from_bytes(word, "little", signed=True) for name, word in words.items()}


_WORD_ENDS = {LETTER: DIGIT | PUNCTUATION | BLANK, DIGIT: LETTER | PUNCTUATION | BLANK}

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
    """Between the kinds of byte that no token spans."""
    ranges = {**KIND_RANGES, LEAD: ((0xC2, 0xF4),)}
    members = {kind: [byte for low, high in own for byte in range(low, high + 1)] for kind, own in ranges.items()}
    after = {
        kind: Kind(sum(other for other in Kind if not joins[np.ix_(members[kind], members[other])].any()))
        for kind in Kind
    }
    return Cuts(after, leads=(0xC2, 0xF4) * 2)
