"""A template is examined once, with marked values: in which form it wants each, and how it frames an answer."""

import itertools
import json
import re
from dataclasses import dataclass, replace
from typing import Any

from dasktok.chat.documents import Message
from dasktok.chat.marks import Known, Marked, Printed, after_last_mark
from dasktok.chat.template import ChatTemplate, unless_refused

LEFT_OUT = "left out"
_UNITS = re.compile(r"<[^<>]*>|\w+|.", re.DOTALL)
_RAW_PART = re.compile(r"""type\W+text\W+text""")  # a part that was printed as it stands, keys and all
_SIGNS_OF_A_WRONG_FORM = ("None", "{'", '\\"')  # Python's own spelling of a value, and JSON text that was escaped again


@dataclass(frozen=True)
class Forms:
    """The defaults are what most templates want."""

    in_parts: tuple[str, ...] = ()  # the roles whose content is a list of parts
    arguments_as_text: bool = False
    replies_as_text: bool = False  # for a tool's reply that is an object or a list
    no_content: str | None = ""  # of an answer that only calls

    def given(self, messages: list[Message]) -> list[Message]:
        """The messages of the one form, as the template wants them."""
        return [self._message(each) for each in messages]

    def _message(self, message: Message) -> Message:
        role, content = message["role"], message["content"]
        if len(message) == 2 and not self.in_parts and type(content) is str:
            return message
        message, thinking = dict(message), message.get("reasoning_content")
        if self.replies_as_text and not isinstance(content, str):
            content = message["content"] = json.dumps(content, ensure_ascii=False)
        if role in self.in_parts and isinstance(content, str):
            message["content"] = [{"type": "text", "text": content}]
        if thinking:
            message["thinking"] = message["reasoning"] = thinking
        if calls := message.get("tool_calls"):
            message["tool_calls"] = list(map(_with_text_arguments, calls)) if self.arguments_as_text else calls
            if message["content"] == "":
                message["content"] = self.no_content
                if self.no_content == LEFT_OUT:
                    del message["content"]
        return message


def _with_text_arguments(call: dict[str, Any]) -> dict[str, Any]:
    if isinstance(arguments := call["function"]["arguments"], str):
        return call
    return {**call, "function": {**call["function"], "arguments": json.dumps(arguments, ensure_ascii=False)}}


@dataclass(frozen=True)
class Framing:
    """What stands around an answer, for where the renderings of a conversation's first messages do not tell."""

    header: str = ""
    closing: str = ""
    trailer: str = ""  # the next answer's header, in a template that prints it whether or not it is asked to


def _said(role: str, content: Any = "a", **more: Any) -> Message:
    return {"role": role, "content": content, **more}


_TOOL = {"name": "f", "description": "a", "parameters": {"type": "object", "properties": {}}}
_CALL = {"type": "function", "id": "abcdefghi", "function": {"name": "f", "arguments": {"key": "a"}}}
_TURN = [_said("user"), _said("assistant")]
_CALLING = [_said("user"), _said("assistant", "", tool_calls=[_CALL])]


def _replied(content: Any) -> list[Message]:
    return [*_CALLING, _said("tool", content, name="f", tool_call_id=_CALL["id"]), _said("assistant")]


def examine(template: ChatTemplate) -> tuple[Forms, Framing]:
    def best(messages: list[Message], *choices: dict[str, Any]) -> Forms:
        """Return the choice with the best score. Of equally good ones, the first wins."""
        return max(
            (replace(forms, **each) for each in ({}, *choices)), key=lambda each: _score(template, each, messages)
        )

    def in_parts(*roles: str) -> dict[str, Any]:
        return {"in_parts": (*forms.in_parts, *roles)}

    forms = Forms()
    forms = best(_TURN, in_parts("user", "assistant"), in_parts("user"), in_parts("assistant"))
    forms = best([_said("system"), *_TURN], in_parts("system", "developer"))
    pairs = itertools.product((False, True), ("", LEFT_OUT, None))
    forms = best(_CALLING, *({"arguments_as_text": as_text, "no_content": empty} for as_text, empty in pairs))
    forms = best(_replied("a"), in_parts("tool"))
    forms = best(_replied({"key": "a"}), {"replies_as_text": True})
    with unless_refused():
        return forms, _framing(template, forms)
    return forms, Framing()


def _score(template: ChatTemplate, forms: Forms, messages: list[Message]) -> tuple[int, int]:
    """Score a choice of forms by how many parts the template prints, and then by how few values it misspells."""
    has_calls = any("tool_calls" in each for each in messages)
    marked = Marked(messages, [{"type": "function", "function": _TOOL}] if has_calls else None, Known(()))
    with unless_refused():
        printed = Printed(template.render(forms.given(marked.messages), {"tools": marked.tools}))
        if not _RAW_PART.search(own := printed.text):
            found = sum(bool(printed.extent(part)) for part in range(len(marked.parts)))
            return found, -sum(map(own.count, _SIGNS_OF_A_WRONG_FORM))
    return -1, 0


def _framing(template: ChatTemplate, forms: Forms) -> Framing:
    def tail(count: int, prompt: bool) -> str:
        text = template.render(messages[:count], {}, prompt)
        return text[after_last_mark(text) :]

    messages = forms.given(Marked(_TURN * 2, None, Known(())).messages)
    whole = Printed(template.render(messages, {}))
    question, answer, following = map(whole.extent, range(3))
    if not (question and answer and following):
        return Framing()
    before, after = whole.text[question[1] : answer[0]], whole.text[answer[1] : following[0]]
    asked, prompted, answered = tail(1, False), tail(1, True), tail(2, False)
    closing = after[: shared_units(answered, after)].rstrip()
    if (end := _UNITS.match(answered)) and (rest := answered[end.end() :]).strip() and before.endswith(rest):
        return Framing(rest, end[0], rest)
    # With no generation prompt, all that comes between the question's end and the answer is the header.
    stop = len(before.rstrip(" ")) if prompted == asked else shared_units(prompted, before)
    return Framing(before[shared_units(asked, before) : stop], closing)


def shared_units(text: str, other: str) -> int:
    """The length of their common start, which never ends inside a word or a tag."""
    if other.startswith(text):
        return len(text)
    pairs = zip(_UNITS.finditer(text), _UNITS.finditer(other), strict=False)
    return next((own.start() for own, its in pairs if own[0] != its[0]), min(len(text), len(other)))
