"""A SentencePiece model run by the `sentencepiece` library, with what Megatron's wrappers add to it."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import msgspec

from dasktok.tokenizers.library import Ids

MARK = "▁"  # SentencePiece's sign for a space
_FILLER = "☯"  # Megatron puts it between spaces, so that the model cannot squeeze them
_EXTRA_SPACE = re.compile(r"(?<= )(?= )|^ | $")


class Settings(msgspec.Struct, frozen=True):
    model: bytes  # the file
    # Found in the text before the model sees it; of two at one place, the first. New ones follow the model's pieces.
    special_tokens: tuple[str, ...] = ()
    trims_between_tokens: bool = False  # a lone mark is dropped from the start of a stretch between two of those
    keeps_extra_spaces: bool = False


class _Spec(msgspec.Struct):
    sentencepiece: Settings


class SentencePiece:
    def __init__(self, settings: Settings, special_tokens_as_text: bool = False) -> None:
        from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

        self.settings = settings
        try:
            self.processor = SentencePieceProcessor.from_proto(settings.model, num_threads=1)
        except RuntimeError as error:
            raise ValueError(f"sentencepiece cannot load the model ({error})") from error
        messages: Any = sentencepiece_model_pb2  # whose classes are made as it is imported
        self.proto = messages.ModelProto.FromString(settings.model)
        self._vocabulary = {each.piece: number for number, each in enumerate(self.proto.pieces)}
        self._special = {
            number: each.piece for number, each in enumerate(self.proto.pieces) if each.type == each.CONTROL
        }
        for token in settings.special_tokens:
            self._special[self._vocabulary.setdefault(token, len(self._vocabulary))] = token
        self.matched_tokens = () if special_tokens_as_text else settings.special_tokens
        self._matcher = re.compile(f"({'|'.join(map(re.escape, self.matched_tokens))})")

    @classmethod
    def from_spec(cls, spec: bytes, special_tokens_as_text: bool) -> Self:
        return cls(msgspec.json.decode(spec, type=_Spec).sentencepiece, special_tokens_as_text)

    @property
    def is_bpe(self) -> bool:
        return self.proto.trainer_spec.model_type == self.proto.trainer_spec.BPE

    @property
    def needs_whole_texts(self) -> bool:
        # Unigram adds up the scores of a whole text in 32 bits, so the rounding of all before a word can decide it.
        return not self.is_bpe or self.settings.keeps_extra_spaces or self.settings.trims_between_tokens

    def piece(self, number: int) -> str | None:
        """Return the piece with this id. Returns None for -1, which stands for a token that the model lacks."""
        return self.processor.id_to_piece(number) if number >= 0 else None

    def spec(self) -> bytes:
        return msgspec.json.encode(_Spec(self.settings))

    def vocabulary(self) -> dict[str, int]:
        return self._vocabulary

    def added_tokens(self) -> list[str]:
        return [*self._special.values(), *(each.piece for each in self.proto.pieces if each.type == each.USER_DEFINED)]

    def special_token_ids(self) -> list[int]:
        return list(self._special)

    def unknown_id(self) -> int | None:
        return self.processor.unk_id()

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        if self.matched_tokens or self.settings.keeps_extra_spaces:
            return [self._wrapped(text) for text in texts]
        return [self.processor.encode(text, return_type="numpy") for text in texts]

    def _wrapped(self, text: str) -> list[int]:
        if self.settings.keeps_extra_spaces:
            text = _EXTRA_SPACE.sub(f" {_FILLER} ", text).rstrip()
        *parts, last = self._matcher.split(text) if self.matched_tokens else [text]
        ids: list[int] = []
        for stretch, token in zip(parts[::2], parts[1::2], strict=True):
            own = self.processor.encode(stretch)
            is_trimmed = self.settings.trims_between_tokens and ids and own[:1] == [self.processor.piece_to_id(MARK)]
            ids += [*(own[1:] if is_trimmed else own), self._vocabulary[token]]
        if not self.settings.keeps_extra_spaces:
            return ids + self.processor.encode(last)
        for part in filter(None, last.split(_FILLER)):
            ids += self.processor.encode(part + _FILLER)[:-1]
        return ids

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str:
        """Decode ids to text. The library leaves special tokens out, and knows none of those that were added."""

        def decoded(is_special: bool, run: Iterable[int]) -> str:
            return "".join(map(self._special.__getitem__, run)) if is_special else self.processor.decode(list(run))

        left_out = self._special if skip_special_tokens else {}
        known = (number for number in ids if 0 <= number < len(self._vocabulary) and number not in left_out)
        return "".join(itertools.starmap(decoded, itertools.groupby(known, self._special.__contains__)))
