"""What is decided for each row: its template, its targets, its limits, and the special tokens that stay text."""

import functools
import json
import re
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import Any

import jinja2
import msgspec

from dasktok.chat.documents import Chat, Rendered, Span, TemplateLimit, Unrenderable
from dasktok.chat.marks import digits
from dasktok.chat.renderer import Renderer
from dasktok.chat.sandbox import Budget, budget
from dasktok.chat.template import ChatTemplate
from dasktok.errors import UsageError

_FENCE = digits("fence")  # followed by 0 before a token, and by 1 after it
USUAL_ROLES = frozenset(("system", "developer", "user", "assistant", "tool", "ipython", "environment"))
EXAMINING_SECONDS = 5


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
        row, is_spelt = msgspec.json.decode(conversation), self._spelling.is_in(conversation)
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
