"""Messages, calls and tools in every way that they are stored, brought to one form.

A message has `role` and `content`, which is text, or for a tool's reply any JSON value. An answer may also have
`reasoning_content`, and `tool_calls`, each `{type, function: {name, arguments}}`. Other keys stay as they are.
"""

import contextlib
import json
from typing import Any

from dasktok.sources.readers.values import RowProblem, describe

Message = dict[str, Any]

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython", "environment")},
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
}
REASONING = ("reasoning_content", "thinking", "reasoning")
WEIGHTS = ("weight", "loss", "train", "trainable")
MEDIA = ("images", "audios", "videos", "image", "audio", "video")
IS_CONTEXT = "dasktok_context"  # the key that a message has, until its row is complete, if it is no target
_TEXT_PARTS, _THINKING_PARTS = ("text", "input_text", "output_text"), ("thinking", "reasoning")
_PLAIN_ROLES = frozenset(("system", "user", "assistant"))


class Padded(dict[str, Any]):
    """An object from a table, which gives every row the keys of all rows, and fills in nulls."""


def unpadded(value: Any) -> Any:
    if isinstance(value, dict):
        is_padded = isinstance(value, Padded)
        return {key: unpadded(own) for key, own in value.items() if own is not None or not is_padded}
    return list(map(unpadded, value)) if isinstance(value, list | tuple) else value


def parsed(value: Any) -> Any:
    """For a place that holds a list or an object, which may be stored as its JSON text, even twice over."""
    if isinstance(value, str) and (value.lstrip()[:1] in ("[", "{", '"') or value.strip() == "null"):
        with contextlib.suppress(ValueError):
            return inner if isinstance(inner := parsed(json.loads(value)), list | dict | None) else value
    return value


def is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


def is_false(value: Any) -> bool:
    return str(value).strip().lower() in ("false", "0", "0.0")


