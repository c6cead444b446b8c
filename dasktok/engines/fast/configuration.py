"""The parts of a `tokenizer.json` that decide whether and how the fast engine runs it."""

import re
from collections.abc import Iterable
from typing import Any, Self

import msgspec

from dasktok.engines.engine import NotSupported
from dasktok.kernel.frame import FOR_REFERENCE, PLAIN_TEXT
from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.sentencepiece_model import MARK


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
        """From what the library holds, not the file: it can read a score one bit off, and renumber added tokens."""
        configuration = msgspec.json.decode(library.spec(), type=cls)
        for token in configuration.added_tokens:
            if token.single_word:
                raise NotSupported(f"its added token {token.content!r} is matched only as a single word")
        return configuration

    def raw_meanings(self, special_tokens_as_text: bool) -> dict[str, int]:
        """Of the tokens that are found in the text as it stands."""
        return {each.content: each.meaning(special_tokens_as_text) for each in self.added_tokens if not each.normalized}

    def normalized_tokens(self, library: Backend) -> list[str]:
        """Those that are found in the normalized text, in their form there."""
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
