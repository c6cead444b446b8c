"""From a spec to the library that runs it, and Megatron's NullTokenizer, which needs no library."""

from collections.abc import Callable
from typing import Self

import msgspec

from dasktok.tokenizers.backend import Backend
from dasktok.tokenizers.library import Library
from dasktok.tokenizers.ranks import Tiktoken
from dasktok.tokenizers.sentencepiece_model import SentencePiece

LARGEST_SIZE = 2**22


class _Spec(msgspec.Struct):
    null: int  # the size of the vocabulary


class Null:
    needs_whole_texts = True

    def __init__(self, size: int) -> None:
        self._size = size

    @classmethod
    def from_spec(cls, spec: bytes, special_tokens_as_text: bool) -> Self:
        return cls(msgspec.json.decode(spec, type=_Spec).null)

    def spec(self) -> bytes:
        return msgspec.json.encode(_Spec(self._size))

    def vocabulary(self) -> dict[str, int]:
        return {str(number): number for number in range(self._size)}

    def added_tokens(self) -> list[str]:
        return []

    def special_token_ids(self) -> list[int]:
        return []

    def unknown_id(self) -> int | None:
        return None

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [self._ids(text) if text else [] for text in texts]

    def _ids(self, text: str) -> list[int]:
        try:
            ids = list(map(int, text.split(" ")))
        except ValueError:
            raise ValueError("NullTokenizer takes whole numbers with one space between them") from None
        if min(ids) < 0 or max(ids) >= self._size:
            raise ValueError(f"it has an id outside 0 to {self._size - 1}, which --vocab-size allows")
        return ids

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return " ".join(map(str, ids))


_KINDS: dict[bytes, Callable[[bytes, bool], Library]] = {
    b'{"sentencepiece":': SentencePiece.from_spec,
    b'{"tiktoken":': Tiktoken.from_spec,
    b'{"null":': Null.from_spec,
}


def open_spec(spec: bytes, special_tokens_as_text: bool = False) -> Library:
    """Raises ValueError for a damaged one."""
    read = next((read for start, read in _KINDS.items() if spec.startswith(start)), Backend)
    return read(spec, special_tokens_as_text)
