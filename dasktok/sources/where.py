"""`--where`: a condition on a row's fields. It is written as Python, but only parsed: nothing in it is ever run."""

import ast
import contextlib
import functools
import itertools
import operator
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import numpy as np

from dasktok.errors import UsageError
from dasktok.sources.values import ABSENT, Row, RowProblem, describe, lookup

Literal = bool | int | Decimal | str  # a number is kept exactly as it was written
Test = Callable[[Sequence[Any]], bool | None]  # from the fields' values to true, false or unknown
Getter = Callable[[Sequence[Any]], Any]  # from the fields' values to the one that a test looks at

GRAMMAR = (
    "It takes `and`, `or`, `not`, and a field or its len() compared with a literal by == != < <= > >=, `in [...]` or "
    "`is None`. It also takes 'x' in field, field.startswith('x') and field.endswith('x'). An example: "
    'score >= 3 and row["content-type"] in ["a", "b"]'
)
_COMPARE: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_SIZED = str | list | tuple | np.ndarray
_UNQUOTED_TIME = re.compile(r"\d+[-:]\d[-:.\dT]*")
_PAST_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")


class Float32(float):
    """A value of a float32 column. A literal is rounded to its precision first, so that 0.9 equals 0.9."""


class Untyped(str):
    """A cell of a CSV file, which is read as whatever it is compared with."""


@dataclass(frozen=True)
class Where:
    expression: str

    @property
    def fields(self) -> tuple[str, ...]:
        """The dotted names that it looks at. Raises for a mistake in the expression."""
        return _compiled(self.expression)[0]

    def matches(self, columns: Sequence[Sequence[Any]]) -> list[bool]:
        """For each row, whether it is kept. There is a column of values for each of `fields`."""
        return list(map(bool, map(_compiled(self.expression)[1], zip(*columns, strict=True))))

    def holds(self, row: Row, is_typed: bool = True) -> bool:
        fields, test, _ = _compiled(self.expression)
        values = [None if (value := lookup(row, name)) is ABSENT else value for name in fields]
        return bool(test(values if is_typed else [Untyped(cell) if cell else None for cell in values]))

    def mistake_in(self, field: str, problem: str) -> UsageError:
        return _mistake(self.expression, _compiled(self.expression)[2][field], problem)


@functools.cache
def _compiled(expression: str) -> tuple[tuple[str, ...], Test, dict[str, int]]:
    compiler = _Compiler(expression)
    try:
        with warnings.catch_warnings(action="ignore"):
            test = compiler.test(ast.parse(_one_line(expression), mode="eval").body)
    except SyntaxError as error:
        place = (error.offset or len(_one_line(expression)) + 1) - 1
        found = _UNQUOTED_TIME.match(_one_line(expression), pos=_word_start(_one_line(expression), place))
        advice = f"Write a date or a time in quotes: {found[0]!r}." if found else GRAMMAR
        raise _mistake(expression, place, f"This cannot be parsed ({error.msg.partition(';')[0]}). {advice}") from None
    except UnicodeError:
        raise _mistake(expression, 0, "It is not valid UTF-8.") from None
    except (RecursionError, MemoryError):
        raise _mistake(expression, 0, "It is nested too deeply.") from None
    return tuple(compiler.places), test, compiler.places


def _word_start(line: str, place: int) -> int:
    return len(line[:place].rstrip("0123456789-:T"))


def _one_line(expression: str) -> str:
    return " ".join(expression.strip().split("\n"))


def _mistake(expression: str, place: int, problem: str) -> UsageError:
    return UsageError(
        f"--where has a mistake at character {place + 1}:\n  {_one_line(expression)}\n  {' ' * place}^\n{problem}"
    )


