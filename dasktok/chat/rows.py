"""Renders each row: it picks the template and the targets, sets the limits, and uses a cached stencil where it can."""

import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import jinja2
import msgspec

from dasktok.chat.documents import Chat, Message, Rendered, Span, TemplateLimit, Unrenderable
from dasktok.chat.examination import examine
from dasktok.chat.marks import Known, Marked, digits
from dasktok.chat.sandbox import Budget, budget
from dasktok.chat.targets import Finder, Layout
from dasktok.chat.template import ChatTemplate, Variables, unless_refused
from dasktok.errors import UsageError

MOST_PLAIN_MESSAGES, MOST_STENCILS = 64, 1024
_HOLE = digits("hole")
_HOLES = re.compile(_HOLE + r"(\d\d)")
_FENCE = digits("fence")  # followed by 0 before a token, and by 1 after it
USUAL_ROLES = frozenset(("system", "developer", "user", "assistant", "tool", "ipython", "environment"))
TOOL_KEYS = ("function_calls", "tool_responses", "functions", "tools")  # of a message, which only some templates read
EXAMINING_SECONDS = 5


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
        self._check_keys(messages, bool(tools))
        layouts, own_counts = self._layouts(messages, tools, variables, answers)
        for layout in layouts:
            if self.template.render(given[: layout.messages], own) != layout.text:
                raise Unrenderable("changes this row's text in a way that hides where its answers lie")
        counts.update(own_counts)
        return [Rendered(each.text + each.ending, each.spans) for each in layouts]

    def _check_keys(self, messages: list[Message], has_tools: bool) -> None:
        """Refuse calls, replies or tools that a message holds under a key that the template never reads."""
        unread = [key for key in TOOL_KEYS if key not in self.template.keys]
        for (number, message), key in itertools.product(enumerate(messages, 1), unread):
            if key in message and not (has_tools and key in ("functions", "tools")):
                raise Unrenderable(
                    f"does not print the `{key}` of message {number}, which would be lost. Give a --chat-template "
                    "that does, or make `tool_calls`, `tool` messages and a `tools` column with --transform"
                )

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

        A stencil has passed the checks, so they hold for a row whose rendering is the stencil with the row's texts
        in its holes. Returns None for any other row.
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


class Spelling:
    def __init__(self, tokens: Collection[str]) -> None:
        self._tokens = re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
        self._fenced = re.compile(f"{_FENCE}0({self._tokens.pattern}){_FENCE}1|{_FENCE}[01]")
        self.is_in = self._tokens.search

    def fenced(self, value: Any) -> Any:
        """The value with a fence on each side of each token, by which that is found after rendering."""
        if isinstance(value, dict):
            return {self.fenced(key): self.fenced(own) for key, own in value.items()}
        if isinstance(value, list):
            return list(map(self.fenced, value))
        return self._tokens.sub(rf"{_FENCE}0\g<0>{_FENCE}1", value) if isinstance(value, str) else value

    def unfenced(self, document: Rendered) -> Rendered:
        """Remove the fences, and note which tokens must stay text.

        A fence that the template parted from its token still cuts the text, so that no token can form across it.
        """
        as_text: list[Span] = []
        edges = [edge for span in document.spans for edge in span]
        moved, removed = list(edges), 0
        for found in self._fenced.finditer(document.text):
            start, size = found.start() - removed, len(found[1] or "")
            as_text.append((start, start + size))
            removed += len(found[0]) - size
            moved = [edge - removed if edge >= found.end() else own for edge, own in zip(edges, moved, strict=True)]
        text = self._fenced.sub(lambda found: found[1] or "", document.text)
        return Rendered(text, list(zip(moved[::2], moved[1::2], strict=True)), document.is_plain, as_text)


