"""Converts a row of any chat shape to one form. The form is JSON text, so it travels like any other text.

The form is {"messages": [...]}, or {"prompt": ..., "completion": ...} for a row that takes no template. Beside the
messages there may be "tools", "variables" (for the template), "first" (the first message that may be a target) and
"context" (the positions of answers that are not targets).

A message has `role` and `content`, which is text, or for a tool's reply any JSON value. An answer may also have
`reasoning_content`, and `tool_calls`, each `{type, function: {name, arguments}}`. Other keys stay as they are.
"""

import contextlib
import json
import math
from collections.abc import Collection, Iterator
from typing import Any

import msgspec

from dasktok.sources.values import ABSENT, Row, RowProblem, describe, lookup

MEDIA = ("images", "audios", "videos", "image", "audio", "video")
SHAPES = ("messages", "conversations", "prompt", "completion", "instruction", "input", "output", "chosen", "rejected")
COLUMNS = (*SHAPES, "system", "history", "tools", "functions", "chat_template_kwargs", "label", "kto_tag", *MEDIA)
_BESIDE_MESSAGES = frozenset(COLUMNS) - {"messages"}
Message = dict[str, Any]
CALLING_ROLES = ("function_call", "tool_call")  # an answer whose text is the JSON of its calls
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython", "environment")},
    "human": "user",
    "gpt": "assistant",
    "model": "assistant",
    **dict.fromkeys(CALLING_ROLES, "assistant"),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
}
REASONING = ("reasoning_content", "thinking", "reasoning")
WEIGHTS = ("weight", "loss", "train", "trainable")
_TOOL_KEYS = ("function_calls", "tool_responses", "functions", "tools")  # of a message; they stay unless empty
IS_CONTEXT = "dasktok_context"  # the key that a message has, until its row is complete, if it is no target
_TEXT_PARTS, _THINKING_PARTS = ("text", "input_text", "output_text"), ("thinking", "reasoning")
_PLAIN_ROLES = frozenset(("system", "user", "assistant"))


def _spelt(value: object) -> str:
    if isinstance(value, bytes):
        raise RowProblem("a message holds binary data")
    return str(value)  # such as a time, in a key that the template does not print


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_spelt).encode


def conversation(row: Row, column: str | None) -> str:
    """Convert a row to a conversation's JSON. `column` holds the messages; without it, the row's keys decide."""
    try:
        if not column and _BESIDE_MESSAGES.isdisjoint(row) and not is_absent(row.get("messages")):
            messages = _messages(row["messages"], "messages")
            if all(len(each) == 2 and type(each["content"]) is str for each in messages):
                return _as_json({"messages": messages})
        return _encode(_shaped({key: None if _is_nan(own) else own for key, own in row.items()}, column))
    except (RecursionError, TypeError) as error:
        raise RowProblem(f"the conversation is not JSON ({error})") from None


def _as_json(texts: dict[str, Any]) -> str:
    """Encode an object that holds only strings. It gives the same as `_encode`, several times as fast."""
    try:
        return msgspec.json.encode(texts).decode()
    except UnicodeEncodeError:
        return _encode(texts)


def suggests_chat(names: Collection[str]) -> bool:
    """Whether a table with these columns looks like one of conversations."""
    shapes = ({"messages"}, {"conversations"}, {"prompt", "completion"}, {"instruction", "output"})
    return any(shape <= set(names) for shape in shapes)


