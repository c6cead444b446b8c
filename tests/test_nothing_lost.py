"""Inputs and options under which data would be lost or leaked, with the right result of each."""

import collections
import gzip
import json
import random
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer, normalizers

import dasktok
from dasktok.stores.disk import Disk
from tests.sources.reading import encoded, write
from tests.stages import model
from tests.support.jobs import make_texts, write_jsonl

TEXTS = make_texts(200)


def texts_of(data):
    return [data.text(n).removesuffix("<eod>") for n in range(len(data))]


def sides(prefix):
    return [[tuple(ids.tolist()) for ids in dasktok.open(prefix, split=split)] for split in ("train", "valid")]


@pytest.fixture
def merge(client):
    return lambda *names, **options: dasktok.merge(names, **{"output_prefix": "out/all", "client": client} | options)


# Files


@pytest.mark.parametrize("format", ["megatron", "nanogpt"])
def test_a_file_is_not_taken_for_output_by_its_name(tokenize, format):
    names = ["train.parquet", "val.parquet", "index.json", "a_text_document-00000.parquet", "a.skipped.jsonl"]
    for name, text in zip(sorted(names), TEXTS, strict=False):
        write(Path("wiki", name), encoded([{"text": text}], "parquet" if "parquet" in name else "jsonl"))
    options = {"output_prefix": "wiki", "format": format, "exclude": "index.json" if format == "nanogpt" else None}
    expected = [text for name, text in zip(sorted(names), TEXTS, strict=False) if name != options["exclude"]]
    assert texts_of(tokenize("wiki", **options)) == expected
    assert tokenize("wiki", **options).report.already_finished


@pytest.mark.parametrize("given", ["in", "in/*.jsonl", "in/**/*.jsonl"])
def test_a_datasets_lists_in_the_input_folder_are_not_read(tokenize, given):
    write_jsonl("in/rows.jsonl", [*TEXTS, model.QUESTIONS[0], 7])
    options = {"decontaminate": model.write_benchmark(), "on_bad_row": "skip"}
    tokenize(given, output_prefix="in/first", **options)
    assert Path("in/first.dropped.jsonl").exists() and Path("in/first.skipped.jsonl").exists()
    assert tokenize(given, output_prefix="in/first", **options).report.already_finished
    listing = tokenize(given, **options).manifest["listing"]
    assert listing["went_out"] == 1 and listing["changes"]["dropped"].keys() == {"other_output"}


