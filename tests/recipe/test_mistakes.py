"""A recipe's mistakes are found before any work, with their lines, and YAML means what was typed."""

import re
from pathlib import Path

import pytest

import dasktok
from dasktok.errors import DasktokError
from dasktok.recipe.recipe import read_recipe
from tests.support.jobs import GPT2

HEAD = "output: tokens\ndefaults: {tokenizer: tokenizer.json}\nsources:\n  books: {input: raw/books}\n"
MIX = "mixes:\n  main: "
MISTAKES = {
    "  web:\n    input: raw/web\n    near_dedupe: true": "line 7: `near_dedupe` is not an .* mean near_dedup",
    "  web:\n    input: raw/web\n    input: raw/code": "line 7: `input` is given twice, here and on line 6",
    "  web:\n    json_keys: a\n    columns: b": "line 7: `columns` is given twice",
    "  books: {input: raw/web}": "line 5: `books` is given twice",
    "mixs: {}": "line 5: .* no `mixs`. Did you mean mixes",
    "seed: 1": "belongs under `defaults`",
    "  web: {where: a > 1}": "line 5: `web` needs `input`",
    "  web: raw/web": "line 5: `web` must hold `key: value`",
    "  web: {input: raw/wbe}": "line 5: In `web`: .*raw/wbe matches no file",
    "  web: {input: raw/web, tokenizer: raw/none.json}": "line 5: In `web`: .*none.json",
    "  web: {input: raw/web, where: scor > 1}": r"(?s)line 5: In `web`: `where` has a mistake.*'scor'",
    "  web: {input: raw/web, decontaminate: raw/none.jsonl}": "line 5: In `web`: .*none.jsonl matches no file",
    "  web: {input: raw/web, drop_ids: none.txt, id_column: id}": "none.txt does not exist",
    "  web: {input: raw/web, validation: 2}": "line 5: `validation` cannot be '2'",
    "  web: {input: raw/web, pack: yes}": "line 5: In `web`: `pack` needs `max_length`",
    "  web: {input: raw/web, weights: [1]}": "`weights` is not an option of a source",
    "  web: {input: raw/web, jobs: 8}": "holds for the whole build",
    "  web: {input: raw/web, append: true}": "`append` cannot stand in a recipe",
    "  web: {input: raw/web, output_prefix: x}": "`output_prefix` cannot stand in a recipe",
    "  web: {input: raw/web, dedup_against: bookz}": "line 5: The recipe has no dataset `bookz`. Did you mean books",
    "  web: {input: raw/web, dedup_against: old/web}": "line 5: In `web`: There is no dataset at",
    "  a: {input: raw/web, dedup_against: b}\n  b: {input: raw/web, dedup_against: tokens/a}": "circle: . needs",
    "  ../web: {input: raw/web}": "cannot name a dataset's files",
    "  books_valid: {input: raw/web}": "one side of `books`",
    "  web: {input: !!python/object/apply:os.system [touch made]}": "line 5: The tag .* is not allowed",
    "  web: &web {<<: *web}": "circle",
    "  web: {input: {a: b}}": "line 5: `input` takes one value",
    "\tweb: {}": "line 5: This is not valid YAML",
    "  web:\n    input: *.jsonl": "line 6: This is not valid YAML.*quote",
    MIX + "{train_tokens: 9}": "line 6: `main` needs either `weights`",
    MIX + "{weights: [1]}": "line 6: `main` needs either `weights`",
    MIX + "{weights: {books: much}}": "line 6: `weights` cannot be",
    MIX + "{weights: {books: 1, books: 2}}": "`books` is given twice",
    MIX + "{weights: {book: 1}}": "no dataset `book`. Did you mean books",
    MIX + "{weights: {books: 1}, max_epochs: {web: 2}}": "`web` is not one of this mix's datasets",
    MIX + "{weights: {books: 1}, where: a > 1}": "not an option of a mix",
    MIX + "{weights: {books: 1}, after: books}": "`books` is a source",
    MIX + "{weights: {main: 1}}": "circle: main needs main",
    MIX + "{weights: {books: 1}}\n  next: {weights: {books: 1}, after: main, seed: 1}": "line 7: .*the same `seed`",
    "mixes:\n  books: {datasets: books}": "line 6: `books` is the source on line 4 too",
    f"  web: {{input: raw/web, tokenizer: {GPT2}}}\n{MIX}{{datasets: [books, web]}}": "line 7.*`web` has another",
    MIX + "{datasets: books}\n  next: {weights: {books: 1}, after: main}": "line 7: .*`main`, which draws nothing",
    MIX + "{datasets: books_valid}": "line 6: .*`books` has no sides",
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.items(), ids=range(len(MISTAKES)))
def test_a_mistake_is_refused_before_any_work(project, client, text, words):
    project.path.write_text(HEAD + text)
    before = project.times()
    with pytest.raises(DasktokError, match=words):
        dasktok.build(project.path, client=client)
    assert project.times() == before and not Path("made").exists()