def records(value: Any) -> Any:
    """A list of objects may be one object alone, or an object of equally long lists."""
    if isinstance(value := parsed(value), dict):
        columns = {key: own for key, own in value.items() if own is not None}
        if columns and all(isinstance(own, list) for own in columns.values()):
            if len(set(map(len, columns.values()))) > 1:
                raise RowProblem("is an object of lists that differ in length")
            return [Padded(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [value] if columns else []
    return list(value) if isinstance(value, tuple) else value


def message_of(item: Any) -> Message:
    """Its problems go on from the words "message 2"."""
    if isinstance(item, dict) and len(item) == 2 and type(role := item.get("role")) is type(item.get("content")) is str:
        if role in _PLAIN_ROLES:
            return item
    elif not isinstance(item := parsed(item), dict):
        raise RowProblem(f"is {describe(item)}, not an object")
    rest = {key: value for key, value in unpadded(item).items() if value is not None}
    if not isinstance(speaker := rest.pop("role" if "role" in rest else "from", None), str):
        raise RowProblem("has no `role`")
    name, content = speaker.strip().lower(), rest.pop("content" if "content" in rest else "value", None)
    role = ROLES.get(name, speaker)
    if media := next((key for key in MEDIA if not is_absent(parsed(rest.get(key)))), None):
        raise RowProblem(f"has `{media}`, which tokens cannot hold")
    stored = [rest.pop(key, None) for key in ("tool_calls", "function_call")]
    if name == "function_call" and content:
        stored, content = [*stored, content], ""
    calls = [_call(each) for own in stored for each in _listed(own, "tool calls")]
    thoughts = [rest.pop(key) for key in REASONING if key in rest]
    content, thinking = _content(content, role)
    thinking = next(filter(None, [*thoughts, thinking]), "")
    if content is None and not (calls or thinking):
        raise RowProblem("has no `content`")
    if not isinstance(thinking, str):
        raise RowProblem(f"has {describe(thinking)} as its reasoning, not text")
    weights = {key: rest.pop(key) for key in WEIGHTS if key in rest}
    is_context = role == "assistant" and any(map(_is_zero, weights, weights.values()))
    more = {"reasoning_content": thinking, "tool_calls": calls, IS_CONTEXT: is_context}
    return {"role": role, "content": "" if content is None else content, **rest} | {
        key: own for key, own in more.items() if own
    }


def _is_zero(key: str, value: Any) -> bool:
    if not is_false(value) and str(value).strip().lower() not in ("true", "1", "1.0", ""):
        raise RowProblem(f"has {str(value)[:20]} as its `{key}`, and a mask holds only 0 and 1")
    return is_false(value)


def _content(content: Any, role: str) -> tuple[Any, str]:
    """The content, and the thinking that stood among its parts."""
    if isinstance(content, str | None):
        return content, ""
    if role in ("tool", "ipython") and not (isinstance(content, list) and content and all(map(_is_part, content))):
        return content, ""
    if not isinstance(parts := records(content), list):
        raise RowProblem(f"has {describe(content)} as its `content`, not text")
    texts: dict[bool, list[str]] = {False: [], True: []}
    for part in parts:
        own = {"text": part} if isinstance(part, str) else part if isinstance(part, dict) else {"type": describe(part)}
        kind = own.get("type") or "text"
        said = [own[key] for key in ("text", "value", *_THINKING_PARTS) if isinstance(own.get(key), str)]
        if kind not in (*_TEXT_PARTS, *_THINKING_PARTS) or not said or any(map(own.get, MEDIA)):
            raise RowProblem(f"has a part with the type {kind!r}, and only parts with a `text` can be tokenized")
        texts[kind in _THINKING_PARTS].append(next(filter(None, said), ""))
    return "".join(texts[False]), "".join(texts[True])


def _is_part(value: Any) -> bool:
    """Within a tool's reply, which may also be any other list of objects."""
    kind = value.get("type") if isinstance(value, dict) else None
    return isinstance(kind, str) and (kind in _TEXT_PARTS or any(word in kind for word in MEDIA))


def _listed(value: Any, what: str) -> list[dict[str, Any]]:
    items = (
        [] if is_absent(value := records(value)) else list(map(parsed, value)) if isinstance(value, list) else [value]
    )
    if not all(isinstance(each, dict) for each in items):
        raise RowProblem(f"has {what} that are not a list of objects, or the JSON of one")
    return [{key: own for key, own in unpadded(each).items() if own is not None} for each in items]


def _nested(outer: dict[str, Any], own_keys: tuple[str, ...]) -> dict[str, Any]:
    """A call or a tool, as `{type, function}`. It may be stored as the function alone."""
    if "function" not in outer:
        function = {key: value for key, value in outer.items() if key not in own_keys}
        outer = {key: outer[key] for key in own_keys if key in outer} | {"function": function}
    if not isinstance(function := parsed(outer["function"]), dict) or not isinstance(function.get("name"), str):
        raise RowProblem("has a function with no `name`")
    return ({} if "type" in outer else {"type": "function"}) | outer | {"function": function}


def _call(stored: dict[str, Any]) -> dict[str, Any]:
    function = dict((call := _nested(stored, ("id", "type")))["function"])
    if "arguments" not in function and "parameters" in function:
        function["arguments"] = function.pop("parameters")
    function["arguments"] = {} if is_absent(arguments := parsed(function.get("arguments"))) else arguments
    return call | {"function": function}


def tools_of(value: Any) -> list[dict[str, Any]]:
    """A tool of another type than a function, such as a code interpreter, stays as it is."""
    return [_tool(each) if each.keys() & {"function", "name"} else each for each in _listed(value, "tools")]


def _tool(stored: dict[str, Any]) -> dict[str, Any]:
    function = (tool := _nested(stored, ("type",)))["function"]
    return tool | {"function": {key: parsed(own) if key == "parameters" else own for key, own in function.items()}}
