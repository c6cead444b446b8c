"""Prints `dasktok/options/keywords.py`, for `make docs`. An editor runs no code, so it needs them spelt out."""

import inspect
from collections.abc import Iterable, Mapping

from dasktok.dataset.inspect import stream_examples
from dasktok.options import BUILD_OPTIONS, FIND_OPTIONS, MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS, groups, option
from dasktok.options.job import MERGE_INPUT

HEAD = '''"""The public functions' keywords, for editors. `make docs` writes this file from `groups.py`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypedDict

Name = str | os.PathLike[str]'''

# What each reader takes in Python. The others take text.
KINDS = {
    option.switch: "bool",
    option.texts: "str | Sequence[str]",
    option.assignments: "Mapping[str, Any] | Sequence[str]",
    option.function: "str | Callable[..., Any]",
    option.weights: "Sequence[float | str]",
    option.epochs: "float | str | Sequence[float | str]",
    groups.packing: "bool | str",
    **dict.fromkeys((option.positive, option.natural), "int"),
    **dict.fromkeys((option.size, option.number_or_share), "int | str"),
    **dict.fromkeys((option.whole_count, option.fraction), "float | str"),
    option.seconds: "float",
}


def _kind(name: str) -> str:
    if name in ("cluster", "tokenizer"):  # these also take an object: a running cluster, or a loaded tokenizer
        return "Any"
    kind = KINDS.get(OPTIONS[name].read, "str")
    return f"{kind.replace('str', 'Name') if OPTIONS[name].is_address else kind} | None"


def _of_options(names: Iterable[str]) -> dict[str, str]:
    return {name: _kind(name) for name in names if name != "input"}


def _typed_dict(name: str, kinds: Mapping[str, str], base: str = "TypedDict") -> str:
    return "\n    ".join([f"class {name}({base}, total=False):", *(f"{key}: {kind}" for key, kind in kinds.items())])


def source() -> str:
    def after(names: Iterable[str], *earlier: str) -> dict[str, str]:
        return _of_options(name for name in names if name not in earlier)

    shared = [name for name in MERGE_OPTIONS + MERGE_INPUT if name in TOKENIZE_OPTIONS]
    parameters = inspect.signature(stream_examples).parameters.values()
    inspecting = {
        each.name: inspect.formatannotation(each.annotation).replace("collections.abc.", "").replace("typing.", "")
        for each in parameters
        if each.kind is each.KEYWORD_ONLY
    }
    classes = [
        _typed_dict("ClusterKeywords", _of_options(FIND_OPTIONS) | {"config": "Name | None"}),
        _typed_dict("_RunKeywords", after(shared, *FIND_OPTIONS), "ClusterKeywords"),
        _typed_dict("MergeKeywords", after(MERGE_OPTIONS, *shared), "_RunKeywords"),
        _typed_dict("JobKeywords", after(TOKENIZE_OPTIONS, *shared), "_RunKeywords"),
        _typed_dict("BuildKeywords", after(BUILD_OPTIONS, *FIND_OPTIONS), "ClusterKeywords"),
        _typed_dict("InspectKeywords", inspecting),
    ]
    return "\n\n\n".join([HEAD, *classes])


if __name__ == "__main__":
    print(source())
