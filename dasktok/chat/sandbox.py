"""Jinja as `transformers` sets it up, with a sandbox, limits on a row's work, and a trace of what is printed.

Most templates are a loop over the messages and then a fixed tail. Until such a template looks past message k, it does
just what it would do if there were only k. So if a round of the loop ends with no later message seen, the text so far,
with the tail, is the text of those k messages. `Watched` stands in for the list and notes how far it has been seen.
"""

import functools
import itertools
import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from datetime import datetime
from types import BuiltinMethodType
from typing import Any, ClassVar, NoReturn

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from dasktok.chat.documents import Message, OutOfTime, TemplateLimit

OUTPUT = "dasktok_output"  # the variable through which a template's added steps reach its Rendering
MOST_ROUNDS = 5_000_000  # of loops and macros, over all the renderings of one row
MOST_SECONDS = 60  # of CPU time
SPARE_CHARACTERS, MOST_GROWTH = 1_000_000, 64  # a text may have the first, and the second times the row's own
ROUNDS_BETWEEN_CLOCKS = 64
_DICT_ATTRIBUTES = frozenset(dir(dict))
_LOOP_COUNTERS = frozenset(("first", "last", "index", "index0"))
_SEQUENCES = (str, list, tuple)


class Untraceable(BaseException):
    """The template uses the list as a whole. This is no Exception, because Jinja's tests swallow those."""


