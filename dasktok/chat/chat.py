"""All that decides a conversation's text and targets. It is settled on the driver, and sent with each task."""

import json
from dataclasses import dataclass, field, replace

from dasktok.stored import fingerprint
from dasktok.tokenizers.chat_settings import ChatSettings
from dasktok.tokenizers.library import Around


@dataclass(frozen=True)
class Chat:
    templates: tuple[tuple[str, str], ...] = field(repr=False)  # by name
    variables: str  # as JSON
    train_on: str
    around: Around
    now: str  # in ISO form: what a template that reads the clock is told
    date: str | None = None  # that day, where it is part of the job's description
    stop_tokens: tuple[str, ...] = ()
    special_tokens: tuple[str, ...] = field(default=(), repr=False)
    added_tokens: tuple[str, ...] = field(default=(), repr=False)  # which count as special if the template prints them
    as_text: bool = False  # whether a special token that a message spells out stays text
    name: str = "the chat template"  # for messages

    @property
    def fingerprint(self) -> str:
        more = filter(None, (self.date, self.stop_tokens, self.as_text))
        return fingerprint(self.templates, self.variables, self.around, *more)

    def over(self, settings: ChatSettings) -> ChatSettings:
        """The tokenizer's settings, with what this job puts in their place."""
        variables = json.loads(self.variables).items()
        tokens = {name: token for name, token in variables if name.endswith("_token") and isinstance(token, str)}
        return replace(settings, templates=dict(self.templates), special_tokens=tokens, sanitizes=self.as_text)
