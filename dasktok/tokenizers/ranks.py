"""Byte-level BPE given by the ranks of its tokens, run by the `tiktoken` library."""

import unicodedata
from collections.abc import Sequence
from typing import Self

import msgspec

from dasktok.tokenizers.library import Ids


class Settings(msgspec.Struct, frozen=True):
    pattern: str
    special_tokens: dict[str, int]
    ranks: dict[bytes, int]  # a token's rank is also its id
    nfc: bool = False


class _Spec(msgspec.Struct):
    tiktoken: Settings


class Tiktoken:
    needs_whole_texts = False

    def __init__(self, settings: Settings, special_tokens_as_text: bool = False) -> None:
        import tiktoken

        # The library would panic at either of these, the first only when a text needs the byte.
        if missing := [byte for byte in range(256) if bytes([byte]) not in settings.ranks]:
            raise ValueError(f"it has no token for the byte {missing[0]:#04x}")
        ids = [*settings.ranks.values(), *settings.special_tokens.values()]
        if len(set(ids)) < len(ids) or not 0 <= min(ids) <= max(ids) < 2**31:
            raise ValueError("it gives two tokens one rank, or a rank is out of range")
        self.settings = settings
        self.matched_tokens = {} if special_tokens_as_text else settings.special_tokens
        self._encoding = tiktoken.Encoding(
            "dasktok", pat_str=settings.pattern, mergeable_ranks=settings.ranks, special_tokens=settings.special_tokens
        )

    @classmethod
    def from_spec(cls, spec: bytes, special_tokens_as_text: bool) -> Self:
        return cls(msgspec.json.decode(spec, type=_Spec).tiktoken, special_tokens_as_text)

    def spec(self) -> bytes:
        return msgspec.json.encode(_Spec(self.settings))

    def vocabulary(self) -> dict[str, int]:
        names = {token.decode(errors="surrogateescape"): rank for token, rank in self.settings.ranks.items()}
        return names | self.settings.special_tokens

    def added_tokens(self) -> list[str]:
        return list(self.settings.special_tokens)

    def special_token_ids(self) -> list[int]:
        return list(self.settings.special_tokens.values())

    def unknown_id(self) -> int | None:
        return None

    def normalize(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self.settings.nfc else text

    @classmethod
    def matching(cls, pattern: str, text: str) -> str:
        """Return the parts of the text that tiktoken's own regular expressions match. It leaves out everything else."""
        library = cls(Settings(pattern, {}, {bytes([byte]): byte for byte in range(256)}))
        return library._encoding.encode_to_numpy(text).astype("u1").tobytes().decode()

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        """Encode each text.

        Unlike its `encode`, this method of the library refuses a lone surrogate, as the other libraries do.
        """
        allowed = set(self.matched_tokens)
        encode = self._encoding.encode_to_numpy
        return [encode(text, allowed_special=allowed, disallowed_special=()) for text in map(self.normalize, texts)]

    def token_bytes(self) -> dict[int, bytes]:
        special = {number: token.encode() for token, number in self.settings.special_tokens.items()}
        return {rank: token for token, rank in self.settings.ranks.items()} | special

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        tokens, left_out = [], set(self.special_token_ids() if skip_special_tokens else ())
        for number in ids:
            try:
                if number not in left_out:
                    tokens.append(self._encoding.decode_single_token_bytes(number))
            except (KeyError, OverflowError):  # an id of no token is left out, as the other libraries do
                continue
        return b"".join(tokens).decode(errors="replace")
