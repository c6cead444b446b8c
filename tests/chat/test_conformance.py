"""Every template that TRL ships, on conversations in which each part is a word of its own, against `transformers`."""

import itertools
import json
import re
from collections import Counter
from datetime import date
from types import SimpleNamespace

import numpy as np
import pytest

from dasktok.chat.options import chat_of
from dasktok.engines import Encoder
from dasktok.options import ChatOptions, TextOptions
from dasktok.sources.conversations import conversation
from dasktok.stages.tokenize import row_steps as steps
from dasktok.tokenizers import load_tokenizer
from tests.support.conversations import SMOL, shipped_templates

GROUPS = 4


def turn(role, word, **more):
    return {"role": role, "content": word, **more}


def call(word, number):
    return {"type": "function", "id": f"abcdefgh{number}", "function": {"name": "Atool", "arguments": {"city": word}}}


def reply(word, number):
    return turn("tool", word, name="Atool", tool_call_id=f"abcdefgh{number}")


CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "Where."}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "Atool", "description": "Cxtool", "parameters": CITY}}]
# A word that begins with Ax is of an answer, one with Tx is its thinking, and one with Cx is context.
FIRST, SECOND = [turn("user", "Cxone"), turn("assistant", "Axone")], [turn("user", "Cxtwo"), turn("assistant", "Axtwo")]
CALLING = [FIRST[0], turn("assistant", "", tool_calls=[call("Axcall", 1)]), reply("Cxreply", 1), FIRST[1]]
TWO_CALLS = turn("assistant", "", tool_calls=[call("Axcall", 1), call("Axagain", 2)])
CONVERSATIONS = {
    "plain": FIRST,
    "system": [turn("system", "Cxsystem"), *FIRST, *SECOND],
    "developer": [turn("developer", "Cxdeveloper"), *FIRST],
    "turns": [*FIRST, *SECOND, turn("user", "Cxthree"), turn("assistant", "Axthree")],
    "reasoning": [
        *(FIRST[0], FIRST[1] | {"reasoning_content": "Txone"}),
        *(SECOND[0], SECOND[1] | {"reasoning_content": "Txtwo"}),
    ],
    "call": [*CALLING, *SECOND],
    "two calls": [FIRST[0], TWO_CALLS, reply("Cxreply", 1), reply("Cxagain", 2), FIRST[1]],
    "greeting": [turn("assistant", "Axhello"), *FIRST],
    "weight": [FIRST[0], turn("assistant", "Cxwrong", weight=0), *SECOND],
}
WORDS = re.compile("[ACT]x[a-z]+")


def stored_forms(messages):
    """Each way in which someone could hand the conversation to `transformers`."""
    for parts, as_text, empty in itertools.product(("", "user assistant", "user assistant system tool"), *[(0, 1)] * 2):
        form = json.loads(json.dumps(messages))
        for message in form:
            message.pop("weight", None)
            for each in message.get("tool_calls", ()) if as_text else ():
                each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
            if message["role"].replace("developer", "system") in parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
            elif empty and not message["content"]:
                del message["content"]
        yield form


@pytest.fixture(scope="module")
def smol():
    from transformers import AutoTokenizer

    ours = load_tokenizer(TextOptions(tokenizer=SMOL, tokenizer_from="transformers"))
    encoder = Encoder(ours.recipe, ours.spec, "reference")
    return SimpleNamespace(theirs=AutoTokenizer.from_pretrained(SMOL), ours=ours, encoder=encoder)


def their_texts(smol, source, messages, tools, counts):
    for form, count in itertools.product(list(stored_forms(messages)), counts):
        try:
            yield smol.theirs.apply_chat_template(form[:count], tools, chat_template=source, tokenize=False)
        except Exception:
            continue


def outcome(smol, path, chat, messages):
    """`trained`, `thinking dropped` or `refused`. It fails the test if dasktok did otherwise than it may."""
    tools, source = TOOLS if any("tool_calls" in each for each in messages) else None, path.read_text()
    words = set(WORDS.findall(json.dumps([messages, tools])))
    (documents,), bad, doubts = steps.render_rows(
        chat, [conversation({"messages": messages, "tools": tools}, None)], True
    )
    if bad:
        reason = str(bad[0])
        assert re.match(f"the chat template {re.escape(str(path))} (does not print|fails on it)", reason), reason
        for text in their_texts(smol, source, messages, tools, [len(messages)]):
            assert words - set(WORDS.findall(text)) or re.search(r"type\W+text\W+text", text), (
                f"{reason}, but it prints {text!r}"
            )
        return "refused"
    tokens = smol.encoder.encode([each.text for each in documents], "<i4")
    tokens, mask, _ = steps.add_masks(chat, smol.encoder, documents, tokens)
    trained, printed = Counter(), set()
    for document, ids, own in zip(
        documents, *(np.split(a, tokens.bounds()[1:-1]) for a in (tokens.ids, mask)), strict=True
    ):
        counts = [at for at, each in enumerate(messages, 1) if each["role"] == "assistant"][::-1]
        assert document.text in their_texts(smol, source, messages, tools, counts), document.text
        assert ids.tolist() == smol.theirs(document.text, add_special_tokens=False)["input_ids"]
        trained.update(WORDS.findall(smol.theirs.decode(np.where(own, ids, 0))))
        printed.update(WORDS.findall(document.text))
    dropped = {word for word in words - trained.keys() if word[0] == "T"}
    assert trained == Counter(word for word in words - dropped if word[0] != "C"), documents
    assert words - printed <= dropped and doubts["dropped_thinking"] == len(dropped)
    return "thinking dropped" if dropped else "trained"


@pytest.mark.parametrize("group", range(GROUPS))
def test_each_answer_is_a_target_and_nothing_else_or_the_template_cannot_print_the_row(smol, group):
    found, failures = Counter(), []
    for path in shipped_templates()[group::GROUPS]:
        chat = chat_of(ChatOptions(template=str(path)), smol.ours, date.today().isoformat(), as_text=False)
        for name, messages in CONVERSATIONS.items():
            try:
                found[result := outcome(smol, path, chat, messages)] += 1
                print(f"{path.stem}\t{name}\t{result}")  # with -s, for the table in the manual
            except AssertionError as failure:
                failures.append(f"{path.stem}, {name}: {str(failure)[:900]!r}")
    assert not failures, "\n".join(failures)
    assert found["trained"] > 3 * found["refused"] > 0
