"""What every public function does for its caller: it lists and checks its keywords, and its advice names keywords."""

import functools
import inspect
import json
import os
import textwrap
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from dasktok.core.stored import hashed
from dasktok.display.scope import spelling
from dasktok.errors import CallError, UsageError, explain_interrupt
from dasktok.options import OPTIONS, suggestion
from dasktok.options.spelling import for_python
from dasktok.stores import store_for

P = ParamSpec("P")
T = TypeVar("T")

KEPT = "Finished work is kept: run the same call again to go on."
SAVE_IT = "Call its save_pretrained, and give `tokenizer` that folder."


def public(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a public function. Its signature and docstring then list each keyword of `**options: Unpack[...]`."""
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

    @functools.wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        for name in keywords:
            if name not in passed:
                raise CallError(f"dasktok.{function.__name__} has no option {name}.{suggestion(name, known)}")
        try:
            own.bind(*arguments, **keywords)
        except TypeError as error:
            raise CallError(f"Wrong call: {error}. Call it as {_usage(function.__name__, signature)}.") from None
        if hasattr(keywords.get("tokenizer"), "save_pretrained"):
            keywords["tokenizer"] = _saved(keywords["tokenizer"])
        try:
            with spelling(for_python):
                return function(*arguments, **keywords)
        except KeyboardInterrupt as interrupt:
            if function.__name__ in ("tokenize", "merge", "stage", "build"):
                explain_interrupt(interrupt, KEPT)
            raise

    call.__signature__ = signature  # type: ignore[attr-defined]
    if "config" in kinds:
        call.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *map(_described, in_order)])
    return call


def _usage(name: str, signature: inspect.Signature) -> str:
    """A function's positional parameters and its first few keywords, such as `dasktok.show(dataset, doc=...)`."""
    parameters = signature.parameters.values()
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    usual = [each for each in keywords if each not in ("client", "storage_options")]
    shown = [each for each in ("tokenizer", "output_prefix") if each in usual] if "config" in usual else usual[:3]
    return f"dasktok.{name}({', '.join([*positional, *(f'{each}=...' for each in shown)])}), with each option by name"


def _described(name: str) -> str:
    text = for_python(OPTIONS[name].help) if name in OPTIONS else "the settings file (./dasktok.yaml)"
    return textwrap.fill(f"{name}: {text}", 116, initial_indent=" " * 4, subsequent_indent=" " * 8)


def _saved(tokenizer: Any) -> str:
    """Save a tokenizer object of `transformers` in a folder named after its content, and return that folder.

    `save_pretrained` would not do. Its files record how the object was loaded and last called, and most classes build
    their pipeline anew when they are loaded, which would undo the user's changes to it.
    """
    from dasktok.tokenizers.backend import Backend
    from dasktok.tokenizers.pretrained import backend_spec, has_own_code, load_pretrained
    from dasktok.tokenizers.probe import first_difference, probe, probe_texts

    if has_own_code(tokenizer) or not (spec := backend_spec(tokenizer)):
        raise UsageError(f"This {type(tokenizer).__name__} does not run as a tokenizer.json. {SAVE_IT}")
    backend = Backend(spec)
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **tokenizer.special_tokens_map}
    for name in ("chat_template", "split_special_tokens", "sanitize_control_tokens", "chat_control_tokens"):
        if value := getattr(tokenizer, name, None):
            config[name] = value
    files = {"tokenizer.json": backend.spec(), "tokenizer_config.json": json.dumps(config, sort_keys=True).encode()}
    cache = os.path.abspath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    folder = Path(cache, "dasktok", "saved-tokenizers", hashed(files)[:16])
    for name, data in files.items():
        store_for(path := str(folder / name)).write(path, [data])

    def ids_of(each: Any) -> list[list[int] | None]:
        return probe(lambda text: each(text, verbose=False)["input_ids"], texts)

    texts = probe_texts(backend.added_tokens())
    if text := first_difference(texts, ids_of(tokenizer), ids_of(load_pretrained(str(folder), False))):
        raise UsageError(f"This {type(tokenizer).__name__} and its tokenizer.json differ on {text}. {SAVE_IT}")
    return str(folder)
