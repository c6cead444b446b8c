"""The engines that define the right ids: the tokenizer's own library, or `transformers` where none can stand in."""

import threading
from collections.abc import Sequence
from typing import Any

import xxhash

from dasktok.engines.engine import Encoded, UnencodableText, small_batches
from dasktok.tokenizers import Recipe, pretrained
from dasktok.tokenizers.specs import open_spec

# `tokenizers` holds some 150 bytes for each character that it is given at once.
CHARACTERS_AT_ONCE = 128 * 1024


class Reference:
    def __init__(self, spec: bytes, special_tokens_as_text: bool = False) -> None:
        self.library = open_spec(spec, special_tokens_as_text)
        self.digest, self.special_tokens_as_text = xxhash.xxh3_128_hexdigest(spec), special_tokens_as_text

    def spec(self) -> bytes:
        return self.library.spec()

    def added_tokens(self) -> list[str]:
        return self.library.added_tokens()

    def encode(self, texts: Sequence[str]) -> Encoded:
        texts = list(texts)
        try:
            return Encoded.join([self._encode_at_once(batch) for batch in small_batches(texts, CHARACTERS_AT_ONCE)])
        except Exception:  # the libraries raise bare Exceptions, and do not say for which text
            for index, text in enumerate(texts):
                try:
                    self._encode_at_once([text])
                except Exception as error:
                    raise UnencodableText.explain(index, text, error) from error
            raise

    def _encode_at_once(self, texts: list[str]) -> Encoded:
        return Encoded.from_lists(self.library.encode(texts))


class PretrainedEngine:
    def __init__(self, tokenizer: Any, recipe: Recipe) -> None:
        self._ids = pretrained.ids_function(tokenizer, recipe)
        self._lock = threading.Lock()  # a call changes the tokenizer's settings

    def encode(self, texts: Sequence[str]) -> Encoded:
        rows = []
        for index, text in enumerate(texts):
            try:
                with self._lock:
                    rows.append(self._ids(text))
            except Exception as error:
                raise UnencodableText.explain(index, text, error) from error
        return Encoded.from_lists(rows)
