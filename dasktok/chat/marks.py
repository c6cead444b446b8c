"""Finding a conversation's own words in what a template printed: each text is rendered between two marks.

A mark is a run of digits, so it comes through escaping, trimming and changes of case. The marked rendering only tells
where things lie. A document's text is always the rendering without marks, and the two must agree.
"""

import bisect
import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from dasktok.chat.documents import Message, Span


def digits(purpose: str) -> str:
    """Return a run of digits that no text holds by chance, not even the text of this file."""
    return str(int.from_bytes(hashlib.sha256(purpose.encode()).digest(), "big"))[:12]


MARK = digits("mark")
WIDTH = len(MARK) + 7  # with its number: twice that of its part, and one more at the part's end
TOOLS = -1  # in place of a message's number
THINKING = "thinking"

_MARKS = re.compile(MARK + r"(\d{7})")
_TAG = re.compile(r"<[^<>\s]{1,40}>|\[[^\[\]\s]{1,40}\]|/\w+")
_OF_THINKING = re.compile("think|thought|reason|channel", re.IGNORECASE)


class MarkedText(NamedTuple):
    """One marked text."""

    message: int
    kind: str


class Known:
    """The strings that a template may look for. They stay outside the marks, so that it finds them."""

    def __init__(self, strings: Collection[str]) -> None:
        tags = sorted({tag for string in strings for tag in _TAG.findall(string)})
        self.names, self.split = strings, re.compile(f"({'|'.join(map(re.escape, tags)) or '(?!)'})").split


class Marked:
    """A conversation with marks around each text. The parts of message n are `parts[starts[n] : starts[n + 1]]`."""

    def __init__(self, messages: list[Message], tools: list[dict[str, Any]] | None, known: Known) -> None:
        self._known, self.parts, self.starts = known, list[MarkedText](), list[int]()
        self.tools = tools and [self._function(each, MarkedText(TOOLS, "tool"), "description") for each in tools]
        self.messages = []
        for number, message in enumerate(messages):
            self.starts.append(len(self.parts))
            self.messages.append(self._message(message, number))
        self.starts.append(len(self.parts))

    def parts_of(self, message: int) -> range:
        return range(self.starts[message], self.starts[message + 1])

    def _message(self, message: Message, number: int) -> Message:
        message = dict(message)
        if "reasoning_content" in message:
            message["reasoning_content"] = self._value(message["reasoning_content"], MarkedText(number, THINKING))
        message["content"] = self._value(message["content"], MarkedText(number, "content"))
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [
                self._function(each, MarkedText(number, "tool call"), "arguments") for each in calls
            ]
        return message

    def _function(self, outer: dict[str, Any], part: MarkedText, detail: str) -> dict[str, Any]:
        """Mark a tool or a call. A name that the template knows, such as that of a built-in tool, gets no marks."""
        function = dict(outer.get("function", ()))
        for key in function.keys() & {detail}:
            function[key] = self._value(function[key], part)
        if "name" in function and function["name"] not in self._known.names:
            function["name"] = self._value(function["name"], part)
        return {**outer, "function": function} if function else outer

    def _value(self, value: Any, part: MarkedText) -> Any:
        if isinstance(value, dict):
            return {key: self._value(own, part) for key, own in value.items()}
        if isinstance(value, list):
            return [self._value(own, part) for own in value]
        if not isinstance(value, str):
            return value
        pieces = self._known.split(value)
        thought = max((at for at in range(1, len(pieces), 2) if _OF_THINKING.search(pieces[at])), default=0)
        for at in range(0, len(pieces), 2):
            if words := pieces[at].strip():  # the space around them stays outside, for the template to trim
                number = 2 * len(self.parts)
                pieces[at] = pieces[at].replace(words, f"{MARK}{number:07}{words}{MARK}{number + 1:07}", 1)
                self.parts.append(MarkedText(part.message, THINKING) if at < thought else part)
        return "".join(pieces)


class Printed:
    """A marked rendering, and where its marks lie."""

    def __init__(self, text: str) -> None:
        found = list(_MARKS.finditer(text))
        self.text, self.places, self._numbers = text, [each.start() for each in found], [int(each[1]) for each in found]
        self._first = dict(zip(reversed(self._numbers), reversed(self.places), strict=True))

    def extent(self, part: int) -> Span | None:
        """Where the part first stands whole, with its marks."""
        start, stop = self._first.get(2 * part), self._first.get(2 * part + 1)
        return None if start is None or stop is None else (start, stop + WIDTH)

    def parts_in(self, start: int, stop: int) -> list[int]:
        own = slice(bisect.bisect_left(self.places, start), bisect.bisect_left(self.places, stop))
        return [number // 2 for number in self._numbers[own]]

    def part_before(self, place: int) -> int | None:
        return self._numbers[at - 1] // 2 if (at := bisect.bisect_left(self.places, place)) else None

    def without_marks(self, spans: Iterable[Span] = ()) -> tuple[str, list[Span]]:
        def moved(place: int) -> int:
            return place - WIDTH * bisect.bisect_left(self.places, place)

        return _MARKS.sub("", self.text), [(moved(start), moved(stop)) for start, stop in spans]


def after_last_mark(text: str, stop: int | None = None) -> int:
    """The place after the last mark before `stop`, or 0."""
    return found + WIDTH if (found := text.rfind(MARK, 0, stop)) >= 0 else 0
