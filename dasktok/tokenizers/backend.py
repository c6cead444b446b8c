"""A `tokenizer.json` loaded by the `tokenizers` library: its vocabulary, its special tokens and its ids."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import msgspec

# Byte-level BPE spells each byte as a printable character: itself, or else the next free one from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
BYTE_CHARACTERS = [0x100 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte for byte in range(256)]

_NOT_DECIDING = ("version", "truncation", "padding", "post_processor", "decoder", "pretrained", "own_code")


class _Unigram(msgspec.Struct):
    unk_id: int | None = None


class _Spec(msgspec.Struct):
    model: _Unigram


class Backend:
    """A tokenizer that runs on the `tokenizers` library.

    Truncation, padding and dropout are off, so that it encodes whole texts, the same way every time.
    """

    needs_whole_texts = False

    def __init__(self, spec: bytes, special_tokens_as_text: bool = False) -> None:
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_buffer(spec)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = special_tokens_as_text
        if getattr(self._tokenizer.model, "dropout", None) is not None:
            self._tokenizer.model.dropout = None

    def add_special_tokens(self, tokens: Sequence[str]) -> None:
        self._tokenizer.add_special_tokens(list(tokens))

    def put_around(self, prefix: Sequence[int], suffix: Sequence[int]) -> None:
        """Make these the ids that the post-processor puts before and after a text."""
        from tokenizers.processors import TemplateProcessing

        names = {number: self._tokenizer.id_to_token(number) for number in (*prefix, *suffix)}
        template = [*map(names.get, prefix), "$A", *map(names.get, suffix)]
        special = [(name, number) for number, name in names.items()]
        self._tokenizer.post_processor = TemplateProcessing(single=template, special_tokens=special)

    def spec(self) -> bytes:
        return self._tokenizer.to_str().encode()

    def vocabulary(self) -> dict[str, int]:
        return self._tokenizer.get_vocab(with_added_tokens=True)

    def added_tokens(self) -> list[str]:
        return [token.content for _, token in sorted(self._tokenizer.get_added_tokens_decoder().items())]

    def special_token_ids(self) -> list[int]:
        return [number for number, token in self._tokenizer.get_added_tokens_decoder().items() if token.special]

    def tokens_of(self, ids: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._tokenizer.id_to_token(each) or "" for each in ids)

    def unknown_id(self) -> int | None:
        if not hasattr(model := self._tokenizer.model, "unk_token"):  # Unigram tells only in its spec
            return msgspec.json.decode(self.spec(), type=_Spec).model.unk_id
        return self._tokenizer.token_to_id(model.unk_token) if model.unk_token else None

    def special_ids(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """The ids that the post-processor puts before and after a text, or None if it does anything else."""
        marker = self._tokenizer.encode("", add_special_tokens=False)
        unused_id = 2**32 - 1
        marker.pad(1, pad_id=unused_id)
        ids = self._tokenizer.post_process(marker).ids
        if ids.count(unused_id) != 1:
            return None
        text_at = ids.index(unused_id)
        return tuple(ids[:text_at]), tuple(ids[text_at + 1 :])

    def encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)]

    def with_offsets(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The ids, and the characters that each stands for."""
        encoding = self._for_offsets.encode(text, add_special_tokens=False)
        return encoding.ids, encoding.offsets

    def encode_as_text(self, text: str) -> list[int]:
        """Encode a text as if the tokenizer had no added tokens."""
        words = self.pre_tokenize(text) if self._tokenizer.pre_tokenizer else [self.normalize(text)]
        return [token.id for word in words for token in self._tokenizer.model.tokenize(word)]

    @functools.cached_property
    def _for_offsets(self) -> Any:
        tokenizer = Backend(self.spec(), self._tokenizer.encode_special_tokens)._tokenizer
        tokenizer.post_processor = None  # it may trim the spaces off each token's offsets
        return tokenizer

    def is_byte_level(self) -> bool:
        return "ByteLevel" in str(self._tokenizer.pre_tokenizer)

    def normalize(self, text: str) -> str:
        normalizer = self._tokenizer.normalizer
        return text if normalizer is None else normalizer.normalize_str(text)

    def pre_tokenize(self, text: str) -> list[str]:
        """The parts of the normalized text that the model is given."""
        return [part for part, _ in self._tokenizer.pre_tokenizer.pre_tokenize_str(self.normalize(text))]

    def token_bytes(self) -> dict[int, bytes] | None:
        """Each id's bytes, if decoding only joins those."""
        if type(self._tokenizer.decoder).__name__ != "ByteLevel":
            return None
        byte_of = {chr(character): byte for byte, character in enumerate(BYTE_CHARACTERS)}

        def spelt(token: str) -> bytes:
            return bytes(map(byte_of.__getitem__, token)) if byte_of.keys() >= set(token) else token.encode()

        added = {number: self.decode([number], False) for number in self._tokenizer.get_added_tokens_decoder()}
        found = {number: spelt(token) for token, number in self._tokenizer.get_vocab(False).items()}
        found |= {number: spelt(self._tokenizer.id_to_token(number) or "") for number in added}
        return found if all(found[number].decode(errors="replace") == text for number, text in added.items()) else None

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)


def encode_alike(spec: bytes, other: bytes) -> bool:
    """Whether two specs give every text the same ids. Decoders and post-processors (see the recipe) may differ."""
    try:
        return spec == other or _deciding(spec) == _deciding(other)
    except msgspec.DecodeError:
        return False


def _deciding(spec: bytes) -> dict[str, Any]:
    parts = msgspec.json.decode(spec, type=dict[str, Any])
    if isinstance(model := parts.get("model"), dict):  # no prefix or suffix may be written as null or as ""
        parts["model"] = {key: value for key, value in model.items() if value not in (None, "")}
    return {key: value for key, value in parts.items() if key not in _NOT_DECIDING}
