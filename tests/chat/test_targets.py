"""The spans of real and of odd templates, the two laws, and the limits on a row."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasktok.chat import rows as renderer
from dasktok.chat import sandbox, targets
from dasktok.chat.documents import Chat, OutOfTime, TemplateLimit, Unrenderable
from dasktok.chat.rows import RowRenderer, row_renderer
from dasktok.errors import UsageError
from dasktok.sources.conversations import conversation
from tests.support.conversations import CALL, CHATML, REWRITING, SAYINGS, TAGGED, TOOL, said, shipped_templates

TOKENS = json.dumps({"bos_token": "<s>", "eos_token": "</s>"})
SYSTEM = {"role": "system", "content": "Be brief."}
CALLING = [
    *said("Add."),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "name": "add", "tool_call_id": "abcdefghi", "content": "3"},
    {"role": "assistant", "content": "It is 3."},
]
# As in Mistral's templates, the system message goes with the last question.
MOVING = (
    "{% set last = (messages | selectattr('role', 'eq', 'user') | list)[-1] %}{% for m in messages[1:] %}"
    "{% if m.role == 'user' %}[INST]{{ messages[0].content ~ ' ' if m is sameas last }}{{ m.content }}[/INST]"
    "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


@pytest.fixture(scope="module")
def shipped():
    return {path.stem: path.read_text() for path in shipped_templates()}


def chat_with(source, train_on="assistant", **more):
    templates = tuple(source.items()) if isinstance(source, dict) else (("default", source),)
    return Chat(templates, TOKENS, train_on, ((), ()), "2001-02-03", **more)


def documents(source, messages, tools=None, **more):
    """Each document's targets, and the counts for warnings."""
    row, doubts = conversation({"messages": messages, "tools": tools}, None), Counter()
    found = row_renderer(chat_with(source, **more)).documents(row, doubts)
    return [[each.text[start:stop] for start, stop in each.spans] for each in found], +doubts


@pytest.mark.parametrize("name", ["llama3", "qwen2_5", "gemma3"])
def test_the_spans_found_with_no_tags_are_those_of_the_tagged_twin(shipped, name):
    messages = said("Hi", "there", "東京?", "", "And?", "Done.")
    (ours,), (twin,) = (documents(shipped[each], messages)[0] for each in (name, f"{name}_training"))
    assert ours == [span.rstrip() for span in twin] and len(ours) == 3


def test_real_templates_that_rewrite_or_drop_are_reported(shipped):
    thinking = said("A", "<think>first</think>B", "C", "<think>second</think>D")
    spans, doubts = documents(shipped["qwen3"], thinking)
    assert ["first" in spans[0][0], "second" in spans[1][0], doubts] == [True, True, {"rewritten_turns": 1}]
    assert len(documents(shipped["qwen3"], thinking, train_on="last")[0]) == 1
    assert documents(shipped["deepseek_r1_distill"], thinking)[1].keys() >= {"dropped_thinking", "prompt_differs"}


def test_a_system_message_that_moves_is_never_a_target():
    assert documents(MOVING, [SYSTEM, *said("a", "one", "b", "two")])[0] == [["one</s>"], ["two</s>"]]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("llama3_1_v2", "Hello<|eot_id|>"),  # it prints the next header whether or not it is asked to
        ("deepseekv4_1_flash", "Hello<｜end▁of▁sentence｜>"),  # its own system prompt comes first, and no header
        ("qwen3_5_think", "Hello<|im_end|>"),  # it refuses the greeting alone
    ],
)
def test_a_greeting_is_a_target_without_what_the_template_puts_around_it(shipped, name, first):
    assert documents(shipped[name], [{"role": "assistant", "content": "Hello"}, *said("a", "b")])[0][0][0] == first


def test_a_header_is_no_target_in_a_template_with_no_generation_prompt():
    assert documents(CHATML.partition("{% if add")[0], said("a", "b", "c", ""))[0] == [["b<|im_end|>", "<|im_end|>"]]


def test_an_answer_ends_in_the_stop_token_that_follows_it(shipped):
    stops = {"stop_tokens": ("<|user|>", "<|observation|>")}
    (spans,), _ = documents(shipped["glm4moe"], [*CALLING, *said("Thanks.", "Bye.")], [TOOL], **stops)
    assert [re.findall(r"<\|\w+\|>", each) for each in spans] == [["<|observation|>"], ["<|user|>"], ["<|user|>"]]
    thinking = [CALLING[0], CALLING[1] | {"reasoning": "Hm."}, *CALLING[2:], *said("Thanks.", "Bye.")]
    assert documents(shipped["glm4moe"], thinking, [TOOL], **stops)[0][0][0].endswith("</tool_call><|observation|>")


def test_the_time_is_the_jobs_and_a_row_with_tools_takes_its_own_template():
    dated = CHATML.replace("m.content", "m.content + strftime_now(' %d %b %Y')")
    templates = {"default": dated, "tool_use": "{{ tools | tojson }}" + CHATML}
    assert documents(templates, said("a", "b"))[0] == [["b 03 Feb 2001<|im_end|>"]]
    assert documents(templates, said("a", "b"), [TOOL])[0] == [["b<|im_end|>"]]


