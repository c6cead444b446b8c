"""What a tokenizer's files say about conversations."""

from dataclasses import dataclass, field
from typing import Any, Self

from dasktok.tokenizers.library import Around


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
        """From a tokenizer of `transformers`."""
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