class _Compiler:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self.places: dict[str, int] = {}  # each field, and where it is first named

    def test(self, node: ast.expr) -> Test:
        match node:
            case ast.BoolOp(op=kind, values=parts):
                return _joined(isinstance(kind, ast.Or), list(map(self.test, parts)))
            case ast.UnaryOp(op=ast.Not(), operand=inner):
                return _negated(self.test(inner))
            case ast.Compare(left=left, ops=kinds, comparators=others):
                pairs = zip(itertools.pairwise([left, *others]), kinds, strict=True)
                return _joined(False, [self._comparison(a, type(kind), b) for (a, b), kind in pairs])
            case ast.Call(func=ast.Attribute(value=field, attr="startswith" | "endswith" as method), args=[affixes]):
                return self._affix_test(node, field, method, affixes)
        raise self._refusal(node, "is not a comparison.")

    def _affix_test(self, call: ast.Call, field: ast.expr, method: str, affixes: ast.expr) -> Test:
        nodes = affixes.elts if isinstance(affixes, ast.List | ast.Tuple | ast.Set) else [affixes]
        literals = tuple(map(self._literal, nodes))
        if call.keywords or set(map(type, literals)) != {str}:
            raise self._refusal(call, "needs a text in quotes, or a list of them.")
        return _comparing(*self._field(field), getattr(str, method), list(literals), tuple)

    def _field(self, node: ast.expr) -> tuple[Getter, str]:
        """How to get the value of a field or of its `len`, and its name for messages."""
        inner = _measured(node) or node
        if not (name := _name(inner)):
            raise self._refusal(inner, "is not a field.")
        self.places.setdefault(name, self._place(inner))
        get = operator.itemgetter(list(self.places).index(name))
        return (get, name) if inner is node else (lambda values: _length(get(values), name), f"len({name})")

    def _comparison(self, left: ast.expr, kind: type, right: ast.expr) -> Test:
        if _is_field(right) and not _is_field(left) and kind in (ast.In, ast.NotIn):
            test = _containing(*self._field(right), self._literal(left))
            return test if kind is ast.In else _negated(test)
        if _is_field(right) and not _is_field(left) and kind in _COMPARE:
            left, kind, right = right, _MIRRORED.get(kind, kind), left
        get, name = self._field(left)
        if kind in (ast.Is, ast.IsNot):
            if not (isinstance(right, ast.Constant) and right.value is None):
                raise self._refusal(right, "follows `is`, and only None can. Compare by ==.")
            return lambda values: _is_null(get(values)) == (kind is ast.Is)
        if kind in _COMPARE:
            return _comparing(get, name, _COMPARE[kind], [self._literal(right)], operator.itemgetter(0))
        if not isinstance(right, ast.List | ast.Tuple | ast.Set) or not right.elts:
            raise self._refusal(right, "follows `in`, which needs a list of literals.")
        literals = list(map(self._literal, right.elts))
        if len(set(map(_kind, literals))) > 1:
            raise self._refusal(right, "holds literals of different kinds.")
        test = _comparing(get, name, lambda value, among: value in among, literals, frozenset)
        return test if kind is ast.In else _negated(test)

    def _literal(self, node: ast.expr) -> Literal:
        match node:
            case ast.Constant(value=int() | str() as value):
                return value
            case ast.Constant(value=float()):
                return Decimal(self._source(node))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=inner):
                number = self._literal(inner)
                if isinstance(number, int | Decimal) and not isinstance(number, bool):
                    negative = number.copy_negate() if isinstance(number, Decimal) else -number  # `-` would round it
                    return negative if isinstance(sign, ast.USub) else number
            case ast.Constant(value=None):
                raise self._refusal(node, "cannot be compared. Test for it with `is None` or `is not None`.")
            case ast.Name() | ast.Attribute() | ast.BinOp():
                word = self._source(node)
                spelt = word.title() if word.lower() in ("true", "false") else repr(word)
                raise self._refusal(node, f"is not a literal. Did you mean {spelt}?")
        raise self._refusal(node, "is not a literal.")

    def _source(self, node: ast.expr) -> str:
        return _one_line(self._expression).encode()[node.col_offset : node.end_col_offset].decode()

    def _place(self, node: ast.expr) -> int:
        return len(_one_line(self._expression).encode()[: node.col_offset].decode())

    def _refusal(self, node: ast.expr, problem: str) -> UsageError:
        return _mistake(self._expression, self._place(node), f"`{self._source(node)}` {problem} {GRAMMAR}")


