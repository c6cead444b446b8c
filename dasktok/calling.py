"""What makes a public function feel like Python: keywords that `help()` shows, and advice that names keywords.

Messages are written once, for the command line, and respelt on their way out to a caller in Python.
"""

import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from dasktok.core.markup import python_quoted
from dasktok.display.scope import spelling
from dasktok.errors import UsageError
from dasktok.options import OPTIONS, suggestion
from dasktok.options.option import switch

P = ParamSpec("P")
T = TypeVar("T")

KEPT = "Finished work is kept: run the same call again to go on."
_PHRASES = {
    "same command": "same call",
    "same flags": "same arguments",
    "as a flag": "as a keyword",
    "on the command line": "as a keyword",
}
_ADVICE = re.compile(
    r"""(?<!\w)'[^'\n]*'(?!\w) | "[^"\n]*"  # the user's own text
    | `dasktok\ (?P<command>\w+)` | `[^`\n]*`
    | (?<![^\s(])--(?P<flag>[a-z]+(?:-[a-z]+)*)(?![\w=/]|[-.]\w)(?=\ (?P<word>'[^'\s]*'|\w(?:[\w,.%-]*[\w%])?)|)
      (?P<value>\ (?P=word))?
    | """
    + "|".join(map(re.escape, _PHRASES)),
    re.VERBOSE,
)
_switches = {name for name, option in OPTIONS.items() if option.read is switch}
_keywords = set(OPTIONS)  # each public function adds its own


def for_python(message: str) -> str:
    """
    >>> for_python("Add --overwrite or --format olmo, or choose another --output-prefix.")
    'Add overwrite=True or format="olmo", or choose another `output_prefix`.'
    """
    return _ADVICE.sub(_respelt, message)


def _respelt(found: re.Match[str]) -> str:
    if found["command"]:
        return f"`dasktok.{found['command']}`"
    name, rest = (found["flag"] or "").replace("-", "_"), found["value"] or ""
    if name in _keywords and found.string.startswith(":", found.end("flag")):  # a label, and no advice
        return f"`{name}`"
    if name in _switches:
        return f"{name}=True{rest}"
    if name.removeprefix("no_") in _switches:
        return f"{name.removeprefix('no_')}=False{rest}"
    if name not in _keywords:
        return _PHRASES.get(found[0], found[0])
    if rest and found.string.startswith("?", found.end()):  # as in "Did you mean --columns Text?"
        return f"{name}={python_quoted(found['word'])}"
    value = _literal(name, found["word"]) if rest else None
    return f"{name}={value}" if value else f"`{name}`{rest}"


def _literal(name: str, word: str) -> str | None:
    """The word after a flag as Python has it, if it is the flag's value and not the rest of the sentence."""
    if word.startswith("'"):
        return word
    if re.fullmatch(r"\d[\d,_]*(\.\d+)?(e-?\d+)?", word):
        return word.replace(",", "_")
    return f'"{word}"' if name in OPTIONS and _takes(name, word) and not _takes(name, "any-word") else None


def _takes(name: str, word: str) -> bool:
    try:
        OPTIONS[name].read(word)
    except (ValueError, OverflowError):
        return False
    return True


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Where the function has `**options: Unpack[...]`, its signature and docstring list each of those keywords."""
    own = inspect.signature(function)
    *first, last = own.parameters.values()
    typed = typing.get_args(last.annotation)[0].__annotations__ if last.kind is last.VAR_KEYWORD else {}
    kinds = {name: each.__forward_arg__ for name, each in typed.items()}
    in_order = sorted(kinds, key=[*OPTIONS, *kinds].index)
    more = [
        inspect.Parameter(
            name, last.KEYWORD_ONLY, default=False if kinds[name] == "bool" else None, annotation=kinds[name]
        )
        for name in in_order
    ]
    signature = own.replace(parameters=[*first, *more, last.replace(annotation=last.empty) if more else last])
    known = [name for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD]
    # An option of another function is refused further on, with better advice.
    passed = {*known, *(name for each in OPTIONS.values() for name in (each.name, *each.aliases) if "config" in kinds)}
    _keywords.update(known)
    _switches.update(name for name, each in signature.parameters.items() if each.default is False)

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in passed:
                error = UsageError if "config" in kinds else TypeError
                raise error(f"dasktok.{function.__name__} has no option {name}.{suggestion(name, known)}")
        try:
            with spelling(for_python):
                return function(*arguments, **keywords)
        except KeyboardInterrupt as interrupt:
            if function.__name__ in ("tokenize", "merge", "stage"):
                interrupt.add_note(KEPT)
                interrupt._render_traceback_ = lambda: [f"Interrupted. {KEPT}"]  # type: ignore[attr-defined]
            raise

    call.__signature__ = signature  # type: ignore[attr-defined]
    if "config" in kinds:
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *map(_described, in_order)])
    return call


def _described(name: str) -> str:
    text = for_python(OPTIONS[name].help) if name in OPTIONS else "the settings file (./dasktok.yaml)"
    return textwrap.fill(f"{name}: {text}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)
