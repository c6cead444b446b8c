"""The public functions as someone in Python meets them: their keywords, and their advice."""

import inspect
import pydoc
from pathlib import Path

import pytest

import dasktok
from dasktok.calling import for_python
from dasktok.cli.parser import parse
from dasktok.options import MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS, keywords
from tests.support.jobs import make_texts, write_jsonl
from tools.keywords import source


@pytest.mark.parametrize(
    ("shell", "python"),
    [
        (
            "Add --overwrite, or choose another --output-prefix.",
            "Add overwrite=True, or choose another `output_prefix`.",
        ),
        ("Add --no-add-special-tokens or --on-bad-row skip.", 'Add add_special_tokens=False or on_bad_row="skip".'),
        ("--pack needs --max-length 4,096.", "`pack` needs max_length=4_096."),
        ("Give --tokenizer a name (or --include '*.py').", "Give `tokenizer` a name (or include='*.py')."),
        ("Did you mean --columns Text?", 'Did you mean columns="Text"?'),
        ("They differ in --strip: off there.", "They differ in `strip`: off there."),
        ("Run `dasktok stage` with the same flags.", "Run `dasktok.stage` with the same arguments."),
        ("It's no --seed, it's a --count.", "It's no `seed`, it's a `count`."),
        ("No column 'a --seed b' in x--seed/ --seed.txt", None),
        ("Compress it without --long, or `srun --jobs`.", None),
    ],
)
def test_advice_is_respelt_and_other_text_is_not(shell, python):
    assert for_python(shell) == for_python(for_python(shell)) == (python or shell)


def test_errors_and_warnings_are_spelt_for_their_caller(tokenize, client, small_tokenizer, capsys):
    data = tokenize(source := write_jsonl("in.jsonl", make_texts(5)), seed=3)
    assert "`seed` has no effect without shuffle=True" in capsys.readouterr().err
    with pytest.raises(dasktok.DasktokError, match="Add overwrite=True to replace it"):
        tokenize(source, shuffle=True)
    with pytest.raises(dasktok.DasktokError, match="Add overwrite=True to replace it"):
        dasktok.submit(source, tokenizer=small_tokenizer, output_prefix="out/data", client=client).result()
    with pytest.raises(dasktok.UsageError, match=r"^Give one of `doc`, `token` and `pack`"):
        dasktok.show(data)
    command, given = parse(["show", "out/data"])
    with pytest.raises(dasktok.UsageError, match=r"^Give one of --doc and --token"):
        command(given)


def test_the_keywords_for_editors_are_those_of_the_options():
    assert Path(keywords.__file__).read_text() == source() + "\n", "Run `make keywords`."


@pytest.mark.parametrize(("name", "options"), [("tokenize", TOKENIZE_OPTIONS), ("merge", MERGE_OPTIONS)])
def test_help_shows_each_keyword_with_its_type_and_meaning(name, options):
    function = getattr(dasktok, name)
    parameters = inspect.signature(function).parameters
    assert set(options) <= set(parameters) and parameters["seed"].annotation == "int | None"
    assert f"shuffle: {OPTIONS['shuffle'].help}" in pydoc.plain(pydoc.render_doc(function))


@pytest.mark.parametrize(
    ("name", "wrong", "right", "error"),
    [
        ("tokenize", "shufle", "shuffle", dasktok.UsageError),
        ("plan", "storage_option", "storage_options", dasktok.UsageError),
        ("merge", "weight", "weights", dasktok.UsageError),
        ("open", "colum", "column", TypeError),
        ("inspect", "source", "sources", TypeError),
    ],
)
def test_a_misspelt_keyword_names_the_nearest_right_one(name, wrong, right, error):
    with pytest.raises(error, match=rf"no option {wrong}\. Did you mean {right}\?"):
        getattr(dasktok, name)("x", **{wrong: 1})


def test_whatever_takes_a_dataset_takes_an_open_one(tokenize, client):
    data = tokenize(write_jsonl("in.jsonl", texts := make_texts(9)))
    assert dasktok.open(data).text(3) == dasktok.show(data, doc=3).text == texts[3] + "<eod>"
    assert dasktok.info(data).documents == 9 and dasktok.info([data, data]) and dasktok.verify(data)
    assert dasktok.status(data).state == "finished" and dasktok.find(data, texts[3]).documents == 1
    assert len(dasktok.merge(data, output_prefix="copy", client=client)) == 9
    more = write_jsonl("more.jsonl", [*texts, "new"])
    assert len(tokenize(more, output_prefix="new", dedup_against=data)) == 1
