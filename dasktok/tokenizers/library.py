"""How a tokenizer is described: the library that defines its ids, its recipe, and its settings for conversations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

Ids = Sequence[int] | NDArray[np.integer]
Around = tuple[tuple[int, ...], tuple[int, ...]]  # the ids that a tokenizer puts before and after a text


class Library(Protocol):
    @property
    def needs_whole_texts(self) -> bool:
        """Whether a word's ids can depend on text that is far from it."""

    def spec(self) -> bytes:
        """JSON that holds the whole tokenizer. A dataset stores it."""

    def vocabulary(self) -> dict[str, int]: ...

    def added_tokens(self) -> list[str]:
        """The tokens that are not made of smaller ones, and so deserve a place in the probe."""

    def special_token_ids(self) -> list[int]: ...

    def unknown_id(self) -> int | None: ...

    def encode(self, texts: list[str]) -> Sequence[Ids]:
        """Each text's ids, with nothing put around them."""

    def decode(self, ids: list[int], skip_special_tokens: bool) -> str: ...


@dataclass(frozen=True)
class Opened:
    """A tokenizer, with the conventions that are no part of its spec."""

    library: Library
    end_token: str | None = None
    around: Around | None = ((), ())  # None if it does more than that
    special_tokens_as_text: bool = False


@dataclass(frozen=True)
class Recipe:
    """The settings by which a text becomes ids.

    With the spec that `fingerprint` names, this decides every id. Manifests store it, so its fields are a format.
    """

    tokenizer: str  # as the user named it
    fingerprint: str  # SHA-256 of the spec
    vocab_size: int  # added tokens included, and above every id
    eod_id: int | None = None  # ends each document's last sequence; None if nothing is appended
    bos_id: int | None = None  # begins each document's first sequence; None if nothing is prepended
    add_special_tokens: bool = True
    prefix_ids: tuple[int, ...] = ()  # what `add_special_tokens` puts before each sequence, such as [CLS]
    suffix_ids: tuple[int, ...] = ()  # and after it
    strip: bool = False
    special_tokens_as_text: bool = False
    # True: an empty text gives no sequence, and any other gets the BOS and the EOD. None: an empty one gets them too.
    drops_empty: bool | None = False
    separators_once: bool = False  # no BOS or EOD is added to a text that has it already

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> Self:
        return msgspec.convert(fields, cls)

    @property
    def separators(self) -> tuple[int, ...]:
        """The ids that are put around a text."""
        return *self.prefix_ids, *self.suffix_ids, *(each for each in (self.bos_id, self.eod_id) if each is not None)

    def describe(self) -> str:
        """One line for the user, such as `gpt2 (50,257 ids): text + EOD 50256, whitespace kept`."""
        if not self.fingerprint:
            return f"{self.tokenizer} (not recorded)"
        return f"{self.tokenizer} ({self.vocab_size:,} ids): {self.rules()}"

    def rules(self) -> str:
        parts = [
            *([] if self.bos_id is None else [f"BOS {self.bos_id}"]),
            *(f"special {token}" for token in self.prefix_ids),
            "text",
            *(f"special {token}" for token in self.suffix_ids),
            *([] if self.eod_id is None else [f"EOD {self.eod_id}"]),
        ]
        notes = [" + ".join(parts), "whitespace stripped" if self.strip else "whitespace kept"]
        if not self.add_special_tokens:
            notes.append("the tokenizer's own special tokens left out")
        if self.special_tokens_as_text:
            notes.append("special tokens in the text read as text")
        return ", ".join(notes)


@dataclass(frozen=True)
class ChatSettings:
    around: Around | None = ((), ())  # the ids that it puts around a plain text; None if it does more than that
    templates: dict[str, str] = field(default_factory=dict)  # by name, such as `default` and `tool_use`
    special_tokens: dict[str, str] = field(default_factory=dict)  # by the name of their variable, such as `eos_token`
    sanitizes: bool = False  # whether `transformers` would read a special token in a message as text
    control_tokens: tuple[str, ...] = ()  # those that it would read so
    added_tokens: tuple[str, ...] = ()  # and those that it would if the template prints them

    @classmethod
    def of(cls, tokenizer: Any, around: Around | None) -> Self:
        """Read the settings from a `transformers` tokenizer."""
        templates = getattr(tokenizer, "chat_template", None) or {}
        named = getattr(tokenizer, "special_tokens_map", {})
        added, listed = tokenizer.added_tokens_decoder.values(), getattr(tokenizer, "chat_control_tokens", None)
        return cls(
            around,
            {"default": templates} if isinstance(templates, str) else dict(templates),
            {name: token for name, token in named.items() if isinstance(token, str)},
            bool(getattr(tokenizer, "sanitize_control_tokens", False)),
            tuple(each.content for each in added if each.special or each.content in (listed or ())),
            tuple(each.content for each in added if listed is None),
        )
