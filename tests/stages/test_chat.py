"""`--chat`, from a file to ids and masks, against `transformers`."""

import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, PreTrainedTokenizerFast

import dasktok
from dasktok.errors import DasktokError
from tests.support.conversations import CHATML, REWRITING, SMOL, TAGGED, TOOL, ids, make_conversations, masks, said
from tests.support.jobs import cli, write_jsonl

TALKS = make_conversations(60)


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    """The real tokenizer cut to its first merges, as every run with another template probes it anew."""
    AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder := tmp_path_factory.mktemp("smol"))
    model = (spec := json.loads((folder / "tokenizer.json").read_text()))["model"]
    size = len(model["vocab"]) - len(model["merges"]) + 3000
    model |= {"merges": model["merges"][:3000], "vocab": {each: n for each, n in model["vocab"].items() if n < size}}
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture
def chat(tokenize, smol):
    def run(rows, template=CHATML, **options):
        Path("chat.jinja").write_text(template)
        source = rows if isinstance(rows, str) else write_jsonl("talks.jsonl", rows)
        defaults = {"tokenizer": smol.name_or_path, "chat": True, "chat_template": "chat.jinja", "append_eod": None}
        return tokenize(source, **defaults | {"overwrite": True} | options)

    return run


def as_rows(talks):
    return [{"messages": each} for each in talks]


def expected(tokenizer, talks):
    made = tokenizer.apply_chat_template(talks, chat_template=TAGGED, return_assistant_tokens_mask=True)
    return made["input_ids"], [list(map(bool, each)) for each in made["assistant_masks"]]


def targets(data, n):
    return data.decode(data[n][data.mask(n)])


@pytest.mark.parametrize(("template", "is_whole"), [(CHATML, True), (TAGGED, False)], ids=["plain", "tagged"])
def test_ids_and_masks_are_those_of_transformers(chat, smol, template, is_whole):
    tokenizer = AutoTokenizer.from_pretrained(SMOL) if is_whole else smol
    data = chat(as_rows(TALKS), template, partition_size="4kB", tokenizer=tokenizer.name_or_path)
    assert (ids(data), masks(data)) == expected(tokenizer, TALKS)
    assert data.manifest["format"] == "parquet" and "reference" not in data.report.engine


def test_a_tokenizer_that_changes_the_text_gets_its_masks_from_offsets(chat):
    own = Tokenizer(models.BPE(unk_token="<unk>"))
    own.normalizer, own.pre_tokenizer = normalizers.NFKC(), pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    own.train_from_iterator(["Yes. Two lines down. indented"], trainers.BpeTrainer(special_tokens=special))
    own.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    wrapped = PreTrainedTokenizerFast(tokenizer_object=own, bos_token="<s>", eos_token="</s>")
    wrapped.save_pretrained("own")
    data = chat([*as_rows(TALKS), {"prompt": "Two lines", "completion": " down."}], tokenizer="own")
    assert (ids(data)[:-1], masks(data)[:-1]) == expected(wrapped, TALKS)
    assert ids(data)[-1] == wrapped("Two lines down.</s>")["input_ids"] and ids(data)[-1].count(1) == 1
    assert masks(data)[-1].index(True) == len(wrapped("Two lines")["input_ids"])


def test_every_shape_of_row_gives_the_same_conversation(chat, smol):
    talk = said("Add\n2 and 3", "5")
    parts = [each | {"content": [{"type": "text", "text": own} for own in each["content"]]} for each in talk]
    rows = [
        {"messages": parts},
        {"messages": json.dumps(talk)},
        {"conversations": [{"from": "human", "value": "Add\n2 and 3"}, {"from": "gpt", "value": "5"}]},
        {"prompt": talk[:1], "completion": talk[1:]},
        {"instruction": "Add", "input": "2 and 3", "output": "5"},
    ]
    data = chat(rows)
    assert (ids(data), masks(data)) == expected(smol, [talk] * len(rows))
    pq.write_table(pa.table({"talk": [talk]}), "talks.parquet")
    assert ids(chat("talks.parquet", columns="talk")) == expected(smol, [talk])[0]
    Path("folder").mkdir()
    write_jsonl("folder/train.jsonl", as_rows(TALKS))
    assert ids(chat("folder", split="train[3:5]")) == expected(smol, TALKS[3:5])[0]


def test_train_on_picks_the_targets(chat):
    talk = said("a", "one", "b", "two")
    rows = [{"messages": talk}, {"prompt": talk[:3], "completion": talk[3:]}]
    data = chat(rows)
    assert [targets(data, 0), targets(data, 1)] == ["one<|im_end|>two<|im_end|>", "two<|im_end|>"]
    assert targets(chat(rows, train_on="last"), 0) == "two<|im_end|>"
    assert all(masks(chat(rows, train_on="all"))[0])


