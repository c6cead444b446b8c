"""From spans of a text to a mask over its ids. A token is a target if any of its bytes lies in a span."""

import itertools
import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import running_total
from dasktok.tokenizers.backend import BYTE_CHARACTERS, Backend

Span = tuple[int, int]

_BYTE_OF = {character: byte for byte, character in enumerate(BYTE_CHARACTERS)}


class Masker:
    """The fast engines give no offsets, so the tokens' own lengths are added up.

    That is trusted for a text only if they add up to its length, and each token begins with the byte at its place.
    Other texts, such as those that a normalizer changes, take their offsets from `tokenizers`.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, vocabulary, added = backend, backend.vocabulary(), set(backend.added_tokens())
        spell = _byte_level if backend.is_byte_level() else _plain
        spelt = [token.encode() if token in added else spell(token) for token in vocabulary]
        ids = np.fromiter(vocabulary.values(), np.int64)
        self._lengths, self._first_bytes = np.zeros(ids.max() + 1, np.int32), np.zeros(ids.max() + 1, np.uint8)
        self._lengths[ids] = list(map(len, spelt))
        self._first_bytes[ids] = [each[0] if each else 0 for each in spelt]
        self._is_added = np.zeros(ids.max() + 1, bool)
        self._is_added[[vocabulary[token] for token in added]] = True

    def mask(
        self, texts: Sequence[str], spans: Sequence[Sequence[Span]], ids: NDArray[np.integer], bounds: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Return the mask of a batch of texts.

        `bounds` has the token at which each text begins, then the one at which the last ends.
        """
        data = [text.encode() for text in texts]
        sizes, places = running_total(list(map(len, data))), running_total(self._lengths.take(ids))
        is_sound = np.diff(places[bounds]) == np.diff(sizes)
        # With the others at the length that their tokens claim, the sound texts stay in line with theirs.
        claimed = zip(data, is_sound.tolist(), np.diff(places[bounds]).tolist(), strict=True)
        joined = np.frombuffer(
            b"".join([*(own if fits else bytes(size) for own, fits, size in claimed), b"\0"]), np.uint8
        )
        wrong = np.flatnonzero(joined.take(places[:-1]) != self._first_bytes.take(ids))
        is_sound[np.searchsorted(bounds, wrong, "right") - 1] = False

        edges: list[int] = []
        for text, own, size, start in itertools.compress(
            zip(texts, spans, map(len, data), places[bounds].tolist(), strict=False), is_sound
        ):
            ends = [edge for span in own if span[0] < span[1] for edge in span]
            edges += [start + edge for edge in (ends if size == len(text) else _in_bytes(text, ends))]
        firsts = np.searchsorted(places, edges[::2], "right") - 1
        runs = list(zip(firsts.tolist(), np.searchsorted(places, edges[1::2]).tolist(), strict=True))
        mask = np.zeros(len(ids), bool)
        for start, stop in runs:
            mask[start:stop] = True
        for at in np.flatnonzero(~is_sound).tolist():
            mask[bounds[at] : bounds[at + 1]] = _overlapping(self._backend.with_offsets(texts[at])[1], spans[at])
        return mask

    def in_pieces(self, text: str, spans: Sequence[Span], as_text: Sequence[Span]) -> tuple[list[int], list[bool]]:
        """The ids and the mask of a text with tokens that must stay text. It is cut there, as `transformers` cuts it.

        Raises ValueError for a token that the vocabulary has no other way to spell.
        """
        backend, edges = self._backend, [0, *itertools.chain.from_iterable(as_text), len(text)]
        line, ids, offsets = backend.encode(["\n"])[0], list[int](), list[Span]()
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            # After a line break, a tokenizer adds none of what it puts at the start of a text, such as a space.
            for lead in ("\n", "") if number else ("",):
                piece, skipped = lead + text[start:stop], len(line) if lead else 0
                own, places = (backend.encode_as_text(piece), None) if number % 2 else backend.with_offsets(piece)
                if own[:skipped] == line[:skipped]:
                    break
            own, shift = own[skipped:] if start < stop else [], start - len(lead)
            if number % 2 and text[start:stop] in backend.tokens_of(own):
                raise ValueError(f"the tokenizer cannot spell {text[start:stop]!r} except as that special token")
            ids += own
            offsets += (
                [(a + shift, b + shift) for a, b in places[skipped:]] if places and own else [(start, stop)] * len(own)
            )
        return ids, _overlapping(offsets, spans).tolist()

    def unclosed(self, ids: NDArray[np.integer], mask: NDArray[np.bool_], bounds: NDArray[np.int64]) -> int:
        """How many runs of targets have no added token at their end. A line break may follow it."""
        is_last = mask & ~np.append(mask[1:], False)
        is_last[bounds[1:][np.diff(bounds) > 0] - 1] |= mask[bounds[1:][np.diff(bounds) > 0] - 1]
        last = np.flatnonzero(is_last)
        follows_added = self._is_added[ids[last - 1]] & mask[last - 1] & (self._first_bytes[ids[last]] == ord("\n"))
        return int(np.count_nonzero(~self._is_added[ids[last]] & ~follows_added))


def _overlapping(offsets: Sequence[Span], spans: Sequence[Span]) -> NDArray[np.bool_]:
    starts, stops = np.array(offsets, np.int64).reshape(-1, 2).T
    mask = np.zeros(len(starts), bool)
    for start, stop in spans:
        mask |= (starts < stop) & (stops > start) & (start < stop)
    return mask


def _in_bytes(text: str, places: Sequence[int]) -> list[int]:
    """Convert places in a text from characters to UTF-8 bytes, in one pass over the text."""
    steps = itertools.pairwise([0, *places])
    return list(itertools.accumulate(len(text[a:b].encode()) - len(text[b:a].encode()) for a, b in steps))


def _byte_level(token: str) -> bytes:
    return token.translate(_BYTE_OF).encode("latin-1", "replace")


def _plain(token: str) -> bytes:
    return bytes.fromhex(token[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", token) else token.replace("▁", " ").encode()
