"""Rendering, against transformers on the templates that TRL ships."""

import re
from datetime import datetime

import pytest

from dasktok.chat.documents import Unrenderable
from dasktok.chat.sandbox import Budget, budget
from dasktok.chat.template import ChatTemplate
from tests.support.conversations import CALL, TOOL, said, shipped_templates

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
USING_TOOLS = [
    {"role": "user", "content": "Add."},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "name": "add", "tool_call_id": "abcdefghi", "content": "3"},
    {"role": "assistant", "content": "It is 3."},
]
ROWS = [
    (said("Hi", " there\n", "東京?", "", "And?", "Done."), None),
    ([{"role": "system", "content": "Be brief."}, *said("A", "<think>hm</think>B", "C", "D")], None),
    (USING_TOOLS, [TOOL]),
]


def outcome(render, *arguments):
    try:
        return render(*arguments)
    except Exception:
        return None


@pytest.fixture(autouse=True)
def fresh_budget():
    budget.set(Budget())


@pytest.fixture(scope="module")
def shipped():
    return {path.stem: path.read_text() for path in shipped_templates()}


def test_every_shipped_template_gives_the_text_and_spans_of_transformers_for_every_prefix(shipped):
    from transformers.utils.chat_template_utils import render_jinja_template

    def theirs(source, messages, tools, prompt, tagged=False):
        texts, spans = render_jinja_template([messages], tools, None, source, tagged, False, prompt, **TOKENS)
        return (texts[0], spans[0]) if tagged else texts[0]

    rendered = 0
    # Compiling is slow, and a template's later versions differ little.
    for name, source in ((name, own) for name, own in shipped.items() if not re.search(r"_v\d|\d_\d_\w*flash", name)):
        ours = ChatTemplate(source, TOKENS, datetime.now())
        for messages, tools in ROWS:
            variables = {"tools": tools}
            if ours.is_tagged:
                assert outcome(ours.tagged, messages, variables) == outcome(
                    theirs, source, messages, tools, False, True
                ), name
                continue
            prefix = ours.prefixes(messages, variables)
            for count in range(1, len(messages) + 1):
                for prompt in (False, True):
                    expected = outcome(theirs, source, messages[:count], tools, prompt)
                    assert outcome(prefix, count, prompt) == expected, (name, count, prompt)
                    rendered += isinstance(expected, str)
    assert rendered > 1000


@pytest.mark.parametrize("name", ["llama3", "llama3_1", "qwen2_5", "gemma3"])
def test_a_template_that_goes_turn_by_turn_is_rendered_once(shipped, name, monkeypatch):
    template, (messages, _) = ChatTemplate(shipped[name], TOKENS, datetime.now()), ROWS[0]
    expected = [template.render(messages[:count], {}, count % 2 == 1) for count in range(1, 7)]
    monkeypatch.setattr(template, "render", None)
    prefix = template.prefixes(messages, {})
    assert [prefix(count, count % 2 == 1) for count in range(1, 7)] == expected


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}{{ m.content }}{{ '.' if loop.last else ',' }}{% endfor %}",
        "{% for m in messages %}{{ loop.nextitem.content if loop.nextitem }}{{ loop.index }}{% endfor %}",
        "{% for m in messages %}{{ loop.revindex }}{% endfor %}",
        "{% for m in messages %}{{ messages[loop.index].content if messages[loop.index] }}|{% endfor %}",
        "{% for m in messages %}{{ 1 if messages[loop.index:] else 0 }}{% endfor %}",
        "{{ messages[2] is defined }}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{{ messages[-1].content }}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{{ messages is sequence }}{{ messages is iterable }}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{{ messages }}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{{ messages | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{% for m in messages %}{{ m.role }}{% endfor %}{% for m in messages %}{{ m.content }}{% endfor %}",
        "{% for m in messages if m.role == 'user' %}{{ m.content }}{{ loop.last }}{% endfor %}",
        "{% for m in messages[2:] %}{{ m.content }}{% else %}none{% endfor %}",
        "{% for m in messages %}{% if loop.index == 2 %}{% continue %}{% elif loop.index == 4 %}{% break %}{% endif %}"
        "{{ m.content }}{% endfor %}!",
        "{% set n = namespace(k=0) %}{% for m in messages %}{% set n.k = n.k + 1 %}{% endfor %}{{ n.k }}",
        "{% for m in messages %}{{ add_generation_prompt }}{% endfor %}",
        "{% for m in messages %}{{ m.content }}{% endfor %}{{ messages | length }}{{ tools }}",
        "{% macro count() %}{{ messages | length }}{% endmacro %}{% for m in messages %}.{% endfor %}{{ count() }}",
        "{% for at in range(3) %}{{ messages[at].content if messages[at] }}{{ at }}{% endfor %}",
    ],
)
def test_a_template_that_looks_ahead_is_not_taken_for_one_that_does_not(source):
    template, messages = ChatTemplate(source, {}, datetime.now()), said(*"abcdef")
    tools = {"tools": [TOOL]}
    prefix, asked = template.prefixes(messages, tools), [(n, prompt) for n in range(1, 7) for prompt in (False, True)]
    assert [prefix(*each) for each in asked] == [template.render(messages[:n], tools, prompt) for n, prompt in asked]


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.__class__.__mro__ }}",
        "{{ messages[0].__class__.__name__.x }}",
        "{{ raise_exception.__globals__.json }}",
        "{{ messages.append(1) }}",
        "{{ messages[0].update(role='x') }}",
        "{{ dict.mro() }}",
        "{% set n = namespace(_x=1) %}",
        "{% set n = namespace() %}{% set n.__html__ = 1 %}",
    ],
)
def test_a_template_stays_in_its_sandbox(source):
    with pytest.raises(Unrenderable, match=r"unsafe|cannot have|has no attribute"):
        ChatTemplate(source, {}, datetime.now()).render(said("a", "b"), {})