@pytest.mark.parametrize("log", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("given", ["lake/*/data/*/*.parquet", "lake/t/data/y=1", "lake/t/data/y=1/a.parquet", "lake"])
def test_no_way_of_naming_a_tables_files_reads_its_deleted_rows(tokenize, log, given):
    write(Path("lake/t/data/y=1/a.parquet"), encoded([{"text": "deleted"}], "parquet"))
    write(Path("lake/t", log), b"{}")
    with pytest.raises(dasktok.DasktokError, match=r"lake/t is a table in the \w+ format"):
        tokenize(given)


# Rows


@pytest.mark.parametrize("kind", ["jsonl", "json"])
@pytest.mark.parametrize("stray", [{"content": "lost"}, {"Text": "lost"}, {"a": {"body": "lost"}}, {"parts": ["lost"]}])
def test_a_text_under_a_key_that_other_rows_lack_is_a_bad_row(tokenize, kind, stray):
    rows = [{"id": str(n), "text": text} for n, text in enumerate(TEXTS)]
    rows[150:150] = [{"id": "x", **stray}]
    path = write(Path(f"rows.{kind}"), encoded(rows, kind))
    with pytest.raises(dasktok.DasktokError, match=f"no 'text', but a text under '{next(iter(stray))}"):
        tokenize(path, partition_size="2kB")


def test_rows_that_lack_the_column_are_counted_apart_with_their_keys(tokenize):
    rows = [{"url": "u", "text": "one"}, {"url": "v"}, {"url": "w", "status": 404}, {"text": None}, {"text": ""}]
    data = tokenize(write_jsonl("rows.jsonl", rows))
    assert texts_of(data) == ["one", "", "", "", ""]
    for view in str(data.report), str(dasktok.info(data)):
        assert "2 rows with no key 'text'" in view and "'url' (2), 'status' (1)" in view


def test_a_readers_warning_reaches_the_manifest(tokenize):
    data = tokenize(write(Path("rows.csv"), b"An export\n\nid,text\n1,one\n"))
    assert any("header on line 3" in each for each in data.manifest["warnings"])


def test_packing_plain_text_keeps_every_token(tokenize, merge):
    whole = tokenize(write_jsonl("rows.jsonl", TEXTS), output_prefix="whole")
    assert tokenize("rows.jsonl", max_length=16, pack=True).tokens == whole.tokens
    assert merge("whole", max_length=16, pack=True).tokens == whole.tokens


@pytest.mark.parametrize("options", [{"dedup": True}, {"min_length": 6}, {"dedup": True, "validation": 0.3}])
def test_the_pieces_of_a_text_share_its_fate(tokenize, options):
    texts = [f"{text} and the same long ending" for text in TEXTS[:60]]
    tokenize(write_jsonl("rows.jsonl", texts), max_length=8, **options)
    found = collections.defaultdict(list)
    for split in ("train", "valid") if "validation" in options else (None,):
        for each in model.stored("out/data", split):
            found[each.source[1], split] += each.ids
    decode = dasktok.open("out/data").decode
    assert [decode(ids) for _, ids in sorted(found.items())] == [f"{text}<eod>" for text in texts]


@pytest.mark.parametrize("cut", [{"too_long": "truncate"}, {"too_long": "split"}, {"pack": "concat"}])
def test_verify_accepts_only_the_very_piece_that_the_options_make(tokenize, cut):
    path = Path(write_jsonl("rows.jsonl", [f"ab {n} {'of the ' * (n % 9)}cd" for n in range(40)]))
    padded = path.read_text().replace('cd"}', 'cd"}   ')
    path.write_text(padded)
    tokenize(path, max_length=9, append_eod=False, **cut)
    assert dasktok.verify("out/data", against_source=True).problems == []
    path.write_text(padded.replace('"ab', '"x\\nab').replace("}   ", "}"))  # each document is still a part of its row
    assert "differs from row" in str(dasktok.verify("out/data", against_source=True))


# Replacing and appending


@pytest.mark.parametrize("how", ["append", "merge"])
def test_a_plain_run_leaves_the_only_copy_of_a_dataset_alone(tokenize, merge, monkeypatch, how):
    tokenize(write_jsonl("old.jsonl", TEXTS[:150]))
    tokenize(write_jsonl("new.jsonl", TEXTS[150:]), output_prefix="new")
    Path("old.jsonl").unlink()

    def grow():
        if how == "append":
            return tokenize("new.jsonl", append=True)
        return merge("out/data", "new", output_prefix="out/data", overwrite=True)

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Disk, "commit_join", lambda *_: 1 / 0)
        grow()
    with pytest.raises(dasktok.DasktokError, match="only copy"):
        tokenize("new.jsonl")
    assert texts_of(grow()) == TEXTS


def test_append_with_overwrite_is_refused(tokenize):
    with pytest.raises(dasktok.UsageError, match="only one of the two"):
        tokenize(write_jsonl("new.jsonl", TEXTS), append=True, overwrite=True)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"output_prefix": "P", "validation": 0.3}, {"output_prefix": "P_valid"}),
        ({"output_prefix": "P", "validation": 0.3}, {"output_prefix": "P_train", "format": "olmo"}),
        ({"output_prefix": "P_valid"}, {"output_prefix": "P", "validation": 0.3}),
        ({"output_prefix": "P", "columns": "a_text"}, {"output_prefix": "P_a"}),
    ],
)
def test_overwrite_never_breaks_a_neighbouring_dataset(tokenize, first, second):
    write_jsonl("rows.jsonl", [{"text": text, "a_text": text[::-1]} for text in TEXTS])
    tokenize("rows.jsonl", **first)
    with pytest.raises(dasktok.DasktokError, match=f"the dataset .*{first['output_prefix']}\\. Choose another"):
        tokenize("rows.jsonl", overwrite=True, **second)
    assert dasktok.verify(first["output_prefix"])


COPIES = {
    "renamed": lambda old: old.rename("in/z.jsonl"),
    "copied": lambda old: shutil.copy(old, "in/z.jsonl"),
    "compressed": lambda old: (Path("in/z.jsonl.gz").write_bytes(gzip.compress(old.read_bytes())), old.unlink()),
    "converted": lambda old: Path("in/z.parquet").write_bytes(encoded([{"text": t} for t in TEXTS[:90]], "parquet")),
}