class Rendering:
    """What one rendering has written so far. It has nothing that a template could misuse."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self.generated: list[tuple[int, str]] = []  # for each generation tag, its piece and its body
        self._seen = 0  # messages, and one more once their end is known
        self._taken = self._in_hand = 0  # by the loop, which may peek at the next; and by its present round
        self._pieces_after: dict[int, int] = {}  # by the number of messages

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def ends(self) -> dict[int, int]:
        """For some numbers of messages, the length of their text without the tail."""
        starts = [0, *itertools.accumulate(map(len, self.pieces))]
        return {count: starts[pieces] for count, pieces in self._pieces_after.items()}


class Watched:
    """The messages from `start` on. Whatever needs more than an index or a round at a time ends the trace."""

    __slots__ = ("_messages", "_output", "_start")

    def __init__(self, messages: list[Message], output: Rendering, start: int = 0) -> None:
        self._messages, self._output, self._start = messages, output, start

    def __getitem__(self, at: Any) -> Any:
        if type(at) is slice and type(at.start) is int and at.start >= 0 and at.stop is None and at.step is None:
            return Watched(self._messages, self._output, self._start + at.start)
        if type(at) is not int or at < 0:
            raise Untraceable
        self._output._seen = max(self._output._seen, self._start + at + 1)
        return self._messages[self._start + at]

    def __iter__(self) -> Iterator[Message]:
        for at in range(len(self._messages) - self._start):
            yield self[at]
        self._output._seen = len(self._messages) + 1

    def __bool__(self) -> bool:
        self._output._seen = max(self._output._seen, self._start + 1)
        return len(self._messages) > self._start

    def _refuse(self, *_: Any) -> NoReturn:
        raise Untraceable

    __len__ = __repr__ = __eq__ = __hash__ = __contains__ = __reversed__ = __getattr__ = _refuse


def _rounds(items: Any, output: Rendering) -> Iterator[Message]:
    if type(items) is not Watched:
        raise Untraceable
    for output._taken, message in enumerate(items, items._start + 1):
        yield message


def _begin_round(output: Rendering) -> None:
    output._in_hand = output._taken


def _end_round(output: Rendering) -> None:
    if output._seen == output._in_hand:
        output._pieces_after[output._seen] = len(output.pieces)


def _generated(body: str, output: Rendering) -> str:
    output.generated.append((len(output.pieces), body))
    return body


FILTERS: dict[str, Any] = {
    "rounds": _rounds,
    "begin_round": _begin_round,
    "end_round": _end_round,
    "generated": _generated,
}


def step(name: str, value: nodes.Node, *more: nodes.Expr) -> nodes.Filter:
    """A call of one of our filters, to add to a template."""
    return nodes.Filter(value, name, list(more), [], None, None)


def loop_and_tail(tree: nodes.Template) -> tuple[nodes.Template, nodes.Template] | None:
    """The template up to the end of its last loop, with that loop's rounds noted, and the rest.

    None unless the rest is the same for every row, and is the only part that heeds `add_generation_prompt`.
    """
    loops = [(at, node) for at, node in enumerate(tree.body, 1) if isinstance(node, nodes.For)]
    if not loops or loops[-1][1].recursive or tree.find(nodes.Block):
        return None
    cut, loop = loops[-1]
    head, tail = nodes.Template(tree.body[:cut]), nodes.Template(tree.body[cut:])
    used = {name.name for name in head.find_all(nodes.Name)}
    changing = {name.name for name in head.find_all(nodes.Name) if name.ctx == "store"} | {"messages", "tools"}
    changing |= {macro.name for macro in head.find_all(nodes.Macro)}
    in_tail = {name.name for name in tail.find_all(nodes.Name)} | {name.name for name in tail.find_all(nodes.NSRef)}
    if "add_generation_prompt" in used or in_tail & changing:
        return None

    begin, end = (nodes.ExprStmt(step(name, nodes.Name(OUTPUT, "load"))) for name in ("begin_round", "end_round"))
    loop.iter, loop.body = step("rounds", loop.iter, nodes.Name(OUTPUT, "load")), [begin, *loop.body, end]
    return head, tail


class Budget:
    """What a template may still do for the row at hand."""

    def __init__(self, row_size: int = 0, seconds: float = MOST_SECONDS) -> None:
        self.characters, self.rounds = SPARE_CHARACTERS + MOST_GROWTH * row_size, MOST_ROUNDS
        self._seconds, self._deadline = seconds, 0.0

    def check(self) -> None:
        if self.rounds <= 0:
            raise TemplateLimit(f"goes through more than {MOST_ROUNDS:,} rounds of its loops")
        self._deadline = self._deadline or time.thread_time() + self._seconds
        if time.thread_time() > self._deadline:
            raise OutOfTime(f"takes more than {self._seconds:.0f} s")

    def hold(self, size: int) -> None:
        if size > self.characters:
            raise TemplateLimit(f"makes a text of more than {self.characters:,} characters")


budget: ContextVar[Budget] = ContextVar("dasktok_chat_budget")


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**"))

    def __init__(self, now: datetime) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
        self.filters.update({name: functools.partial(_padding, self.filters[name]) for name in ("center", "indent")})
        self.filters.update(tojson=_to_json, spent=_spent, held=_held, **FILTERS)
        self.globals.update(
            raise_exception=_raise,
            strftime_now=lambda format: now.strftime(format),
            dict=lambda *items, **more: dict(*items, **more),  # the class itself would lead out of the sandbox
            namespace=_Namespace,
        )

    def limited(self, tree: nodes.Template) -> jinja2.Template:
        """The template, with each round of a loop, call of a macro and assignment charged to the budget."""
        variable = nodes.Name(OUTPUT, "load")  # a filter with only constants would run once, in compiling
        for loop in tree.find_all(nodes.For):
            if loop.test:  # which may turn down every round
                loop.test = step("spent", loop.test, variable)
            loop.body.insert(0, nodes.ExprStmt(step("spent", variable)))
        for macro in tree.find_all(nodes.Macro):
            given = (step("held", nodes.Name(each.name, "load")) for each in macro.args)
            macro.body.insert(0, nodes.ExprStmt(step("spent", variable, *given)))
        for assignment in tree.find_all(nodes.Assign):
            assignment.node = step("held", assignment.node)
        return self.from_string(tree.set_lineno(1).set_environment(self))  # type: ignore[arg-type]

    # Most look-ups are of a message's keys, and the sandbox's own reach those only after a caught exception or two.
    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _LOOP_COUNTERS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if type(function) is BuiltinMethodType:  # such as a text's `ljust`
            _hold_widths((*arguments, *keywords.values()))
        return super().call(context, function, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(each) if isinstance(each, _SEQUENCES) else each for each in (left, right)]
        if all(isinstance(each, int) for each in sizes):
            is_repeated = operator == "*" and sizes != [left, right]
            bits = sizes[0].bit_length() * sizes[1] if operator == "**" else sum(map(int.bit_length, sizes))
            budget.get().hold(sizes[0] * sizes[1] if is_repeated else bits)
        return super().call_binop(context, operator, left, right)


class _Generation(Extension):
    """`{% generation %}` prints its body, and notes where."""

    tags: ClassVar[set[str]] = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        noting = nodes.Filter(None, "generated", [nodes.Name(OUTPUT, "load")], [], None, None)
        return nodes.FilterBlock(body, noting).set_lineno(line)


class _Namespace(Namespace):
    def __init__(self, /, *items: Iterable, **more: Any) -> None:
        super().__init__()
        for name, value in dict(*items, **more).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):  # Python itself would look such an attribute up, past the sandbox
            raise jinja2.exceptions.SecurityError(f"a namespace cannot have the attribute {name!r}")
        super().__setitem__(name, _held(value))


def _spent(value: Any, *_: Any) -> Any:
    left = budget.get()
    left.rounds -= 1
    if not left.rounds % ROUNDS_BETWEEN_CLOCKS:
        left.check()
    return value


def _held(value: Any) -> Any:
    if type(value) in _SEQUENCES and len(value) > SPARE_CHARACTERS:
        budget.get().hold(len(value))
    return value


def _hold_widths(arguments: Iterable[Any]) -> None:
    for each in arguments:
        if type(each) is int:
            budget.get().hold(each)


def _padding(function: Callable[..., str], /, *arguments: Any, **keywords: Any) -> str:
    _hold_widths((*arguments, *keywords.values()))
    return function(*arguments, **keywords)


def _raise(message: str) -> None:
    raise jinja2.TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Dump a value as JSON. Jinja's own filter would sort the keys and escape for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)