def _shaped(row: Row, column: str | None) -> dict[str, Any]:
    _refuse_what_teaches_otherwise(row, column)
    whole = None if column else next((name for name in SHAPES[:2] if not is_absent(records(row.get(name)))), None)
    prompt, answers = _sides(row, column or whole)
    if prompt or not column:
        _refuse_turns_left_out(row, whole, [prompt, answers])
    system, variables = _text(row, "system"), _variables(row)
    try:
        tools = [tool for own in (row.get("tools"), row.get("functions")) for tool in tools_of(own)]
        tools = tools or tools_of(variables.pop("tools", None))
    except RowProblem as reason:
        raise RowProblem(f"it {reason}") from None
    if isinstance(prompt, str) and isinstance(answers, str):
        if system or tools:
            raise RowProblem(
                "its prompt and completion are texts, which take no template, so its "
                f"`{'system' if system else 'tools'}` would be lost (make messages of them with --transform)"
            )
        return {"prompt": prompt, "completion": answers}
    prompt = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    messages = [*prompt, *([{"role": "assistant", "content": answers}] if isinstance(answers, str) else answers)]
    opening = [{"role": "system", "content": system}] if system else []
    opening = [] if messages[:1] == opening else opening
    messages = opening + messages
    context = [at for at, each in enumerate(messages) if each.pop(IS_CONTEXT, False)]
    more = {"tools": tools, "variables": variables, "first": prompt and len(opening + prompt), "context": context}
    return {"messages": messages} | {key: own for key, own in more.items() if own}


def _refuse_what_teaches_otherwise(row: Row, column: str | None) -> None:
    if media := next((key for key in MEDIA if not is_absent(unpadded(parsed(row.get(key))))), None):
        raise RowProblem(f"it has `{media}`, which tokens cannot hold, so its answer would be trained without them")
    label = row.get("kto_tag", row.get("label"))
    # The number 0 may be a class, except in the shape that TRL's KTO takes.
    if is_false(label) and (str(label).strip().lower() == "false" or row.get("completion") is not None):
        raise RowProblem("its label is false, which marks an answer to avoid (keep the others with --where)")
    if not column and not (is_absent(row.get("chosen")) and is_absent(row.get("rejected"))):
        try:
            _shaped(row, "chosen")
            advice = "to train on the chosen answers, give --columns chosen"
        except RowProblem:
            advice = "to train on the chosen answers, make messages of them and their prompt with --transform"
        raise RowProblem(f"it is a preference pair, with `chosen` and `rejected` ({advice})")


def _refuse_turns_left_out(row: Row, whole: str | None, taken: Any) -> None:
    """Refuse turns that lie beside the conversation. A column that only repeats some of it loses nothing.

    `whole` is the column of messages, if the row's keys chose one.
    """
    for name in ("history", "completion") if whole else ("history",):
        texts = list(_texts_in(parsed(row.get(name))))
        said = "\n".join(_texts_in(taken)) if texts else ""
        if not all(text.strip() in said for text in texts):
            alone = f", or give --columns {whole} to take that alone" if whole else ""
            raise RowProblem(f"its `{name}` would be lost (make messages of it with --transform{alone})")


def _texts_in(value: Any) -> Iterator[str]:
    """Yield the texts of turns, however they are nested, without their roles."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts_in([own for key, own in value.items() if key not in ("role", "from", "type")])
    elif isinstance(value, list | tuple):
        yield from (text for own in value for text in _texts_in(own))


def _sides(row: Row, column: str | None) -> tuple[list[Message] | str, list[Message] | str]:
    """Split a row into its prompt, which is only context, and the rest of the conversation."""
    if column in ("chosen", "rejected", "completion"):
        return _answering(row, column)
    if column:
        return [], _messages(lookup(row, column), column)
    if row.get("prompt") is not None and row.get("completion") is not None and (row["prompt"] or row["completion"]):
        return _answering(row, "completion")
    if row.get("instruction") is not None and row.get("output") is not None:
        return [], [*_alpaca_question(row), {"role": "assistant", "content": _text(row, "output")}]
    filled = [repr(key) for key, value in row.items() if not is_absent(value)]
    raise RowProblem(
        "it has no conversation: --chat takes `messages`, `conversations`, `prompt` with `completion`, or "
        f"`instruction` with `output`, and it has {', '.join(filled[:12]) or 'none of them'} "
        "(name another column of messages with --columns)"
    )


def _answering(row: Row, column: str) -> tuple[list[Message] | str, list[Message] | str]:
    """Return the row's prompt and the answers in `column`. The prompt is empty if the column includes it."""
    answers = _text_or_messages(row.get(column, ABSENT), column)
    if isinstance(answers, list) and answers[0]["role"] != "assistant" and column != "completion":
        return [], answers
    name = next((name for name in ("prompt", *SHAPES[:2]) if not is_absent(row.get(name))), "prompt")
    if is_absent(row.get(name)) and not is_absent(row.get("instruction")):
        return _alpaca_question(row), answers
    if row.get(name) is None:
        raise RowProblem(f"{column!r} holds only an answer, and the row has no `prompt`")
    prompt = _text_or_messages(row[name], name)
    if isinstance(prompt, str) and isinstance(row[column], str):  # a text may be JSON that looks like messages
        return prompt, row[column]
    return prompt, answers


