"""One conversation gives one document, whatever the shape of its row and the type of its file."""

import csv
import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasktok.chat.documents import Chat
from dasktok.chat.rows import row_renderer
from dasktok.sources import InputFile, ReadOptions, Span, read
from dasktok.sources.conversations import conversation
from dasktok.sources.values import RowProblem
from tests.support.conversations import SAYINGS, said

# It prints every value as JSON, so that any trace of how one was stored shows.
TEMPLATE = (
    "{{ mode }}{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.reasoning_content }}|{{ m.content }}|"
    "{{ m.tool_calls | tojson(sort_keys=true) if m.tool_calls }}<end>{% endfor %}"
    "{{ '<assistant>' * add_generation_prompt }}"
)
CHAT = Chat((("default", TEMPLATE),), "{}", "assistant", ((), ()), "2001-02-03")
FUNCTIONS = [
    {"name": "prune", "parameters": {"type": "object", "properties": {"tree": {"type": "string"}}}},
    {"name": "mow", "parameters": {"type": "object", "properties": {"height": {"type": "integer"}}}},
]
CALLS = [{"name": "prune", "arguments": {"tree": 'a "pear"\n東京'}}, {"name": "mow", "arguments": {"height": 3}}]
SHAREGPT = {"user": "human", "assistant": "gpt", "tool": "observation", "system": "system"}
texts = st.sampled_from([each for each in SAYINGS if each] + ['{"a": null}', '"quoted"', "[1]", "null"])


@st.composite
def conversations(draw):
    """Messages of role, content, and perhaps thinking, calls and a weight; the functions; and the variables."""
    messages = [{"role": "system", "content": draw(texts)}] * draw(st.booleans())
    for _ in range(draw(st.integers(1, 2))):
        messages.append({"role": "user", "content": draw(texts)})
        if calls := draw(st.lists(st.sampled_from(CALLS), max_size=2)):
            messages += [{"role": "assistant", "content": "", "calls": calls}, {"role": "tool", "content": draw(texts)}]
        extra = draw(st.sampled_from([{}, {}, {"thinking": "Hm."}, {"weight": 0}]))
        messages.append({"role": "assistant", "content": draw(texts), **extra})
    return (
        messages,
        FUNCTIONS if any("calls" in each for each in messages) else [],
        draw(st.sampled_from([None, "fast"])),
    )


def stored(draw, messages, functions, mode):
    """A row for the conversation. Each choice holds for the whole row, as a table's column has one type."""

    def one_of(*choices):
        return draw(st.sampled_from(choices))

    def perhaps_text():
        return one_of(lambda value: value, json.dumps, lambda value: json.dumps(value, ensure_ascii=False, indent=1))

    arguments, listed, role = perhaps_text(), perhaps_text(), one_of(str, str.upper, " {} ".format)
    nested = one_of(lambda own: own, lambda own: {"type": "function", "function": own}, lambda own: {"function": own})
    part = one_of(None, ("text", "text"), ("input_text", "text"), ("output_text", "value"))
    thinking, weight = one_of("reasoning_content", "thinking", "reasoning"), one_of("weight", "loss", "train")
    is_sharegpt, calling = draw(st.booleans()), one_of("function_call", "tool_call")

    def message(own):
        calls = [each | {"arguments": arguments(each["arguments"])} for each in own.get("calls", ())]
        more = {thinking: own["thinking"]} if "thinking" in own else {"reasoning_content": ""}
        more |= {weight: 0 if weight == "weight" else False} if "weight" in own else {}
        if is_sharegpt:
            speaker, value = (calling, json.dumps(calls)) if calls else (SHAREGPT[own["role"]], own["content"])
            return {"from": role(speaker), "value": value, **more}
        text = own["content"]
        content = [{"type": part[0], part[1]: piece} for piece in (text[:2], text[2:])] if part else text
        return {"role": role(own["role"]), "content": content if text else None, **more} | {
            "tool_calls": listed(list(map(nested, calls)))
        }

    row = {}
    if messages[0]["role"] == "system" and draw(st.booleans()):
        row["system"], messages = messages[0]["content"], messages[1:]
    items = list(map(message, messages))
    keys = dict.fromkeys(key for each in items for key in each)
    whole = one_of(
        perhaps_text(),
        lambda items: list(map(json.dumps, items)),
        lambda items: {key: [each.get(key) for each in items] for key in keys},
    )
    shape = one_of("messages", "conversations", "prompt", "instruction")
    if shape == "instruction" and all(len(each) == 2 for each in messages) and messages[0]["role"] == "user":
        *history, question, answer = (each["content"] for each in messages)
        row |= {"instruction": question, "output": answer, "history": [history] if history else None}
    elif shape == "prompt":
        first = [each["role"] for each in messages].index("assistant")
        row |= {"prompt": whole(items[:first]), "completion": whole(items[first:])}
    else:
        row["conversations" if shape == "conversations" else "messages"] = whole(items)
    row[one_of("tools", "functions")] = perhaps_text()(list(map(nested, functions)))
    return row | {"chat_template_kwargs": perhaps_text()({"mode": mode}) if mode else None}


