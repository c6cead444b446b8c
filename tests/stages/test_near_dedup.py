"""`--near-dedup`: the curve, the report and the refusals. test_against_model.py compares verdicts with a plain twin."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import dasktok
from dasktok.errors import DasktokError, UsageError
from dasktok.stages.near.minhash import MinHash, similarity
from tests.stages import model
from tests.support.jobs import GPT2, digests, write_jsonl

TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<eod>{% endfor %}{{ 'assistant: ' * add_generation_prompt }}"
)


def words(seed, count=200):
    chance = random.Random(seed)
    return [f"w{chance.randrange(10**9)}" for _ in range(count)]


def text(seed, ending=""):
    return " ".join(words(seed)) + ending


def dropped(prefix="out/data"):
    return list(map(json.loads, Path(f"{prefix}.dropped.jsonl").read_text().splitlines()))


def shares_a_band(minhash, texts, others):
    own, theirs = (minhash.of_texts(each).view("<i8").reshape(len(each), -1) for each in (texts, others))
    return ((own == theirs) & (own != 0)).any(axis=1)


@pytest.mark.parametrize(("bands", "rows"), [(14, 8), (20, 3), (3, 1)])
@pytest.mark.parametrize("shared", [20, 50, 70, 82, 89, 95])
def test_the_share_of_planted_pairs_that_is_found_follows_the_curve(bands, rows, shared):
    """Each text has 100 shingles, and its twin has `shared` of them."""
    originals = [words(seed, 104) for seed in range(3000)]
    twins = [" ".join(own[: shared + 4] + words(-1 - seed, 100 - shared)) for seed, own in enumerate(originals)]
    jaccard = similarity(" ".join(originals[0]), twins[0])
    assert jaccard == shared / (200 - shared)
    expected, found = (
        1 - (1 - jaccard**rows) ** bands,
        shares_a_band(MinHash(bands, rows), list(map(" ".join, originals)), twins),
    )
    assert found.mean() == pytest.approx(expected, abs=4 * np.sqrt(expected * (1 - expected) / 3000) + 1 / 3000)


@pytest.mark.parametrize("minhash", ["14x8", "5x7", "1x1"])
def test_the_compiled_loop_gives_the_hashes_of_the_plain_one(minhash):
    texts = ["", "?!", "one", "One two three four", "a b c d e", "a b c d e f", "東京の港は ｆｕｌｌ Grüße", text(0)]
    found = MinHash(*map(int, minhash.split("x"))).of_texts(texts).view("<u8").reshape(len(texts), -1).tolist()
    assert [list(filter(None, own)) for own in found] == [model.bands(each, minhash) for each in texts]


def test_stored_hashes_never_change():
    assert (
        MinHash(2, 3).of_texts(["The quick brown fox, 東京 และ Grüße"]).tobytes().hex()
        == "0ccc4552d81248af5ba1407b19a68010"
    )


def test_case_spacing_and_punctuation_do_not_count_but_every_word_of_a_short_text_does():
    texts = ["Hello, World!", "ﬁne day", "one two three four", "...", "a b"]
    others = ["hello\n  world", "FINE DAY", "one two three five", "???", "b a"]
    assert shares_a_band(MinHash(14, 8), texts, others).tolist() == [True, True, False, False, False]


def test_in_thai_a_shingle_is_fifteen_letters():
    """The second text has the same runs of five letters, in another order."""
    chance = random.Random(0)
    runs = ["กขคง" + "".join(chance.choices("จฉชซญดตถทนบปผพฟมยรลวสหอ", k=6)) for _ in range(60)]
    texts = ["".join(own) + "กขคง" for own in (runs, chance.sample(runs, len(runs)), [*runs, "มยรล"])]
    assert shares_a_band(MinHash(14, 8), texts[:1] * 2, texts[1:]).tolist() == [False, True]


def test_the_report_names_twins_groups_and_pairs(tokenize):
    texts = [text(0), text(1), text(0, " <b>--overwrite</b>\x1b"), text(0), text(1, " b"), text(0, " c"), text(2)]
    source = write_jsonl(Path("rows.jsonl").absolute(), [{"text": own, "id": at} for at, own in enumerate(texts)])
    data = tokenize(source, near_dedup=True, id_column="id", partition_size="3kB")
    assert [data.source(n).row for n in range(len(data))] == [0, 1, 6]
    assert data.report.dropped == {"duplicate": 1, "near_duplicate": 3}
    assert dropped() == [
        {"file": source, "row": row, "id": str(row), "reason": "near_duplicate", "twin_file": source, "twin_row": twin}
        for row, twin in [(2, 0), (4, 1), (5, 0)]
    ]
    report = data.report.near_duplicates
    assert [(group["first"]["row"], group["dropped"]) for group in report["groups"]] == [(0, 2), (1, 1)]
    assert sorted((pair["earlier"]["row"], pair["dropped"]["row"]) for pair in report["pairs"]) == [(0, 2), (1, 4)]
    assert max(pair["similarity"] for pair in report["pairs"]) == round(196 / 197, 3)
    for shown in (data.report, dasktok.info("out/data")):
        assert "3 near duplicates dropped" in str(shown) and "rows.jsonl, row 0" in str(shown)
        assert "\x1b" not in str(shown) and "&lt;b&gt;--overwrite" in shown._repr_html_()
    assert dasktok.verify("out/data").problems == []


def test_a_dropped_document_is_a_twin_too_also_when_files_are_appended(tokenize):
    """The third text shares bands only with the second, which is dropped."""
    minhash, pool = MinHash(14, 8), words(0, 2000)
    chains = ([" ".join(pool[at + shift :][:200]) for shift in (0, 28, 56)] for at in range(0, 1700, 10))
    chain = next(
        own for own in chains if shares_a_band(minhash, [*own[:2], own[0]], [*own[1:], own[2]]).tolist() == [1, 1, 0]
    )
    write_jsonl("in/a.jsonl", [text(5), *chain[:2]])
    tokenize("in", near_dedup=True)
    write_jsonl("in/b.jsonl", [chain[2], chain[1], text(6)])
    whole = tokenize("in", near_dedup=True, output_prefix="whole/data")
    Path("in/a.jsonl").unlink()
    grown = tokenize("in", near_dedup=True, append=True)
    assert grown.report.dropped == whole.report.dropped == {"near_duplicate": 2, "duplicate": 1}
    assert digests("out/data") == digests("whole/data") and dropped()[1]["twin_row"] == 2


@pytest.mark.parametrize("tokenizer", [GPT2, "google-t5/t5-small"])
def test_a_merge_and_a_reference_are_compared_by_their_decoded_text(tokenize, client, tokenizer):
    made = {"tokenizer": tokenizer}
    first = write_jsonl(Path("a.jsonl").absolute(), [text(0), "Hello, world", text(1)])
    second = write_jsonl("b.jsonl", [text(2), text(1, " x"), "hello world!", text(2, " y")])
    for source, name in (first, "a"), (second, "b"):
        tokenize(source, output_prefix=f"parts/{name}", **made)
    merged = dasktok.merge(["parts/a", "parts/b"], near_dedup=True, output_prefix="merged/data", client=client)
    assert [merged.source(n).row for n in range(len(merged))] == [0, 1, 2, 0]
    against = tokenize(second, near_dedup=True, dedup_against="parts/a", **made)
    assert len(against) == 1 and "2 near duplicates of documents in" in str(against.report)
    twins = [(each["twin_file"] == first, each["twin_row"], "twin_dataset" in each) for each in dropped()]
    assert twins == [(True, 2, True), (True, 1, True), (False, 0, False)]
    assert len(against.report.near_duplicates["pairs"]) == 3


def test_columns_and_sequences_are_one_text(tokenize, client):
    rows = [{"q": "a b", "a": ["c", "d"]}, {"q": "A", "a": ["b c D"]}, {"q": "a b", "a": ["cd!"]}]
    source, made = write_jsonl("rows.jsonl", rows), {"columns": ["q", "a"]}
    tokenize(source, output_prefix="plain/data", **made)
    merged = dasktok.merge("plain/data", near_dedup=True, output_prefix="merged/data", client=client)
    for data in (tokenize(source, near_dedup=True, **made), merged):
        assert [data.source(n).row for n in range(len(data))] == [0, 2]


def test_a_conversation_is_its_questions_and_answers(tokenize, client):
    def row(system, question, answer):
        roles = zip(("system", "user", "assistant"), (system, question, answer), strict=True)
        return {"messages": [{"role": role, "content": content} for role, content in roles]}

    Path("t.jinja").write_text(TEMPLATE)
    rows = [row(text(0), "Why?", "So."), row(text(0), "How?", "Thus."), row(text(1), "why", "so")]
    made = {"chat": True, "chat_template": "t.jinja", "append_eod": None}
    data = tokenize(write_jsonl("rows.jsonl", rows), near_dedup=True, **made)
    assert [data.source(n).row for n in range(len(data))] == [0, 1]
    with pytest.raises(UsageError, match="holds conversations"):
        dasktok.merge("out/data", near_dedup=True, output_prefix="merged/data", client=client)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"minhash": "14"}, "BANDSxROWS"),
        ({"minhash": "0x8"}, "BANDSxROWS"),
        ({"minhash": "999x8"}, "at most"),
        ({"count": 1}, "count"),
    ],
)
def test_refusals(tokenize, options, words):
    with pytest.raises(DasktokError, match=words):
        tokenize(write_jsonl("rows.jsonl", ["a"]), near_dedup=True, **options)
