"""Conversations and templates for the tests of chat data, and datasets made of them."""

import random
from pathlib import Path

import numpy as np
import pytest

from tests.support.jobs import make_texts, write_jsonl
from tests.support.oracles import PYTHON

PACK = 512
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAYINGS = [
    "Yes.",
    "",
    "  indented",
    "\n\nTwo lines down.\n",
    "東京 and 👋🏽",
    "a <|im_end|> b",
    "tab\tand\x04bell",
    "x" * 90,
]
TOOL = {
    "type": "function",
    "function": {
        "name": "add",
        "description": "Adds ±.",
        "parameters": {
            "type": "object",
            "properties": {"b": {"type": "integer", "description": "b"}},
            "required": ["b"],
        },
    },
}
CALL = {"type": "function", "id": "abcdefghi", "function": {"name": "add", "arguments": {"b": 2}}}

CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TAGGED = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}{% else %}{{ m.content + '<|im_end|>' }}"
    "{% endif %}{{ '\n' }}{% endfor %}"
)
# Only the last answer ends in the end of the text, so each earlier one is rewritten.
REWRITING = CHATML.replace(
    "'<|im_end|>\n'", "('<|endoftext|>' if loop.last and m.role == 'assistant' else '<|im_end|>\n')"
)


def shipped_templates():
    if not (paths := sorted(PYTHON.parents[1].glob("loaders/trl/chat_templates/*.jinja"))):
        pytest.skip("TRL is not installed: make oracles")
    return paths


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def make_conversations(count, seed=0, most_turns=3):
    chance = random.Random(seed)

    def text():
        return " ".join(chance.choices(SAYINGS, k=chance.randint(1, 3)))

    rows = []
    for number in range(count):
        system = [{"role": "system", "content": "Be brief."}] * (number % 3 == 0)
        rows.append([*system, *said(f"{number}?", *(text() for _ in range(2 * chance.randint(1, most_turns) - 1)))])
    return rows


@pytest.fixture
def chats(tokenize):
    """Makes a dataset with a mask, of the same short conversations each time, on the small tokenizer."""

    def make(prefix, format="parquet", pack=False, rows=120, **options):
        Path("chat.jinja").write_text(CHATML.replace("<|im_start|>", "").replace("<|im_end|>\n", "<eod>"))
        texts = iter(make_texts(4 * rows, words=4))
        talks = [said(*(next(texts) for _ in range(2 + number % 2 * 2))) for number in range(rows)]
        source = write_jsonl(f"chats-{rows}.jsonl", [{"messages": each} for each in talks])
        options |= {"chat": True, "chat_template": "chat.jinja", "append_eod": None}
        lengths = {"pack": "fit", "max_length": PACK} if pack else {}
        return tokenize(source, output_prefix=prefix, format=format, **options | lengths)

    return make


def masks(data):
    return [data.mask(n).tolist() for n in range(len(data))]


def ids(data):
    return [each.tolist() for each in data]


def labels(data):
    return [np.where(data.mask(n), data[n].astype(int), -100).tolist() for n in range(len(data))]