def _text_or_messages(value: Any, column: str) -> list[Message] | str:
    if isinstance(value, str):
        try:
            return _messages(value, column)
        except RowProblem:
            return value
    return _messages(value, column)


def _messages(value: Any, column: str) -> list[Message]:
    if value is ABSENT:
        raise RowProblem(f"it has no {column!r}")
    messages: list[Message] = []
    try:
        items = records(value)
    except RowProblem as reason:
        raise RowProblem(f"{column!r} {reason}") from None
    if not isinstance(items, list) or not items:
        raise RowProblem(f"{column!r} holds {'no message' if items == [] else describe(items)}, not a list of messages")
    try:
        messages.extend(map(message_of, items))
    except RowProblem as reason:
        raise RowProblem(f"message {len(messages) + 1} of {column!r} {reason}") from None
    return messages


def _variables(row: Row) -> dict[str, Any]:
    if is_absent(variables := unpadded(parsed(row.get("chat_template_kwargs")))):
        return {}
    if not isinstance(variables, dict):
        raise RowProblem(f"'chat_template_kwargs' holds {describe(variables)}, not an object")
    return {name: own for name, own in variables.items() if own is not None}


def _text(row: Row, column: str) -> str:
    if not isinstance(value := row.get(column), str | None):
        raise RowProblem(f"{column!r} holds {describe(value)}, not text")
    return value or ""


def _alpaca_question(row: Row) -> list[Message]:
    """Build the messages of an Alpaca row up to its question, with its `history` first."""
    history = unpadded(parsed(row.get("history"))) or []
    if not isinstance(history, list) or any(
        not isinstance(own, list) or [*map(type, own)] != [str, str] for own in history
    ):
        raise RowProblem("'history' is not a list of pairs of texts")
    texts = [text for pair in history for text in pair]
    texts.append("\n".join(filter(None, (_text(row, "instruction"), _text(row, "input")))))
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


class Padded(dict[str, Any]):
    """An object from a table, which gives every row the keys of all rows, and fills in nulls."""


def unpadded(value: Any) -> Any:
    if isinstance(value, dict):
        is_padded = isinstance(value, Padded)
        return {key: unpadded(own) for key, own in value.items() if own is not None or not is_padded}
    return list(map(unpadded, value)) if isinstance(value, list | tuple) else value


def parsed(value: Any) -> Any:
    """Decode a list or an object that is stored as JSON text, even twice over. Any other value stays as it is."""
    if isinstance(value, str) and (value.lstrip()[:1] in ("[", "{", '"') or value.strip() == "null"):
        with contextlib.suppress(ValueError):
            return inner if isinstance(inner := parsed(json.loads(value)), list | dict | None) else value
    return value


def is_absent(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | tuple | dict) and not value)


def _is_nan(value: Any) -> bool:
    """Whether the value is the NaN that pandas writes for a missing one."""
    return isinstance(value, float) and math.isnan(value)