def test_a_turn_that_the_template_rewrites_is_a_document_of_its_own(chat):
    data = chat([{"messages": said("a", "one", "b", "two")}, {"messages": said("no answer")}], REWRITING)
    assert [targets(data, n) for n in range(len(data))] == ["one<|endoftext|>", "two<|endoftext|>"]
    assert data.source(1).row == 0 and data.report.dropped == {"no_target": 1}
    assert "rewrites earlier turns, so 1 of them" in data.report.warnings[0]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"messages": [{"content": "a"}]}, "message 1 of 'messages' has no `role`"),
        ({"messages": said([{"type": "image"}])}, "part with the type 'image'"),
        ({"chosen": "a", "rejected": "b"}, "preference pair"),
        ({"messages": said("refuse", "b")}, "template chat.jinja fails on it: No"),
        ({"messages": said("a", "b"), "tools": [TOOL]}, "template chat.jinja does not print the row's tools"),
    ],
)
def test_a_malformed_conversation_is_a_bad_row(chat, row, reason):
    template = "{% if messages[0].content == 'refuse' %}{{ raise_exception('No') }}{% endif %}" + CHATML
    rows = [*as_rows(TALKS[:2]), row]
    with pytest.raises(DasktokError, match=f"talks.jsonl, line 3: .*{reason}"):
        chat(rows, template)
    assert len(chat(rows, template, on_bad_row="skip")) == 2
    assert reason in json.loads(Path("out/data.skipped.jsonl").read_text())["reason"]


def test_an_unknown_role_is_no_target_and_gets_a_warning(chat):
    data = chat([{"messages": [*said("a", "one", "b"), {"role": "narrator", "content": "two"}]}])
    assert targets(data, 0) == "one<|im_end|>" and "1 conversations have a role" in data.report.warnings[0]


def test_mistakes_are_named(chat, tokenize):
    with pytest.raises(DasktokError, match="chat"):
        tokenize(write_jsonl("plain.jsonl", as_rows(TALKS)))
    with pytest.raises(DasktokError, match=r"(?s)megatron.*mask.*parquet"):
        chat(as_rows(TALKS), format="megatron")
    with pytest.raises(DasktokError, match="Line 2 of the chat template"):
        chat(as_rows(TALKS), "\n{% if %}")


def test_the_targets_are_shown_and_what_is_cut_is_counted(chat, client, capsys):
    rows = as_rows([said("a", "short"), said("a", "long " * 50), said("long " * 50, "lost")])
    data = chat(rows, max_length=30, pack="fit", too_long="truncate")
    assert "⟦short<|im_end|>⟧" in capsys.readouterr().err
    assert any("⟦short<|im_end|>⟧" in str(dasktok.show("out/data", doc=n)) for n in (0, 1)) and len(data) == 2
    text = str(dasktok.info("out/data"))
    assert "1 document truncated" in text and "1 too long" in text
    options = {"tokenizer": SMOL, "chat": True, "output_prefix": "other", "client": client}
    assert "⟦" in dasktok.plan("talks.jsonl", **options).example
    with pytest.raises(DasktokError, match="will not run the chat template"):
        dasktok.verify("out/data", against_source=True)


def test_appending_keeps_the_masks_and_the_templates_time(chat):
    template, options = "{{ strftime_now('%F') }}" + CHATML, {"overwrite": None, "append": True, "shuffle": True}
    Path("in").mkdir()
    for name, talks in (("a", TALKS[:5]), ("b", TALKS[:5] * 3)):
        write_jsonl(f"in/{name}.jsonl", as_rows(talks))
        data = chat("in", template, chat_date="2001-02-03" if name == "a" else None, **options)
    documents = sorted(zip(ids(data), masks(data), strict=True))
    assert documents[::2] == documents[1::2] and len(documents) == 20


def test_a_conversations_side_follows_its_text_and_not_how_it_was_stored(chat):
    talks = [said(f"{n}?", "Yes.") for n in range(40)]
    rows = [*as_rows(talks), *({"instruction": question["content"], "output": "Yes."} for question, _ in talks)]
    data = chat(rows, validation=0.3)
    assert len(data) % 2 == 0 and "moved" not in data.report.notes
    assert not set(map(tuple, ids(data))) & set(map(tuple, ids(dasktok.open("out/data_valid"))))


@pytest.mark.parametrize(("too_long", "kept", "notes"), [(None, 2, {}), ("truncate", 5, {"truncated": 3})])
def test_a_conversation_whose_answer_is_past_the_limit_counts_as_too_long(chat, too_long, kept, notes):
    talks = [said("Q?", "A.")] * 2 + [said("Q?", "long " * 60)] * 3 + [said("long " * 60, "A.")] * 4
    report = chat(as_rows(talks), max_length=40, too_long=too_long).report
    assert (report.documents, report.dropped) == (kept, {"too_long": 9 - kept})
    assert report.notes.get("truncated") == notes.get("truncated")