def _name(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Subscript(value=ast.Name(id="row"), slice=ast.Constant(value=str(key))):
            return key
        case ast.Attribute(value=parent, attr=key) | ast.Subscript(value=parent, slice=ast.Constant(value=str(key))):
            return (above := _name(parent)) and f"{above}.{key}"
    return None


def _measured(node: ast.expr) -> ast.expr | None:
    """The argument, if this is a call of `len`."""
    match node:
        case ast.Call(func=ast.Name(id="len"), args=[argument], keywords=[]):
            return argument
    return None


def _is_field(node: ast.expr) -> bool:
    return bool(_name(_measured(node) or node))


def _length(value: Any, name: str) -> int | None:
    if isinstance(value, _SIZED):
        return len(value)
    if not _is_null(value):
        raise RowProblem(f"{name!r} holds {describe(value)}, and --where takes len() only of a string or a list")
    return None


def _containing(get: Getter, name: str, literal: Literal) -> Test:
    """Build the test of `literal in field`: for a substring of a string, or for an item of a list."""
    equals = _comparing(operator.itemgetter(0), name, operator.eq, [literal], operator.itemgetter(0))

    def test(values: Sequence[Any]) -> bool | None:
        if isinstance(value := get(values), str) and isinstance(literal, str):
            return literal in value
        if isinstance(value, _SIZED) and not isinstance(value, str):
            return True in [equals([item]) for item in value]
        if not _is_null(value):
            raise RowProblem(f"{name!r} holds {describe(value)}, and --where looks for {literal!r} in it")
        return None

    return test


def _joined(decisive: bool, tests: Sequence[Test]) -> Test:
    """Join tests by `or` if `decisive` is true, or else by `and`. All are run, so their order hides no bad row."""

    def test(values: Sequence[Any]) -> bool | None:
        results = [each(values) for each in tests]
        return decisive if decisive in results else None if None in results else not decisive

    return test if tests[1:] else tests[0]


def _negated(test: Test) -> Test:
    return lambda values: None if (result := test(values)) is None else not result


def _comparing(
    get: Getter, name: str, compare: Callable[[Any, Any], bool], literals: list[Literal], operand: Callable[[list], Any]
) -> Test:
    """Build the test of one field. `operand` turns the literals into the value that `compare` takes."""
    kind, exact = _kind(literals[0]), operand(literals)
    operands: dict[type, Any] = {kind: exact}
    if kind is float:
        doubles = [float(each) if isinstance(each, Decimal) else each for each in literals]
        with np.errstate(over="ignore"):
            singles = np.array([float(Decimal(each)) for each in literals], np.float32).tolist()
        operands = {int: exact, Decimal: exact, float: operand(doubles), Float32: operand(singles)}

    @functools.cache
    def moments(clock: type[datetime | time]) -> tuple[bool, Any]:
        """Whether the literals name a time zone, and their operand."""
        zoned, counts = zip(*(_parsed_moment(str(each), clock, name) for each in literals), strict=True)
        if len(set(zoned)) > 1:
            raise RowProblem(f"--where compares {name!r} with a list in which only some times have a time zone")
        return zoned[0], operand(list(counts))

    def test(values: Sequence[Any]) -> bool | None:
        value = get(values)
        if type(value) not in operands and not _is_null(value):
            value = _as_kind(value, kind, name)
        if _is_null(value):
            return None
        if type(value) in operands:
            return compare(value, operands[type(value)])
        if operand is tuple:
            raise RowProblem(f"{name!r} holds a date or a time, which --where can only compare, as by >= or <")
        is_zoned, other = moments(time if isinstance(value, time) else datetime)
        if is_zoned and value.utcoffset() is None:
            raise RowProblem(f"{name!r} has no time zone, and --where compares it with a time that has one")
        return compare(_nanoseconds(value, is_zoned), other)

    return test


def _kind(literal: Literal) -> type:
    """Return a literal's type, with `float` standing for every number."""
    return type(literal) if isinstance(literal, bool | str) else float


def _is_null(value: Any) -> bool:
    return value is None or (not isinstance(value, _SIZED) and value != value)


def _as_kind(value: Any, kind: type, name: str) -> Any:
    """The value as a plain Python value that a literal of this kind can be compared with."""
    if isinstance(value, np.number | np.bool_):
        value = Float32(value) if isinstance(value, np.float32) else value.item()
    if kind is str and isinstance(value, date | time):
        return value if isinstance(value, datetime | time) else datetime.combine(value, time())
    for plain in (Float32, float, int) if kind is float else (kind,):
        if isinstance(value, plain) and isinstance(value, bool) == (kind is bool):
            return plain(value)
    if isinstance(value, Untyped):
        with contextlib.suppress(ValueError, KeyError):
            return _number(value) if kind is float else {"true": True, "false": False}[value.strip().lower()]
    held = repr(value[:40]) if isinstance(value, Untyped) else describe(value)
    advice = " (write a date or a time in quotes, in ISO form)" if isinstance(value, date | time) else ""
    raise RowProblem(f"{name!r} holds {held}, and --where compares it with {describe(kind())}{advice}")


def _number(cell: str) -> int | float:
    try:
        return int(cell)
    except ValueError:
        return float(cell)


def _parsed_moment(text: str, clock: type[datetime | time], name: str) -> tuple[bool, int | Decimal]:
    """Whether ISO text names a time zone, and its nanoseconds."""
    try:
        moment = clock.fromisoformat(text)
    except ValueError:
        what, example = ("time", "18:30:00") if clock is time else ("date", "2020-01-31' or '2020-01-31T18:30:00")
        raise RowProblem(
            f"{name!r} holds a {what}, and --where compares it with {text!r}, which is not a {what} such as '{example}'"
        ) from None
    finer = _PAST_MICROSECONDS.search(text)  # digits that Python's types have no room for
    is_zoned = moment.utcoffset() is not None
    return is_zoned, _nanoseconds(moment, is_zoned) + (Decimal(f"0.{finer[1]}") * 1000 if finer else 0)


def _nanoseconds(moment: datetime | time, in_utc: bool) -> int:
    """Count nanoseconds since a fixed start: in UTC, or else by the clock of the moment's own time zone."""
    days = moment.toordinal() if isinstance(moment, datetime) else 0
    since = timedelta(days, moment.second, moment.microsecond, minutes=moment.minute, hours=moment.hour)
    since -= (in_utc and moment.utcoffset()) or timedelta()
    return since // timedelta(microseconds=1) * 1000 + getattr(moment, "nanosecond", 0)