@pytest.mark.parametrize("how", COPIES)
def test_append_knows_an_old_file_under_a_new_name(tokenize, how):
    old, options = Path(write_jsonl("in/a.jsonl", TEXTS[:90])), {"shuffle": how == "copied", "validation": 0.2}
    tokenize("in", **options)
    COPIES[how](old)
    with pytest.raises(dasktok.DasktokError, match=r"in/z\.\S+ seems to be \S+in/a\.jsonl"):
        tokenize("in", append=True, **options)
    assert sum(map(len, sides("out/data"))) == 90


def test_append_takes_a_new_file_with_as_many_rows_and_tokens(tokenize):
    write_jsonl("in/a.jsonl", ["the of", "1"])
    tokenize("in")
    write_jsonl("in/b.jsonl", ["the of", "2"])
    assert texts_of(tokenize("in", append=True)) == ["the of", "1", "the of", "2"]


# Comparing documents

UNLIKE = {
    "pieces": ({"max_length": 9}, "pieces of texts"),
    "joined": ({"max_length": 32, "pack": "concat"}, "pieces of texts"),
    "truncated": ({"max_length": 9, "too_long": "truncate"}, "truncated at 9"),
    "stripped": ({"strip": True}, "whitespace stripped"),
    "olmo": ({"format": "olmo"}, "whitespace stripped"),
    "sentences": ({"split_sentences": True}, "sentences by"),
}


@pytest.mark.parametrize("name", UNLIKE)
def test_datasets_whose_copies_would_be_missed_are_refused(tokenize, merge, name):
    options, cause = UNLIKE[name]
    tokenize(write_jsonl("rows.jsonl", TEXTS), output_prefix="other", **options)
    tokenize("rows.jsonl", output_prefix="plain", validation=0.2)
    for job in (
        lambda: tokenize("rows.jsonl", dedup_against="other"),
        lambda: merge("plain", "other"),
        lambda: merge("plain_train", "other", dedup=True),
    ):
        with pytest.raises(dasktok.DasktokError, match=cause):
            job()


@pytest.mark.parametrize("made", [{}, {"max_length": 40, "too_long": "truncate"}])
@pytest.mark.parametrize("job", [{"max_length": 30, "too_long": "truncate"}, {"max_length": 30, "too_long": "drop"}])
def test_a_job_that_cuts_still_finds_every_copy(tokenize, made, job):
    tokenize(write_jsonl("half.jsonl", TEXTS[:100]), output_prefix="other", **made)
    if made and job["too_long"] == "drop":
        with pytest.raises(dasktok.DasktokError, match="truncated at 40"):
            tokenize(write_jsonl("rows.jsonl", TEXTS), dedup_against="other", **job)
    else:
        tokenize(write_jsonl("rows.jsonl", TEXTS), dedup_against="other", **job)
        assert min(each.source[1] for each in model.stored("out/data")) >= 100


@pytest.mark.parametrize("other", [{}, {"validation": 0.05}])
@pytest.mark.parametrize("options", [{}, {"dedup": True}, {"weights": [1, 2], "max_epochs": 3, "train_tokens": 9000}])
def test_a_merge_keeps_held_out_text_out_of_training(tokenize, merge, other, options):
    tokenize(write_jsonl("rows.jsonl", TEXTS), output_prefix="first", **other)
    tokenize("rows.jsonl", output_prefix="second", validation=0.3)
    found = []
    for size in "3kB", "1MB":
        merge("first", "second", overwrite=True, partition_size=size, **options)
        found.append(sides("out/all"))
    train, valid = found[0]
    assert found[0] == found[1] and not set(train) & set(valid) and set(valid) == set(sides("second")[1])
    assert options or len(train) + len(valid) == 2 * len(TEXTS)


def test_texts_that_become_equal_documents_are_on_one_side(tokenize, small_tokenizer, merge):
    uncased = Tokenizer.from_file(small_tokenizer)
    uncased.normalizer = normalizers.Lowercase()
    uncased.save("uncased.json")
    write_jsonl("cases.jsonl", [case(f"{n} the Harbour") for case in (str.lower, str.upper) for n in range(60)])
    write_jsonl("endings.jsonl", [f"{n} of the harbour of the {end}" for end in "ab" for n in range(60)])
    tokenize("cases.jsonl", tokenizer="uncased.json", eod_token="<eod>", validation=0.3, output_prefix="a")
    tokenize("endings.jsonl", max_length=4, too_long="truncate", validation=0.3, output_prefix="b")
    merge(tokenize("endings.jsonl", validation=0.3).report.output_prefix, max_length=4, too_long="truncate")
    for prefix in "a", "b", "out/all":
        train, valid = sides(prefix)
        assert len(train) + len(valid) == 120 and not set(train) & set(valid)
        assert "moved to the validation side" in str(dasktok.info(prefix))