def test_the_mistakes_of_several_datasets_come_at_once(project):
    project.path.write_text(HEAD + "  a: {inpt: x}\n  b: {input: x, shufle: 1}")
    with pytest.raises(DasktokError, match=r"line 5: `inpt`.*\n.*line 6: `shufle`"):
        dasktok.build(project.path)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "Cannot read"),
        (b"", "is empty"),
        (b"- a", "must hold"),
        (b"\xff\x00\xe9", "not a recipe"),
        (b"output: x", "names no dataset"),
        (b"sources: {}", "needs `output`"),
        (b"[" * 5000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_file_that_is_no_recipe(content, words):
    if content is not None:
        Path("corpus.yaml").write_bytes(content)
    with pytest.raises(DasktokError, match=words):
        dasktok.build("corpus.yaml")


def test_an_unknown_name_and_a_data_option_are_refused(project):
    with pytest.raises(DasktokError, match=r"no dataset mian\. Did you mean main"):
        project.build("mian")
    with pytest.raises(DasktokError, match="The recipe alone decides"):
        project.build(seed=1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_means_what_was_typed(encoding, monkeypatch):
    text = """
output: 007
defaults: {tokenizer: t, walltime: 10:00:00, jobs: 3, queue: a, validation: 1%, max_epochs: 2, seed: 010}
sources:
  no: &usual {input: /raw, lang: no, dedup: no, eod_token: 1.10, chat_date: 2020-01-31, validation: ~}
  2020:
    <<: *usual
    dedup: yes
    chat-option: {thinking: false, name: "false"}
mixes:
  on: {weights: {no: 0.1, 2020: 1e3}, train_tokens: 1e9, max_epochs: {no: 4}}
"""
    Path("r.yaml").write_text(text, encoding, newline="\r\n")
    Path("dasktok.yaml").write_text("shuffle: true\njobs: 5")
    monkeypatch.setenv("DASKTOK_STRIP", "1")
    recipe = read_recipe("r.yaml", {"queue": "b"})
    no, year, on = (target.job for target in recipe.targets.values())
    assert no.output.prefix == str(Path("007/no").absolute())
    assert (no.text.lang, no.text.eod_token, no.chat.date, no.selection.validation) == (
        "no",
        "1.10",
        "2020-01-31",
        None,
    )
    assert (no.selection.dedup, year.selection.dedup, year.text.lang) == (False, True, "no")
    assert year.chat.variables == ("thinking=false", 'name="false"')
    assert (on.mix.weights, on.mix.train_tokens, on.mix.max_epochs) == (("0.1", "1e3"), 10**9, ("4", "2"))
    assert (no.selection.shuffle, no.text.strip, on.selection.seed) == (False, None, 10)
    assert (recipe.running.cluster.walltime, recipe.running.cluster.jobs, recipe.running.cluster.queue) == (
        "10:00:00",
        5,
        "b",
    )


def test_an_outside_mix_that_cannot_be_followed_is_refused_before_any_work(project, tokenize):
    tokenize(project.folder / "raw/books", output_prefix=project.folder / "old/books")
    project.recipe["mixes"]["anneal"]["after"] = "old/books"
    with pytest.raises(DasktokError, match="does not record where its draws ended"):
        project.build()
    assert not (project.folder / "tokens").exists()


def test_a_lock_with_an_emptied_version_is_refused(project):
    project.build("books")
    lock = project.folder / "corpus.lock"
    lock.write_text(re.sub(r'(a\.jsonl": )".*"', r'\1""', lock.read_text()))
    with pytest.raises(DasktokError, match=r"a\.jsonl has changed"):
        project.build("books", locked=True)
