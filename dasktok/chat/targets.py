"""Which texts a conversation gives, and which spans of them are targets. Two laws are checked here, for every row.

No content is lost: each marked part must be printed. Only answers are targets: the spans must hold every part of the
answers that are trained, and no other part.
"""

import bisect
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dasktok.chat.documents import Span, TemplateLimit, Unrenderable
from dasktok.chat.examination import Forms, Framing, shared_units
from dasktok.chat.marks import THINKING, TOOLS, WIDTH, Marked, Printed, after_last_mark
from dasktok.chat.template import ChatTemplate, Variables, unless_refused

MOST_DOCUMENTS, MOST_CHARACTERS = 256, 128_000_000  # that one row may become
_ADVICE = ", which would be lost. Give a --chat-template that does, or take that out with --transform"


class Layout(NamedTuple):
    """One document: the rendering of so many messages, and then `ending`, which is a stop token or nothing."""

    messages: int
    text: str
    spans: list[Span]
    ending: str = ""


class Finder:
    """Finds the documents and targets of one conversation. Its error messages follow the words "the chat template"."""

    def __init__(
        self,
        template: ChatTemplate,
        examined: tuple[Forms, Framing],
        stop_tokens: Sequence[str],
        marked: Marked,
        variables: Variables,
    ) -> None:
        self._template, (forms, self._framing), self._marked = template, examined, marked
        self._stop_tokens, self._count = tuple(stop_tokens), len(marked.messages)
        self._any_stop = "|".join(map(re.escape, stop_tokens)) or "(?!)"
        messages, variables = forms.given(marked.messages), {**variables, "tools": marked.tools}
        variables = variables if marked.tools else {key: own for key, own in variables.items() if key != "tools"}
        self._prefix = template.prefixes(messages, variables)
        text, self._tagged = template.tagged(messages, variables) if template.is_tagged else (None, [])
        self._whole = Printed(self._prefix(self._count, False) if text is None else text)
        self.counts: Counter[str] = Counter()

    def everything(self) -> list[Layout]:
        """Return the conversation as one document in which every token is a target."""
        self._check_printed()
        for number in range(self._count):
            self._check_answer(number, self._whole, [(0, len(self._whole.text))], is_strict=False)
        if self._marked.messages[-1]["role"] != "assistant":
            return [self._layout(self._count, self._whole, [(0, len(self._whole.text))], ())]
        return [self._layout(self._count, self._whole, [(0, len(self._whole.text))], self._stop_tokens)]

    def answers(self, numbers: Sequence[int]) -> list[Layout]:
        """Return the documents in which these messages are the targets.

        Answers that the template rewrites come first.
        """
        self._check_printed()
        return self._by_tags(numbers) if self._template.is_tagged else self._by_prefixes(numbers)

    def _check_printed(self) -> None:
        for number, part in enumerate(self._marked.parts):
            if self._whole.extent(number) or (part.kind == THINKING and self._template.knows_thinking):
                continue
            # What an answer says before a call is thinking to some templates, which drop it from earlier turns.
            is_answer = part.message != TOOLS and self._marked.messages[part.message]["role"] == "assistant"
            if is_answer and part.kind == "content":
                with unless_refused():
                    if Printed(self._prefix(part.message + 1, False)).extent(number):
                        continue
            raise Unrenderable(f"does not print {self._named(number)}{_ADVICE}")

    def _by_tags(self, numbers: Sequence[int]) -> list[Layout]:
        wanted = set(numbers)
        spans = [span for span in self._tagged if self._owner(span) in wanted]
        self._check_only(wanted, self._whole, spans)
        for number in numbers:
            self._check_answer(number, self._whole, spans, is_strict=False)
        return [self._layout(self._count, self._whole, spans, self._stop_tokens)] if spans else []

    def _owner(self, span: Span) -> int | None:
        """Return the answer that a generation tag belongs to.

        A tag with no marks in it belongs to the nearest answer.
        """
        marked = self._marked
        messages = [marked.parts[part].message for part in self._whole.parts_in(*span)]
        if answers := [each for each in messages if each != TOOLS and marked.messages[each]["role"] == "assistant"]:
            return answers[-1]
        before = self._whole.part_before(span[0])
        later = range(0 if before is None else max(0, marked.parts[before].message), self._count)
        return next((each for each in later if marked.messages[each]["role"] == "assistant"), None)

    def _by_prefixes(self, numbers: Sequence[int]) -> list[Layout]:
        whole, layouts, spans, size = self._whole, list[Layout](), list[Span](), 0
        for number in numbers:
            printed, stop = self._as_it_ends(number)
            span = self._start(number, printed, stop), stop
            self._check_only({number}, printed, [span])
            self._check_answer(number, printed, [span], is_strict=True)
            if span[0] < stop and printed is whole:
                spans.append(span)
            elif span[0] < stop:
                layouts.append(self._layout(number + 1, printed, [span], self._stop_tokens_after(number)))
                if len(layouts) >= MOST_DOCUMENTS or (size := size + len(printed.text)) > MOST_CHARACTERS:
                    raise TemplateLimit(
                        f"rewrites earlier turns, so this row would become more than {MOST_DOCUMENTS} documents or "
                        f"{MOST_CHARACTERS:,} characters (--train-on last makes one document of it)"
                    )
        self.counts["rewritten_turns"] += len(layouts)
        return [*layouts, self._layout(self._count, whole, spans, self._stop_tokens)] if spans else layouts

    def _as_it_ends(self, number: int) -> tuple[Printed, int]:
        """The text in which the answer is trained, and where it stops: the whole, unless that has it rewritten."""
        whole = self._whole
        try:
            text = whole.text if number + 1 == self._count else self._prefix(number + 1, False)
        except TemplateLimit:
            raise
        except Unrenderable:
            if not (extents := self._extents(number, whole)):
                raise
            end = max(stop for _, stop in extents)
            found = whole.text.find(self._framing.closing, end, self._next_mark(end))
            return whole, end if found < 0 else found + len(self._framing.closing)
        own = text.removesuffix(self._framing.trailer).rstrip()
        return whole if whole.text.startswith(own) else Printed(text), len(own)

    def _start(self, number: int, printed: Printed, stop: int) -> int:
        """Return where the answer's target starts: after the header, which lies between the context's marks and the
        answer's.
        """
        text, header, prompt = printed.text, self._framing.header, None
        first = min((start for start, _ in self._extents(number, printed) if start < stop), default=stop)
        start = context = after_last_mark(text, first)
        with unless_refused():
            prompt = self._prefix(number, True) if number else None
        found = text.find(header, context, first) if header else -1
        if prompt is not None and prompt[: (own := after_last_mark(prompt))].endswith(text[:context][-WIDTH:]):
            start += shared_units(prompt[own:], text[context:first])
            self.counts["prompt_differs"] += not text.startswith(prompt)
        elif found < 0:
            return first
        return start if found < 0 else max(start, found + len(header))

    def _extents(self, number: int, printed: Printed) -> list[Span]:
        return list(filter(None, map(printed.extent, self._marked.parts_of(number))))

    def _next_mark(self, place: int) -> int:
        places = self._whole.places
        return places[at] if (at := bisect.bisect_left(places, place)) < len(places) else len(self._whole.text)

    def _stop_tokens_after(self, number: int) -> tuple[str, ...]:
        """Return the stop tokens for an answer in a document of its own, led by the one that follows it in the whole
        text.
        """
        end = max((stop for _, stop in self._extents(number, self._whole)), default=len(self._whole.text))
        found = re.compile(self._any_stop).search(self._whole.text, end, self._next_mark(end))
        return (found[0], *self._stop_tokens) if found else self._stop_tokens

    def _layout(self, messages: int, printed: Printed, spans: list[Span], stop_tokens: tuple[str, ...]) -> Layout:
        (text, spans), ending = printed.without_marks(spans), ""
        following = re.compile(rf"\s*(?:({self._any_stop})|\Z)")
        for at, (start, stop) in enumerate(spans if stop_tokens else ()):
            if not text[start:stop].rstrip().endswith(stop_tokens) and (found := following.match(text, stop)):
                ending = "" if found[1] else stop_tokens[0]
                spans[at] = start, found.end() + len(ending)
        return Layout(messages, text, spans, ending)

    def _check_only(self, answers: set[int], printed: Printed, spans: Sequence[Span]) -> None:
        for part in (part for span in spans for part in printed.parts_in(*span)):
            if self._marked.parts[part].message not in answers:
                raise Unrenderable(f"makes a target of {self._named(part)}. Give another --chat-template")

    def _check_answer(self, number: int, printed: Printed, spans: Sequence[Span], is_strict: bool) -> None:
        """Check that the spans hold all of this answer, and count its thinking if that is left out.

        With `is_strict`, the text is the one in which the answer comes last, and only thinking may be missing.
        """
        is_dropped = False
        for part in self._marked.parts_of(number):
            extent, is_thinking = printed.extent(part), self._marked.parts[part].kind == THINKING
            at = bisect.bisect_right(spans, extent[0], key=lambda span: span[0]) if extent else 0
            if extent and at and spans[at - 1][1] >= extent[1]:
                continue
            if extent and not is_thinking:
                advice = "Give another --chat-template, or try --train-on last"
                raise Unrenderable(f"leaves {self._named(part)} out of the targets. {advice}")
            if is_strict and not is_thinking:
                raise Unrenderable(f"does not print {self._named(part)}{_ADVICE}")
            is_dropped = True
        self.counts["dropped_thinking"] += is_dropped

    def _named(self, part: int) -> str:
        number, kind = self._marked.parts[part]
        if number == TOOLS:
            return "the row's tools"
        return f"the {kind} of message {number + 1} ({self._marked.messages[number]['role'][:40]!r})"