# Random files under random options


def random_row(chance, text):
    """A row, and what must become of it when bad rows are skipped."""
    return chance.choices(
        [({"text": text}, "text"), ({"text": ""}, "empty"), ({"text": "The same."}, "text"), ({"text": 7}, "bad"),
         ({"body": "elsewhere"}, "bad"), ({}, "empty")],
        [20, 2, 3, 1, 1, 1],
    )[0]  # fmt: skip


def write_random_file(chance, name):
    """The text of each row, with None for a bad one, and the row's score."""
    kind, written = chance.choice(["jsonl", "jsonl.gz", "json", "csv", "parquet", "arrow"]), []
    for text in make_texts(chance.randint(5, 60), chance.random(), words=12):
        row, fate = random_row(chance, text)
        if "json" not in kind and not isinstance(row.get("text"), str):
            row, fate = {"text": text}, "text"
        written.append((row | {"score": chance.randrange(4)}, fate))
    rows = [{"text": "first", "score": 3}, *(row for row, _ in written)]
    data = encoded(rows, kind.removesuffix(".gz"))
    data = data.replace(b"}\n", b"}\n\n", 3) if kind == "jsonl" else data
    path = write(Path("in", f"{name}.{kind}").absolute(), gzip.compress(data) if kind.endswith(".gz") else data)
    fates = ["text", *(fate for _, fate in written)]
    return {
        (str(path), n): (None if fate == "bad" else row.get("text", ""), row["score"])
        for n, (row, fate) in enumerate(zip(rows, fates, strict=True))
    }


@pytest.mark.parametrize("seed", range(16))
def test_every_row_of_random_files_is_accounted_for(tokenize, small_tokenizer, seed):
    chance, tokenizer = random.Random(seed), Tokenizer.from_file(small_tokenizer)
    rows = {place: row for name in "abc" for place, row in write_random_file(chance, name).items()}
    choices = [
        {"where": "score > 0"}, {"dedup": True}, {"shuffle": True}, {"validation": 0.3}, {"min_length": 4},
        {"format": "olmo", "strip": False}, {"max_length": 24, "too_long": chance.choice([None, "drop"])},
    ]  # fmt: skip
    options = {name: value for each in choices if chance.random() < 0.5 for name, value in each.items()}
    options |= {"pack": True} if "max_length" in options and chance.random() < 0.5 else {}
    report = tokenize(
        "in", on_bad_row="skip", max_bad_rows="50%", partition_size=chance.choice(["700", "1MB"]), **options
    ).report

    expected, fates, seen = {}, collections.Counter(), set()
    keeps_empty = "format" not in options and "pack" not in options
    for place, (text, score) in rows.items():
        ids = (*tokenizer.encode(text).ids, tokenizer.token_to_id("<eod>")) if text else ()
        reasons = {
            "where": "where" in options and not score,
            "bad": text is None,
            "too_short": len(ids) < options.get("min_length", 0),
            "too_long": options.get("too_long") and len(ids) > 24,
            "empty": not ids and not keeps_empty,
            "duplicate": "dedup" in options and ids in seen,
        }
        if reason := next(filter(reasons.get, reasons), None):
            fates[reason] += 1
        else:
            expected[place] = collections.Counter(ids)
            seen.add(ids)
    found, splits = (
        collections.defaultdict(collections.Counter),
        ("train", "valid") if "validation" in options else [None],
    )
    stored = [model.stored("out/data", split) for split in splits]
    for each in (each for side in stored for each in side):
        found[each.source].update(each.ids)
    assert found == expected
    assert len({each.source for each in stored[0]} & {each.source for each in stored[-1]}) in (0, len(found))
    assert (
        sum((collections.Counter(each["changes"]["dropped"]) for each in report.ledger), collections.Counter()) == fates
    )
    assert (report.ledger[0]["came_in"], report.ledger[-1]["went_out"]) == (len(rows), sum(map(len, stored)))
    skipped = Path("out/data.skipped.jsonl").read_text().splitlines() if fates["bad"] else []
    assert all(rows[each["file"], each["row"]][0] is None for each in map(json.loads, skipped))
