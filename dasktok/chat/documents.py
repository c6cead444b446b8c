"""What a conversation becomes, and what can stand in the way."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Message = dict[str, Any]
Span = tuple[int, int]  # in characters

# What is counted while rendering, and the warning for it.
DOUBTS = {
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


def doubts(counts: Mapping[str, int]) -> list[str]:
    return [warning.format(counts[name]) for name, warning in DOUBTS.items() if counts.get(name)]


class Rendered(NamedTuple):
    text: str
    spans: Sequence[Span]
    is_plain: bool = False  # made with no template, so that it takes the tokenizer's own special tokens
    as_text: Sequence[Span] = ()  # special tokens that a message spelt out, and that must not become their ids


class Unrenderable(Exception):
    """The reason that a row cannot become documents."""


class OverLimit(Unrenderable):
    """A template did more for one row than it may."""


class OutOfTime(OverLimit):
    """Another machine may be quicker, so such a row is never skipped: the output would depend on the clock."""
