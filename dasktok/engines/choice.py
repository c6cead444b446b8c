"""Chooses between the fast engine and the reference, and checks the fast one against the reference while it works."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dasktok.engines.engine import PIECE, Encoded, Engine, NotSupported, Reference, UnencodableText
from dasktok.engines.fast import FastEngine
from dasktok.errors import TokenizerError
from dasktok.kernel import loading
from dasktok.tokenizers import LoadedTokenizer, cache
from dasktok.tokenizers.probe import first_difference, probe, probe_texts

CHECK_SHARE = 0.025  # of the fast engine's own time
LONGEST_SAMPLE = 2 * PIECE  # characters. Longer texts seldom come here uncut
FAST, REFERENCE = "fast", "reference"
NOT_COMPILED = "the input is too small to wait for the fast engine, which the first big job compiles once"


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


@dataclass(frozen=True, repr=False, kw_only=True)
class TokenizerWithEngine(LoadedTokenizer):
    engine: str
    reason: str  # why that engine


def compiled(tokenizer: TokenizerWithEngine) -> TokenizerWithEngine:
    """The tokenizer with the engine that it gets if the job can wait for compiling."""
    return with_engine(tokenizer, "auto") if tokenizer.reason == NOT_COMPILED else tokenizer


def with_engine(tokenizer: LoadedTokenizer, asked: str, may_compile: bool = True) -> TokenizerWithEngine:
    """The tokenizer with the fast engine if that gives its exact ids, unless the reference is asked for."""
    fields = dict(vars(tokenizer))
    fields["engine"], fields["reason"] = _choice(tokenizer, asked, may_compile)
    return TokenizerWithEngine(**fields)


def _choice(tokenizer: LoadedTokenizer, asked: str, may_compile: bool) -> tuple[str, str]:
    if tokenizer.needs_transformers:
        return REFERENCE, f"{tokenizer.needs_transformers}, so each worker runs it through transformers"
    if asked == REFERENCE:
        return REFERENCE, "asked for with --engine reference"
    try:
        is_compiled = loading.is_compiled()
    except loading.Unavailable as obstacle:
        return REFERENCE, f"the fast engine cannot run here: {obstacle.args[0]}"
    if not (is_compiled or may_compile):
        return REFERENCE, NOT_COMPILED
    key = "engine", replace(tokenizer.recipe, tokenizer="")
    if is_compiled and (known := cache.recall(key, tuple[str, str])):
        return known
    choice = choose_engine(Reference(tokenizer.spec, tokenizer.recipe.special_tokens_as_text))
    if choice[0] == FAST:  # what stood in the way may pass
        cache.keep(key, choice)
    return choice


def choose_engine(reference: Reference) -> tuple[str, str]:
    """Choose the fast engine if it takes the tokenizer and passes the probe.

    Returns the engine's name and the reason.
    """
    texts = probe_texts(reference.added_tokens())
    try:
        text = first_difference(texts, _probe(FastEngine(reference), texts), _probe(reference, texts))
        obstacle = text and f"it gave other ids for {text}"
    except NotSupported as refusal:
        obstacle = str(refusal)
    except Exception as error:  # its tables lean on other libraries' data, and it only saves time
        summary = str(error).strip().partition("\n")[0]
        obstacle = f"it failed with {type(error).__name__}: {summary}"
    if obstacle:
        return REFERENCE, f"the fast engine does not take this tokenizer: {obstacle}"
    return FAST, "the tokenizer is on the allow-list and passed the probe"


def _probe(engine: Engine, texts: list[str]) -> list[list[int] | None]:
    return probe(lambda text: engine.encode([text]).ids.tolist(), texts, UnencodableText)