def write(path, row):
    if path.suffix in (".jsonl", ".json"):
        path.write_text(
            json.dumps(row if path.suffix == ".jsonl" else [row], indent=1 if path.suffix == ".json" else None)
        )
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            cells = (own if isinstance(own, str | None) else json.dumps(own) for own in row.values())
            csv.writer(file).writerows([list(row), list(cells)])
    else:
        as_json = {key: pa.array([json.dumps(own)], pa.json_()) for key, own in row.items()}
        table = pa.table(as_json) if path.stem == "typed" else pa.Table.from_pylist([row])
        if path.suffix == ".parquet":
            pq.write_table(table, path)
        else:
            with pa.ipc.new_stream(path, table.schema) as file:
                file.write_table(table)


def documents(cell):
    return row_renderer(CHAT).documents(cell, Counter())


@settings(deadline=None)
@given(conversations(), st.data())
def test_every_shape_and_file_gives_one_document(tmp_path_factory, talk, data):
    messages, functions, mode = talk
    plain = [
        {key: own for key, own in each.items() if key != "calls"}
        | {"tool_calls": [{"type": "function", "function": own} for own in each.get("calls", ())]}
        for each in messages
    ]
    tools = [{"type": "function", "function": each} for each in functions]
    right = documents(conversation({"messages": plain, "tools": tools, "chat_template_kwargs": {"mode": mode}}, None))
    assert all(document.text.count("<end>") == len(messages) for document in right)
    row, folder = stored(data.draw, *talk), tmp_path_factory.mktemp("forms")
    for name in "a.jsonl", "a.json", "a.csv", "a.parquet", "typed.parquet", "a.arrow":
        write(path := folder / name, row)
        file = InputFile(str(path), Path(path).stat().st_size, "")
        (cell,) = (
            own
            for batch in read(Span(0, file, 0, file.size), ReadOptions(("text",), chat=True))
            for own in batch.cells[0]
        )
        assert documents(cell) == right, name


QUESTION, ANSWER = said("a", "b")
PAIRS = [
    {"prompt": [QUESTION], "chosen": [ANSWER], "rejected": [ANSWER]},
    {"prompt": "a", "chosen": [QUESTION, ANSWER], "rejected": [QUESTION, ANSWER], "messages": [QUESTION, ANSWER]},
    {"prompt": "a", "chosen": [ANSWER], "rejected": [ANSWER]},
    {"conversations": [{"from": "human", "value": "a"}], "chosen": {"from": "gpt", "value": "b"}, "rejected": "c"},
    {"instruction": "a", "input": "", "chosen": "b", "rejected": "c"},
]


