"""Rows of every chat shape, brought to one. It is JSON, so that a conversation travels as any other text does.

{"messages": [...]}, and where a row has them: "tools"; "variables", for the template; "first", the first message that
may be a target; and "context", the numbers of answers that are none. Or, with no template: {"prompt", "completion"}.
"""

import json
from collections.abc import Collection
from typing import Any

import msgspec

from dasktok.sources.readers.messages import (
    IS_CONTEXT,
    MEDIA,
    Message,
    is_absent,
    is_false,
    message_of,
    parsed,
    records,
    tools_of,
    unpadded,
)
from dasktok.sources.readers.values import ABSENT, Row, RowProblem, describe, lookup

SHAPES = ("messages", "conversations", "prompt", "completion", "instruction", "input", "output", "chosen", "rejected")
COLUMNS = (*SHAPES, "system", "history", "tools", "functions", "chat_template_kwargs", "label", "kto_tag", *MEDIA)
_BESIDE_MESSAGES = frozenset(COLUMNS) - {"messages"}


def _spelt(value: object) -> str:
    if isinstance(value, bytes):
        raise RowProblem("a message holds binary data")
    return str(value)  # such as a time, in a key that the template does not print


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"), default=_spelt).encode


def conversation(row: Row, column: str | None) -> str:
    """`column` has the messages. Without it, the row's keys tell its shape."""
    try:
        if not column and _BESIDE_MESSAGES.isdisjoint(row) and not is_absent(row.get("messages")):
            messages = _messages(row["messages"], "messages")
            if all(len(each) == 2 and type(each["content"]) is str for each in messages):
                return _as_json({"messages": messages})
        return _encode(_shaped(row, column))
    except (RecursionError, TypeError) as error:
        raise RowProblem(f"the conversation is not JSON ({error})") from None


def _as_json(texts: dict[str, Any]) -> str:
    """Several times as fast as `_encode`, and the same for strings."""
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
    prompt, answers = _sides(row, column)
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
            _sides(row, "chosen")
            advice = "to train on the chosen answers, give --columns chosen"
        except RowProblem:
            advice = "to train on the chosen answers, make messages of them and their prompt with --transform"
        raise RowProblem(f"it is a preference pair, with `chosen` and `rejected` ({advice})")


def _sides(row: Row, column: str | None) -> tuple[list[Message] | str, list[Message] | str]:
    """What is only context, and the rest."""
    if column in ("chosen", "rejected", "completion"):
        return _answering(row, column)
    if column := column or next((name for name in SHAPES[:2] if not is_absent(records(row.get(name)))), None):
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
    """A column of answers, and the row's prompt, unless the column holds that as well."""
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
    """With the turns before it."""
    history = unpadded(parsed(row.get("history"))) or []
    if not isinstance(history, list) or any(
        not isinstance(own, list) or [*map(type, own)] != [str, str] for own in history
    ):
        raise RowProblem("'history' is not a list of pairs of texts")
    texts = [text for pair in history for text in pair]
    texts.append("\n".join(filter(None, (_text(row, "instruction"), _text(row, "input")))))
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
