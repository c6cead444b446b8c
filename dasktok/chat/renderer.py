"""One examined template at work: from a conversation in the one form to its documents."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from dasktok.chat.documents import Message, Rendered, Unrenderable
from dasktok.chat.examination import examine
from dasktok.chat.marks import Known, Marked, digits
from dasktok.chat.targets import Finder, Layout
from dasktok.chat.template import ChatTemplate, Variables, unless_refused

MOST_PLAIN_MESSAGES, MOST_STENCILS = 64, 1024
_HOLE = digits("hole")
_HOLES = re.compile(_HOLE + r"(\d\d)")


class Stencil(NamedTuple):
    """A document with a hole for each message's content. A span's edge is a number of pieces, and characters more."""

    messages: int
    pieces: list[str]  # those at odd places are holes
    holes: list[int]  # the message of each
    edges: list[tuple[int, int]]
    ending: str


class Renderer:
    def __init__(self, template: ChatTemplate, stop_tokens: Sequence[str], shared: Variables) -> None:
        self.template, self._stop_tokens, self._examined = template, stop_tokens, examine(template)
        listed = (each for value in shared.values() if isinstance(value, list) for each in value)
        self._known = Known(template.constants | {each for each in listed if isinstance(each, str)})
        self._stencils = functools.lru_cache(MOST_STENCILS)(self._made_stencils)

    def documents(
        self,
        messages: list[Message],
        tools: Any,
        variables: Variables,
        answers: tuple[int, ...] | None,
        counts: Counter,
    ) -> list[Rendered]:
        """Render one conversation.

        `answers` has the numbers of the messages that are targets, and is None if all the text is one.
        """
        given, own = self._examined[0].given(messages), {**variables, "tools": tools} if tools else variables
        if not own and (documents := self._of_plain(messages, given, answers, counts)) is not None:
            return documents
        layouts, own_counts = self._layouts(messages, tools, variables, answers)
        for layout in layouts:
            if self.template.render(given[: layout.messages], own) != layout.text:
                raise Unrenderable("changes this row's text in a way that hides where its answers lie")
        counts.update(own_counts)
        return [Rendered(each.text + each.ending, each.spans) for each in layouts]

    def _layouts(
        self, messages: list[Message], tools: Any, variables: Variables, answers: tuple[int, ...] | None
    ) -> tuple[list[Layout], Counter[str]]:
        finder = Finder(
            self.template, self._examined, self._stop_tokens, Marked(messages, tools, self._known), variables
        )
        return finder.everything() if answers is None else finder.answers(answers), +finder.counts

    def _of_plain(
        self, messages: list[Message], given: list[Message], answers: tuple[int, ...] | None, counts: Counter
    ) -> list[Rendered] | None:
        """Render a row of only roles and texts with the cached stencils for its order of roles.

        Returns None if they do not fit.

        So if a row's rendering is that order's stencil with the row's texts in its holes, they hold for the row too.
        """
        texts = [each["content"] for each in messages if len(each) == 2 and type(each["content"]) is str]
        if len(texts) != len(messages) or len(texts) > MOST_PLAIN_MESSAGES or any(map(str.isspace, texts)):
            return None
        if not (known := self._stencils(tuple([each["role"] for each in messages]), tuple(map(bool, texts)), answers)):
            return None
        documents = []
        for stencil in known[0]:
            text, pieces = self.template.render(given[: stencil.messages], {}), stencil.pieces.copy()
            pieces[1::2] = map(texts.__getitem__, stencil.holes)
            if "".join(pieces) != text:
                pieces[1::2] = map(str.strip, pieces[1::2])
                if "".join(pieces) != text:
                    return None
            starts = [0, *itertools.accumulate(map(len, pieces))]
            edges = [starts[piece] + more for piece, more in stencil.edges]
            documents.append(Rendered(text + stencil.ending, list(zip(edges[::2], edges[1::2], strict=True))))
        if known[1]:
            counts.update(known[1])
        return documents

    def _made_stencils(
        self, roles: tuple[str, ...], is_filled: tuple[bool, ...], answers: tuple[int, ...] | None
    ) -> tuple[list[Stencil], Counter[str]] | None:
        """Make the stencils for one order of roles.

        Returns None if that order is refused, or a row's words could move a span.
        """
        messages = [{"role": role, "content": f"{_HOLE}{at:02}" * is_filled[at]} for at, role in enumerate(roles)]
        with unless_refused():
            layouts, counts = self._layouts(messages, None, {}, answers)
            ends_in_hole = any(
                _HOLE in each.text[:stop][-len(_HOLE) - 2 :] for each in layouts for _, stop in each.spans
            )
            return None if ends_in_hole or counts["prompt_differs"] else (list(map(_stencil, layouts)), counts)
        return None


def _stencil(layout: Layout) -> Stencil:
    pieces, ends = _HOLES.split(layout.text), [each.end() for each in _HOLES.finditer(layout.text)]
    places = [edge for span in layout.spans for edge in span]
    before = [sum(end <= place for end in ends) for place in places]
    edges = [(2 * holes, place - [0, *ends][holes]) for place, holes in zip(places, before, strict=True)]
    return Stencil(layout.messages, pieces, list(map(int, pieces[1::2])), edges, layout.ending)