@pytest.mark.parametrize("row", PAIRS)
def test_the_advice_for_a_preference_pair_works(row):
    with pytest.raises(RowProblem, match=r"preference pair.*--columns chosen"):
        conversation(row, None)
    assert documents(conversation(row, "chosen")) == documents(conversation({"messages": [QUESTION, ANSWER]}, None))


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"images": ["a.png"]}, "`images`"),
        ({"audio": {"path": "a.wav"}}, "`audio`"),
        ({"videos": '["a.mp4"]'}, "`videos`"),
        ({"label": False}, "label is false"),
        ({"label": "False"}, "label is false"),
        ({"messages": [QUESTION | {"images": ["a.png"]}, ANSWER]}, "message 1 .* `images`"),
        ({"messages": said([{"type": "image_url", "image_url": {"url": "a"}}], "b")}, "type 'image_url'"),
        ({"messages": [QUESTION, ANSWER | {"weight": 0.5}]}, "0.5 as its `weight`"),
        ({"messages": [QUESTION, ANSWER | {"tool_calls": [{"arguments": {}}]}]}, "function with no `name`"),
        ({"messages": {"role": ["user", "assistant"], "content": ["a"]}}, "differ in length"),
        ({"messages": None, "chosen": "b", "rejected": "c"}, r"preference pair.*--transform"),
        ({"messages": None, "system": "s", "prompt": "a", "chosen": "b"}, r"preference pair.*--transform"),
        ({"messages": None, "prompt": "a", "completion": "b", "system": "c"}, "`system` would be lost"),
        ({"messages": None, "prompt": "a", "completion": "b", "history": [["c", "d"]]}, "`history` would be lost"),
        ({"history": [["c", "d"]]}, "`history` would be lost.*--columns messages"),
        ({"history": '[["a", "d"]]'}, "`history` would be lost"),
        ({"history": said("c", "d")}, "`history` would be lost"),
        ({"messages": None, "conversations": [QUESTION, ANSWER], "history": "c"}, "--columns conversations"),
        ({"messages": None, "prompt": [QUESTION], "completion": [ANSWER], "history": ["c"]}, "`history` would be lost"),
        ({"completion": "c"}, "`completion` would be lost"),
        ({"completion": [ANSWER | {"content": "c"}]}, "`completion` would be lost"),
        ({"chat_template_kwargs": [1]}, "not an object"),
    ],
)
def test_a_row_that_would_teach_something_else_is_bad(more, reason):
    with pytest.raises(RowProblem, match=reason):
        conversation({"messages": [QUESTION, ANSWER]} | more, None)


def test_a_column_that_repeats_the_conversation_or_is_not_asked_for_loses_nothing():
    row = {"messages": [QUESTION, ANSWER]}
    for more in {"history": [["a", "b"]]}, {"history": [{"from": "human", "value": "a"}]}, {"completion": " b"}:
        assert conversation(row | more, None) == conversation(row, None)
    assert conversation(row | {"history": [["c", "d"]], "completion": "e"}, "messages") == conversation(row, None)


def test_what_is_absent_in_any_spelling_changes_nothing():
    absent = {"images": [], "video": None, "audios": "[]", "label": 0, "chosen": None, "tools": "null", "system": ""}
    assert conversation({"messages": [QUESTION, ANSWER]} | absent, None) == conversation(
        {"messages": said("a", "b")}, None
    )


def test_a_nan_that_pads_a_row_is_absent():
    nan = float("nan")
    padded = {"messages": [QUESTION, ANSWER | {"weight": nan, "tool_calls": nan}], "system": nan, "image": nan}
    for row in padded, {"instruction": "a", "input": nan, "output": "b", "history": nan, "tools": nan}:
        assert conversation(row, None) == conversation({"messages": [QUESTION, ANSWER]}, None)


@pytest.mark.parametrize(
    ("more", "printed"),
    [
        *(({"tool_calls": [{"name": "f", key: {"x": 7}}]}, '{"x": 7}') for key in ("parameters", "args", "input")),
        ({"tool_calls": [{"name": "f", "arguments": '{"x": NaN, "y": 1e999}'}]}, '{"x": NaN, "y": Infinity}'),
        ({"function_calls": "[]", "tools": []}, "b"),
        ({"content": "", "refusal": "I cannot."}, "I cannot."),
        ({"content": None, "refusal": "I cannot."}, "I cannot."),
    ],
)
def test_what_an_answer_holds_is_a_target(more, printed):
    ((text, ((start, stop),), *_),) = documents(conversation({"messages": [QUESTION, ANSWER | more]}, None))
    assert printed in text[start:stop]
