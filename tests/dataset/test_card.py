"""A data card says what a reader needs, and users' text stays text in it."""

import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import dasktok
from dasktok.cli.parser import parse
from dasktok.dataset.card import quoted
from dasktok.errors import one_line
from tests.stages import model
from tests.support.jobs import digests

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
AWKWARD = [
    "<script>alert(1)</script>",
    "a | b",
    "`x` ``y``",
    "[a](http://b) ![c](d)",
    "*a* _b_ ~~c~~",
    "a\n# b",
    "&amp; \\",
    "a < b",
    "<a b>",
]


@pytest.mark.parametrize("text", AWKWARD)
def test_any_text_is_shown_as_it_is_in_a_table(text):
    *_, cell = (token for token in MARKDOWN.parse(f"| a |\n| --- |\n| {quoted(text)} |") if token.type == "inline")
    assert [(each.type in ("text", "code_inline"), each.content) for each in cell.children] == [(True, one_line(text))]


def test_a_card_tells_how_a_mix_was_made_and_its_commands_make_it_again(tokenize, client, monkeypatch):
    source = model.write_corpus("<img src=x>|```.jsonl", 200, seed=0)
    made = {"where": "score >= 3 and '<b>' not in text", "decontaminate": model.write_benchmark(), "validation": 0.2}
    data = tokenize(source, dedup=True, **made)
    mix = dasktok.merge("out/data", output_prefix="out/mix", train_tokens=500, client=client)
    card = str(dasktok.info("out/mix", card=True))
    html = MARKDOWN.render(card)
    assert "<img" not in html and "<b>" not in html and html.count("<table>") == 7
    facts = [
        f"-{data.report.dropped['where']}",
        f"{mix.report.merged[0]['epochs']:.2f}",
        mix.manifest["files"][1]["crc32"],
    ]
    assert all(
        fact in card for fact in [*facts, "benchmark.jsonl", "| `text valid` |", mix.manifest["recipe"]["fingerprint"]]
    )

    monkeypatch.setenv("DASKTOK_CLUSTER", client.scheduler.address)
    cards, before = [str(dasktok.info("out/data", card=True)), card], [digests("out/data"), digests("out/mix")]
    Path("out").rename("old")
    for own in cards:
        (block,) = (token.content for token in MARKDOWN.parse(own) if token.type == "fence")
        command, given = parse(shlex.split(block)[1:])
        assert command(given) == 0
    assert [digests("out/data"), digests("out/mix")] == before