def is_false(value: Any) -> bool:
    return str(value).strip().lower() in ("false", "0", "0.0")


def records(value: Any) -> Any:
    """Return a list of objects. It may be stored as one object alone, or as an object of equally long lists."""
    if isinstance(value := parsed(value), dict):
        columns = {key: own for key, own in value.items() if own is not None}
        if columns and all(isinstance(own, list) for own in columns.values()):
            if len(set(map(len, columns.values()))) > 1:
                raise RowProblem("is an object of lists that differ in length")
            return [Padded(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return [value] if columns else []
    return list(value) if isinstance(value, tuple) else value


def message_of(item: Any) -> Message:
    """Convert one stored message. The text of its RowProblem continues the words "message 2"."""
    if isinstance(item, dict) and len(item) == 2 and type(role := item.get("role")) is type(item.get("content")) is str:
        if role in _PLAIN_ROLES:
            return item
    elif not isinstance(item := parsed(item), dict):
        raise RowProblem(f"is {describe(item)}, not an object")
    rest = {key: value for key, value in unpadded(item).items() if value is not None and not _is_nan(value)}
    if not isinstance(speaker := rest.pop("role" if "role" in rest else "from", None), str):
        raise RowProblem("has no `role`")
    name, content = speaker.strip().lower(), rest.pop("content" if "content" in rest else "value", None)
    role = ROLES.get(name, speaker)
    if is_absent(content) and rest.get("refusal"):  # where OpenAI puts the words of an answer that declines
        content = rest.pop("refusal")
    if media := next((key for key in MEDIA if not is_absent(parsed(rest.get(key)))), None):
        raise RowProblem(f"has `{media}`, which tokens cannot hold")
    for key in rest.keys() & _TOOL_KEYS:
        if is_absent(parsed(rest[key])):
            del rest[key]
    stored = [rest.pop(key, None) for key in ("tool_calls", "function_call")]
    if name in CALLING_ROLES and content:
        stored, content = [*stored, content], ""
    calls = [_call(each) for own in stored for each in _listed(own, "tool calls")]
    thoughts = [rest.pop(key) for key in REASONING if key in rest]
    content, thinking = _content(content, role)
    thinking = next(filter(None, [*thoughts, thinking]), "")
    if content is None and not (calls or thinking or rest.keys() & _TOOL_KEYS):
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
    """Return a message's content, and any reasoning that was stored among its parts."""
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
    """Whether an item of a tool's reply is a content part. A reply may also be any other list of objects."""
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
    """Convert a call or a tool to `{type, function}`. It may be stored as the function alone."""
    if "function" not in outer:
        function = {key: value for key, value in outer.items() if key not in own_keys}
        outer = {key: outer[key] for key in own_keys if key in outer} | {"function": function}
    if not isinstance(function := parsed(outer["function"]), dict) or not isinstance(function.get("name"), str):
        raise RowProblem("has a function with no `name`")
    return ({} if "type" in outer else {"type": "function"}) | outer | {"function": function}


def _call(stored: dict[str, Any]) -> dict[str, Any]:
    function = dict((call := _nested(stored, ("id", "type")))["function"])
    if key := next(
        (key for key in ("arguments", "parameters", "args", "input") if function.get(key) is not None), None
    ):
        function["arguments"] = function[key] if key == "arguments" else function.pop(key)
    function["arguments"] = {} if is_absent(arguments := parsed(function.get("arguments"))) else arguments
    return call | {"function": function}


def tools_of(value: Any) -> list[dict[str, Any]]:
    """Convert a row's tools. A tool that is not a function, such as a code interpreter, stays as it is."""
    return [_tool(each) if each.keys() & {"function", "name"} else each for each in _listed(value, "tools")]


def _tool(stored: dict[str, Any]) -> dict[str, Any]:
    function = (tool := _nested(stored, ("type",)))["function"]
    return tool | {"function": {key: parsed(own) if key == "parameters" else own for key, own in function.items()}}