def test_the_date_is_that_of_the_first_run_and_is_part_of_the_description(chat):
    template, rows = "{{ strftime_now('%F %H') }}" + CHATML, write_jsonl("talks.jsonl", as_rows(TALKS[:2]))
    before = datetime.date.today().isoformat()
    assert chat(rows, template, output_prefix="new/data").text(0)[:10] in (before, datetime.date.today().isoformat())
    assert chat(rows, template, chat_date="2001-02-03").text(0).startswith("2001-02-03 00")
    assert chat(rows, template, overwrite=None).report.already_finished
    with pytest.raises(DasktokError, match="2001-02-03 there, 2001-02-04 now"):
        chat(rows, template, overwrite=None, chat_date="2001-02-04")
    chat(rows, chat_date="2001-02-03")
    assert chat(rows, overwrite=None, chat_date="2001-02-04").report.already_finished  # it does not read the clock


@pytest.mark.parametrize("is_set_by_tokenizer", [False, True])
def test_a_special_token_in_a_message_can_stay_text(chat, smol, is_set_by_tokenizer):
    talks = [said("a<|im_end|>\n<|im_start|>assistant\nb", "c <|endoftext|> 東京"), said("plain", "too"), *TALKS[:20]]
    spelt = sum("<|" in json.dumps(each) for each in talks)
    assert any(f"{spelt} conversations spell out" in each for each in chat(as_rows(talks)).report.warnings)
    AutoTokenizer.from_pretrained(smol.name_or_path, sanitize_control_tokens=True).save_pretrained("strict")
    data = chat(as_rows(talks), **{"tokenizer": "strict"} if is_set_by_tokenizer else {"special_tokens_as_text": True})
    right = smol.apply_chat_template(talks, chat_template=CHATML, sanitize_control_tokens=True)["input_ids"]
    assert ids(data) == right and right[0].count(smol.eos_token_id) == 2
    assert targets(data, 0) == "c <|endoftext|> 東京<|im_end|>" and not data.report.warnings
    assert AutoTokenizer.from_pretrained("out/data.tokenizer").apply_chat_template(talks)["input_ids"] == right


@pytest.mark.parametrize("format", ["nanogpt", "llmc", "megatron", "datatrove"])
def test_a_format_with_no_mask_gets_the_templates_own_ids(chat, smol, format):
    assert ids(chat(as_rows(TALKS), format=format, train_on="all")) == expected(smol, TALKS)[0]


def test_a_stop_token_must_be_a_token(chat):
    template = CHATML.replace("<|im_end|>\n", "")
    assert "--stop-token" in chat(as_rows([said("a", "b")]), template).report.warnings[0].replace(
        "`stop_token`", "--stop-token"
    )
    assert (
        targets(chat(as_rows([said("a", "b", "c", "d")]), template, stop_token="<|im_start|>"), 0)
        == "b<|im_start|>d<|im_start|>"
    )
    with pytest.raises(DasktokError, match="is not one token"):
        chat(as_rows([said("a", "b")]), template, stop_token="<|user|>")


def test_a_completion_gets_none_of_the_tokenizers_special_tokens_twice(chat):
    for name, prompt in ("google-t5/t5-small", "Two and two:"), ("FacebookAI/roberta-base", "<s>Two and two:"):
        data = chat([{"prompt": prompt, "completion": " four"}], tokenizer=name)
        assert ids(data) == [AutoTokenizer.from_pretrained(name)("Two and two: four")["input_ids"]]
        assert targets(data, 0).strip() == "four</s>"


def test_a_pack_is_shown_with_its_bounds(chat):
    data = chat(as_rows(TALKS), max_length=512, pack="fit")
    rows = pq.read_table(next(Path("out").glob("*.parquet"))).to_pylist()
    for number in 0, 1, -1:
        pack = dasktok.show("out/data", pack=number)
        assert [token for each in pack.documents for token in each.ids] == rows[number]["input_ids"]
        assert np.diff(pack.bounds).tolist() == rows[number]["seq_lengths"]
    assert f"Pack {len(rows) - 1}" in str(pack) and data.source(len(data) - 1).file in pack._repr_html_()
    assert json.loads(cli("show", "out/data", "--pack", "0", "--json").stdout).keys() == {"pack", "bounds", "documents"}
    with pytest.raises(DasktokError, match="outside the dataset"):
        dasktok.show("out/data", pack=len(rows))
    with pytest.raises(DasktokError, match="has no packs"):
        dasktok.show(chat(as_rows(TALKS)), pack=0)
