"""Checks the fast engine against the reference while it works."""

import random
import time
from collections.abc import Sequence

import numpy as np

from dasktok.engines.engine import Encoded, Engine
from dasktok.engines.long_texts import PIECE
from dasktok.errors import TokenizerError

CHECK_SHARE = 0.025  # of the fast engine's own time
LONGEST_SAMPLE = 2 * PIECE  # characters. Longer texts seldom come here uncut


class EngineMismatch(TokenizerError):
    """The fast engine gave other ids than the reference, so nothing that it made can be trusted."""


class SampledEngine:
    """Spends a fixed share of the fast engine's time on checks. The first batch is always checked."""

    def __init__(self, fast: Engine, reference: Engine) -> None:
        self._fast = fast
        self._reference = reference
        self._random = random.Random()
        self._seconds_to_spend = 0.0  # not locked: a race costs or saves one check

    def encode(self, texts: Sequence[str]) -> Encoded:
        started = time.perf_counter()
        encoded = self._fast.encode(texts)
        self._seconds_to_spend += (time.perf_counter() - started) * CHECK_SHARE
        while texts and self._seconds_to_spend >= 0:
            started = time.perf_counter()
            self._check_one(texts, encoded)
            self._seconds_to_spend -= time.perf_counter() - started
        return encoded

    def _check_one(self, texts: Sequence[str], encoded: Encoded) -> None:
        index = self._random.randrange(len(texts))
        text, ids = texts[index], encoded[index]
        if len(text) > LONGEST_SAMPLE:
            head = self._reference.encode([text[:LONGEST_SAMPLE]]).ids
            # What follows a cut can change the ids before it, so only the whole text can prove a difference.
            if np.array_equal(head[: len(head) // 2], ids[: len(head) // 2]):
                return
        if not np.array_equal(ids, self._reference.encode([text]).ids):
            raise EngineMismatch(f"The fast engine and the reference give different ids for {text[:60]!a}.")
