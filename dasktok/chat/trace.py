"""The text of every prefix of a conversation, from one rendering of the whole.

Most templates are a loop over the messages and then a fixed tail. Until such a template looks past message k, it does
just what it would do if there were only k. So if a round of the loop ends with no later message seen, the text so far,
with the tail, is the text of those k messages. `Watched` stands in for the list and notes how far it has been seen.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

from jinja2 import nodes

from dasktok.chat.documents import Message

OUTPUT = "dasktok_output"  # the variable through which a template's added steps reach its Output


class Untraceable(BaseException):
    """The template uses the list as a whole. This is no Exception, because Jinja's tests swallow those."""


class Output:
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

    def __init__(self, messages: list[Message], output: Output, start: int = 0) -> None:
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


def _rounds(items: Any, output: Output) -> Iterator[Message]:
    if type(items) is not Watched:
        raise Untraceable
    for output._taken, message in enumerate(items, items._start + 1):
        yield message


def _begin_round(output: Output) -> None:
    output._in_hand = output._taken


def _end_round(output: Output) -> None:
    if output._seen == output._in_hand:
        output._pieces_after[output._seen] = len(output.pieces)


def _generated(body: str, output: Output) -> str:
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
