"""A compiled chat template, which renders a conversation and its prefixes as `transformers` does."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

import jinja2
from jinja2 import nodes

from dasktok.chat.documents import Message, Span, TemplateLimit, Unrenderable
from dasktok.chat.sandbox import OUTPUT, Rendering, Sandbox, Untraceable, Watched, budget, loop_and_tail
from dasktok.core.arrays import running_total

Variables = Mapping[str, Any]  # a row's own, `tools` among them
Prefixes = Callable[[int, bool], str]  # the text of so many messages, with or without the generation prompt


class ChatTemplate:
    """A compiled chat template.

    `variables` are those that every row shares. Each rendering is charged to the current budget.
    """

    def __init__(self, source: str, variables: dict[str, Any], now: datetime) -> None:
        environment = Sandbox(now)
        tree = environment.parse(source)
        self.is_tagged = any(node.name == "generated" for node in tree.find_all(nodes.Filter))
        self.names = frozenset(node.name for node in tree.find_all(nodes.Name))
        self.constants = frozenset(node.value for node in tree.find_all(nodes.Const) if isinstance(node.value, str))
        self.keys = frozenset(_keys_read(tree))
        self.literals = self.constants | {node.data for node in tree.find_all(nodes.TemplateData)}
        self.knows_thinking = bool(re.search("think|thought|reasoning", source, re.IGNORECASE))
        self._variables = {**environment.globals, "documents": None, "tools": None, **variables}
        self._whole = environment.limited(tree)
        self._traced: tuple[jinja2.Template, dict[bool, str]] | None = None
        if not self.is_tagged and (parts := loop_and_tail(environment.parse(source))):
            loop, tail = map(environment.limited, parts)
            with contextlib.suppress(Unrenderable):  # each row will meet the same error, and report it
                self._traced = loop, {prompt: self._run(tail, [], {}, prompt).text for prompt in (False, True)}

    def render(self, messages: list[Message], variables: Variables, prompt: bool = False) -> str:
        return self._run(self._whole, messages, variables, prompt).text

    def tagged(self, messages: list[Message], variables: Variables) -> tuple[str, list[Span]]:
        """The text, and where the bodies of the generation tags lie in it."""
        output = self._run(self._whole, messages, variables, False)
        starts = running_total(list(map(len, output.pieces))).tolist()
        if any(output.pieces[piece : piece + 1] != [body] for piece, body in output.generated):
            raise Unrenderable("has a generation tag inside a macro or a block, where its place is unknown")
        return output.text, [(starts[piece], starts[piece + 1]) for piece, _ in output.generated]

    def prefixes(self, messages: list[Message], variables: Variables) -> Prefixes:
        """Return a function that renders the first messages. Where it can, it cuts them all from one rendering."""
        text, ends, tails = "", dict[int, int](), dict[bool, str]()
        if self._traced and variables.keys() <= {"tools"}:
            loop, tails = self._traced
            with unless_refused(), contextlib.suppress(Untraceable):  # a real rendering will tell whose fault it is
                output = self._run(loop, Watched(messages, output := Rendering()), variables, False, output)
                text, ends = output.text, output.ends()
                ends[len(messages)] = len(text)

        def prefix(count: int, prompt: bool) -> str:
            if count in ends:
                return text[: ends[count]] + tails[prompt]
            return self.render(messages[:count], variables, prompt)

        return prefix

    def _run(
        self,
        template: jinja2.Template,
        messages: Any,
        variables: Variables,
        prompt: bool,
        output: Rendering | None = None,
    ) -> Rendering:
        output = output or Rendering()
        values = {**self._variables, **variables, "messages": messages, "add_generation_prompt": prompt, OUTPUT: output}
        try:
            output.pieces.extend(template.root_render_func(template.new_context(values, shared=True)))
        except TemplateLimit:
            raise
        except (MemoryError, OverflowError):
            raise TemplateLimit("needs more memory than there is") from None
        except Exception as error:  # a template can meet any of Python's errors
            raise Unrenderable(f"fails on it: {str(error)[:300].rstrip('.')}") from None
        budget.get().hold(sum(map(len, output.pieces)))
        return output


def _keys_read(tree: nodes.Template) -> Iterator[Any]:
    """Yield each key that the template looks up as `a.key`, `a["key"]` or `a.get("key")`."""
    for node in tree.find_all((nodes.Getattr, nodes.Getitem, nodes.Call)):
        match node:
            case (
                nodes.Getattr(attr=key)
                | nodes.Getitem(arg=nodes.Const(value=key))
                | nodes.Call(node=nodes.Getattr(attr="get"), args=[nodes.Const(value=key), *_])
            ):
                yield key


@contextlib.contextmanager
def unless_refused() -> Iterator[None]:
    """Ignore the template's refusal within the block. An error for passing a limit is still raised."""
    try:
        yield
    except TemplateLimit:
        raise
    except Unrenderable:
        pass