class RowRenderer:
    def __init__(self, chat: Chat) -> None:
        self._chat, variables = chat, json.loads(chat.variables)
        self._end_token, self._renderers = variables.get("eos_token"), dict[str, Renderer]()
        for name, source in chat.templates:
            if name in ("default", "tool_use"):
                self._renderers[name] = self._examined(source, variables)
        templates = [each.template for each in self._renderers.values()]
        self.names = frozenset(name for each in templates for name in each.names)
        printed = "\0".join(literal for each in templates for literal in each.literals)
        own = [token for token in chat.added_tokens if chat.as_text and token in printed and not token.isspace()]
        self._spelling = Spelling([*chat.special_tokens, *own])

    def _examined(self, source: str, variables: dict[str, Any]) -> Renderer:
        chat = self._chat
        budget.set(Budget(seconds=EXAMINING_SECONDS))
        try:
            template = ChatTemplate(source, variables, datetime.fromisoformat(chat.now))
            return Renderer(template, chat.stop_tokens, variables)
        except jinja2.TemplateSyntaxError as error:
            raise UsageError(f"Line {error.lineno} of {chat.name} is not valid Jinja: {error.message}") from None
        except (TemplateLimit, RecursionError, SyntaxError) as error:  # the last two from compiling a deep nest
            reason = error if isinstance(error, TemplateLimit) else "is nested too deeply"
            raise UsageError(
                f"Even for a short conversation, {chat.name} {reason}. Mend it, or give another."
            ) from None

    def documents(self, conversation: str, counts: Counter[str]) -> list[Rendered]:
        """Render one conversation.

        Returns no document if it has no target, and raises Unrenderable if it is a bad row.
        """
        try:
            row = msgspec.json.decode(conversation)
        except msgspec.DecodeError:  # it takes no NaN and no infinity
            row = json.loads(conversation)
        is_spelt = self._spelling.is_in(conversation)
        if is_spelt and self._chat.as_text:
            return list(map(self._spelling.unfenced, self._of(self._spelling.fenced(row), len(conversation), counts)))
        counts["spelt_tokens"] += bool(is_spelt)
        return self._of(row, len(conversation), counts)

    def _of(self, row: dict[str, Any], size: int, counts: Counter[str]) -> list[Rendered]:
        if "prompt" in row:
            return [self._completed(row["prompt"], row["completion"])]
        messages, tools, train_on = row["messages"], row.get("tools"), self._chat.train_on
        if not (renderer := (tools and self._renderers.get("tool_use")) or self._renderers.get("default")):
            raise UsageError("The tokenizer has no default chat template. Give one with --chat-template FILE.")
        roles = [each["role"] for each in messages]
        if not USUAL_ROLES.issuperset(roles):
            counts["odd_role"] += 1
        context, first = set(row.get("context", ())), row.get("first", 0)
        answers = tuple([at for at in range(first, len(roles)) if roles[at] == "assistant" and at not in context])
        if train_on == "all" and context:
            raise Unrenderable(
                f"message {min(context) + 1} is marked as context, and --train-on all would train on it "
                "(leave that option out)"
            )
        if not answers and train_on != "all":
            return []
        variables = {name: own for name, own in row.get("variables", {}).items() if name in renderer.template.names}
        budget.set(Budget(size))
        try:
            wanted = None if train_on == "all" else answers[-1:] if train_on == "last" else answers
            return renderer.documents(messages, tools, variables, wanted, counts)
        except Unrenderable as reason:
            raise type(reason)(f"{self._chat.name} {reason}") from None

    def _completed(self, prompt: str, completion: str) -> Rendered:
        if not (end := self._end_token):
            raise UsageError(
                "A completion ends in EOS, and the tokenizer names none. Add --chat-option eos_token=TOKEN."
            )
        text = prompt + completion + ("" if completion.endswith(end) else end)
        return Rendered(text, [(0 if self._chat.train_on == "all" else len(prompt), len(text))], is_plain=True)


row_renderer = functools.lru_cache(maxsize=4)(RowRenderer)  # so that a process examines a template once
