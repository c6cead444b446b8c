"""What a conversation becomes, the settings that decide it, and the reasons that a row can be refused."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from dasktok.core.stored import fingerprint
from dasktok.tokenizers.library import Around, ChatSettings

Message = dict[str, Any]
Span = tuple[int, int]  # in characters

# What is counted while rendering, and the warning for it.
WARNINGS = {
    "odd_role": "{:,} conversations have a role other than system, developer, user, assistant or tool. Such a turn is "
    "rendered as it stands, and is not taken for an answer. If it is one, rename it with --transform.",
    "rewritten_turns": "The template rewrites earlier turns, so {:,} of them became documents of their own. "
    "Their tokens grow with the square of the turns; --train-on last keeps one document for each row.",
    "dropped_thinking": "The template drops the thinking of {:,} answers, or does not tag it, so it is not trained. "
    "To train it, give a --chat-template that keeps it.",
    "prompt_differs": "Before {:,} answers, the template's generation prompt is not the text that the answer follows, "
    "so the model will be prompted otherwise than it was trained. Check --chat-template and --chat-option.",
    "no_stop_token": "{:,} targets do not end in a special token, so the model may never learn to stop. If it should "
    "stop at the next turn's marker, as GLM does, name those with --stop-token, such as '<|user|>' '<|observation|>'.",
    "spelt_tokens": "{:,} conversations spell out a special token, which became its id and can forge a turn. "
    "--special-tokens-as-text keeps it as text.",
}


def chat_warnings(counts: Mapping[str, int]) -> list[str]:
    return [warning.format(counts[name]) for name, warning in WARNINGS.items() if counts.get(name)]


class Rendered(NamedTuple):
    text: str
    spans: Sequence[Span]
    is_plain: bool = False  # made with no template, so that it takes the tokenizer's own special tokens
    as_text: Sequence[Span] = ()  # special tokens that a message spelt out, and that must not become their ids


class Unrenderable(Exception):
    """The reason that a row cannot become documents."""


class TemplateLimit(Unrenderable):
    """A template did more for one row than it may."""


class OutOfTime(TemplateLimit):
    """A row took too long. Such a row is never skipped, because the output would then depend on the machine's speed."""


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