@pytest.mark.parametrize(
    ("source", "messages", "reason"),
    [
        (CHATML, CALLING, "does not print the tool call of message 2"),
        (CHATML, [*said("a"), {"role": "assistant", "content": "b", "thinking": "c"}], "the thinking of message 2"),
        (CHATML.replace("in messages", "in messages if m.role != 'system'"), [SYSTEM, *said("a", "b")], "message 1"),
        (CHATML.replace("m.content", "m.content.split('.')[0]"), said("a", "One. Two."), "content of message 2"),
        (CHATML.replace("m.content", "m.content[:200]"), said("a" * 300, "b"), "content of message 1"),
        ("Nothing at all.", said("a", "b"), "does not print the content of message 1"),
        (TAGGED.replace("== 'assistant'", "!= 'system'"), said("a", "b"), "makes a target of the content of message 1"),
        (TAGGED.replace("m.role == 'assistant'", "loop.last"), said(*"abcd"), "message 2 .* out of the targets"),
        (CHATML + "{{ messages[0].content }}", said("a", "b"), "makes a target of the content of message 1"),
        (CHATML.replace("m.content", "m.content ~ m.content | length"), said("a", "b"), "hides where its answers lie"),
    ],
)
def test_a_row_that_breaks_a_law_is_refused_with_the_part(source, messages, reason):
    with pytest.raises(Unrenderable, match=f"^the chat template .*{reason}"):
        documents(source, messages)


def test_a_fault_in_finding_the_spans_is_caught(monkeypatch):
    monkeypatch.setattr(targets.Finder, "_start", lambda *_: 0)
    with pytest.raises(Unrenderable, match="makes a target of the content of message 1"):
        RowRenderer(chat_with(CHATML)).documents(conversation({"messages": said("a", "b")}, None), Counter())


def test_an_answer_that_is_context_is_no_target_under_any_option():
    messages = [*said("a", "one", "b"), {"role": "assistant", "content": "two", "weight": 0}]
    for source in CHATML, TAGGED:
        assert documents(source, messages)[0] == documents(source, messages, train_on="last")[0] == [["one<|im_end|>"]]
    with pytest.raises(Unrenderable, match="message 4 is marked as context"):
        documents(CHATML, messages, train_on="all")


@given(st.lists(st.sampled_from([*SAYINGS, " ", "<think>a</think> b", "x</think>"]), min_size=2, max_size=6), st.data())
def test_a_stencil_gives_what_the_marks_give(shipped, texts, data):
    name = data.draw(st.sampled_from(["llama3", "qwen3", "gptoss", "glm4moe", "mistral_v3", "phi3", "qwen3_training"]))
    quick = documents(shipped[name], said(*texts))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(renderer, "MOST_PLAIN_MESSAGES", 0)
        assert documents(shipped[name], said(*texts))[0] == quick[0]


ENDLESS = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    "source",
    [
        ENDLESS,
        "{% for a in range(99999) %}{% for b in range(99999) if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(60) }}",
        "{% macro f(s, n) %}{{ f(s ~ s, n - 1) if n }}{% endmacro %}{{ f('a', 60) }}",
        "{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
        "{{ 'a' * 10000000000 }}",
        "{{ 10000000000 * [1] }}",
        "{{ 9 ** 99999999999 }}",
        "{{ 'a' | center(10000000000) }}",
        "{{ 'a'.ljust(10000000000) }}",
        "{% for a in range(9999) %}{{ 'a' * 9999 }}{% endfor %}",
    ],
)
def test_a_template_past_a_limit_is_refused_before_any_row(source, monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_ROUNDS", 64 * 500)
    with pytest.raises(UsageError, match=r"Even for a short conversation, the chat template (goes|makes)"):
        RowRenderer(chat_with(source + CHATML))


def test_a_row_past_a_limit_is_a_bad_row(monkeypatch):
    monkeypatch.setattr(sandbox, "MOST_ROUNDS", 64 * 5000)
    looping = "{% if messages[0].content == 'loop' %}" + ENDLESS + "{% endif %}" + CHATML
    with pytest.raises(TemplateLimit, match="rounds of its loops"):
        documents(looping, said("loop", "b"))
    assert len(documents(REWRITING, said(*"ab" * 256))[0]) == 256
    with pytest.raises(TemplateLimit, match=r"more than 256 documents.*--train-on last"):
        documents(REWRITING, said(*"ab" * 2000))
    assert len(documents(REWRITING, said(*"ab" * 2000), train_on="last")[0]) == 1
    assert len(documents(CHATML, said(*"ab" * 2000))[0][0]) == 2000
    monkeypatch.setattr(sandbox.time, "thread_time", iter(range(1, 10**9, 10)).__next__)
    with pytest.raises(OutOfTime, match="takes more than 60 s"):
        documents(looping, said("loop", "b"))


def test_calls_and_tools_under_a_key_of_their_own_need_a_template_that_reads_it(shipped):
    offer = SYSTEM | {"functions": '[{"name": "add"}]'}
    call = {"role": "assistant", "content": None, "function_calls": "add(a=1)"}
    ((span,),), _ = documents(shipped["olmo3_instruct"], [offer, *said("Add."), call])
    assert "add(a=1)" in span
    for key, messages in {
        "functions": [offer, *said("a", "b")],
        "tools": [SYSTEM | {"tools": [TOOL]}, *said("a", "b")],
        "function_calls": [*said("Add."), call],
        "tool_responses": [*said("Add."), CALLING[1] | {"tool_responses": [{"name": "add", "response": 3}]}],
    }.items():
        for name in "qwen2_5", "gptoss":  # the second prints the word "functions"
            with pytest.raises(Unrenderable, match=f"does not print the `{key}` of message"):
                documents(shipped[name], messages)
