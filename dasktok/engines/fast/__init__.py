"""The fast engine. It runs the compiled loops, and routes to the reference the rare text that they could get wrong."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dasktok.core.arrays import Texts, running_total
from dasktok.engines.engine import Encoded, NotSupported, Reference, UnencodableText, inserted
from dasktok.engines.fast import byte_level, character_bpe, subwords
from dasktok.engines.fast.tables import Configuration, Loops, Tables
from dasktok.kernel import loading
from dasktok.tokenizers import cache
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.ranks import Tiktoken
from dasktok.tokenizers.sentencepiece_model import MARK, SentencePiece

LONG_SPACES = 100_000
_LONG_SPACES = re.compile(rf"(?<!\s)\s{{{LONG_SPACES}}}")


def tables_of(reference: Reference) -> Tables:
    """Raises NotSupported for a tokenizer that is not on the allow-list."""
    library, as_text = reference.library, reference.special_tokens_as_text
    if isinstance(library, Tiktoken):
        return byte_level.of_ranks(library)
    if isinstance(library, SentencePiece):
        return character_bpe.of_model(library)
    if not isinstance(library, Backend):
        raise NotSupported("it is no tokenizer.json, rank file or SentencePiece model")
    configuration = Configuration.of(library)
    match configuration.model.type, configuration.model.byte_fallback:
        case "BPE", False:
            return byte_level.of_json(configuration, as_text)
        case "BPE", True:
            return character_bpe.of_json(configuration, library, as_text)
        case "WordPiece" | "Unigram", _:
            return subwords.of_json(configuration, library, as_text)
    raise NotSupported(f"its model is {configuration.model.type}")


class FastEngine:
    def __init__(self, reference: Reference) -> None:
        name = cache.name_of(("tables", reference.digest, reference.special_tokens_as_text))
        try:
            tables = Tables.from_bytes(cache.made_once(name, lambda: tables_of(reference).to_bytes()))
            self._loops = Loops(tables.values)
        except loading.Unavailable as obstacle:
            raise NotSupported(obstacle.args[0]) from obstacle
        self._reference, self._routing, self._lock = reference, tables.routing, threading.Lock()

    def encode(self, texts: Sequence[str]) -> Encoded:
        try:
            given = Texts.of(texts)
        except UnicodeEncodeError:  # the reference says which text it is, and why
            return self._reference.encode(texts)
        with self._lock:
            is_routed = self._suspects(given)
            normalized = self._normalized(given, is_routed)
            encoded, questions = self._loops.encode(normalized, is_routed)
            if len(questions):
                encoded = self._with_answers(encoded, normalized, questions)
        if self._routing.fused_unknown is not None:
            encoded = _one_for_each_run(encoded, self._routing.fused_unknown)
        if not len(routed := np.flatnonzero(is_routed)):
            return encoded
        return _with(encoded, routed, encoded.bounds[routed], self._by_reference(given[routed], routed))

    def _suspects(self, texts: Texts) -> NDArray[np.int64]:
        routing, found = self._routing, np.zeros(len(texts), np.int64)
        if routing.suspects:
            found |= [match is not None for match in map(re.compile(routing.suspects).search, texts.views())]
        for at in np.flatnonzero(texts.sizes >= LONG_SPACES).tolist() if routing.refuses_long_spaces else ():
            found[at] |= bool(_LONG_SPACES.search(texts[at]))
        for at, text in enumerate(texts if routing.keeps_last_spaces else ()):
            found[at] |= text[-1:] not in "\r\n" and any(end in text[len(text.rstrip()) :] for end in "\r\n")
        return found

    def _normalized(self, texts: Texts, is_routed: NDArray[np.int64]) -> Texts:
        routing, changed = self._routing, {}
        library: Any = self._reference.library if routing.normalizes or routing.nfc else None
        if routing.normalizes:
            normalized = (library.processor.normalize(bytes(text)) for text in texts.views())
            return Texts.of_bytes([text.replace(MARK.encode(), b" ") for text in normalized])
        for at in self._loops.unstable(texts).tolist() if routing.nfc else ():
            text = texts[at]
            is_normal = routing.python_knows_nfc and unicodedata.is_normalized("NFC", text)
            if not is_normal and (normal := library.normalize(text)) != text:
                changed[at] = normal.encode()
                is_routed[at] |= any(token in text or token in normal for token in routing.raw_tokens)
        return Texts.of_bytes([changed.get(at, own) for at, own in enumerate(texts.views())]) if changed else texts

    def _with_answers(self, encoded: Encoded, texts: Texts, questions: NDArray[np.int64]) -> Encoded:
        """Have the reference encode the words that the loops could not.

        Each different word is encoded once, and the memo has it from then on.
        """
        numbers, places, starts, stops = np.ascontiguousarray(questions.T)
        words, known = Texts(texts.data, starts, stops), dict[bytes, int]()
        firsts = np.array([known.setdefault(bytes(word), at) for at, word in enumerate(words.views())])
        distinct, which = np.unique(firsts, return_inverse=True)
        answers = self._by_reference(words[distinct], numbers[distinct])
        self._loops.learn(words[distinct], answers)
        return _with(encoded, numbers, places, answers.pick(which))

    def _by_reference(self, texts: Texts, numbers: NDArray[np.integer]) -> Encoded:
        try:
            return self._reference.encode(texts)
        except UnencodableText as error:
            raise UnencodableText(int(numbers[error.index]), error.reason) from error


def _with(encoded: Encoded, numbers: NDArray[np.integer], places: NDArray[np.int64], more: Encoded) -> Encoded:
    """Insert each run of `more` into `encoded` at its place. `numbers` says which text each place lies in."""
    sizes = np.diff(more.bounds)
    growth = np.bincount(numbers, sizes, len(encoded.bounds) - 1).astype(np.int64)
    return Encoded(inserted(encoded.ids, np.repeat(places, sizes), more.ids), encoded.bounds + running_total(growth))


def _one_for_each_run(encoded: Encoded, unknown: int) -> Encoded:
    is_unknown = encoded.ids == unknown
    repeats = np.zeros(len(encoded.ids) + 1, np.bool_)
    repeats[1:-1] = is_unknown[1:] & is_unknown[:-1]
    repeats[encoded.bounds] = False
    dropped = np.searchsorted(np.flatnonzero(repeats), encoded.bounds)
    return Encoded(encoded.ids[~repeats[:-1]], encoded.bounds - dropped)
