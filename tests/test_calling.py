"""The public functions as someone in Python meets them: their keywords, and their advice."""

import ast
import inspect
import pydoc
import re
from pathlib import Path

import pytest

import dasktok
from dasktok.cli.parser import COMMANDS, parse
from dasktok.options import MERGE_OPTIONS, OPTIONS, TOKENIZE_OPTIONS, keywords
from dasktok.options.spelling import for_python
from tests.support.jobs import cli, make_texts, write_jsonl
from tools.keywords import source

FLAG = re.compile(r"--[a-z_-]+")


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
        ("Run `dasktok merge --pack concat --max-length N`.", 'Run `dasktok.merge(pack="concat", max_length=N)`.'),
        ("Use `merge --weights` or `dasktok info A B`.", "Use `dasktok.merge(weights=...)` or `dasktok.info(A, B)`."),
        ("It's no --seed, it's a --count.", "It's no `seed`, it's a `count`."),
        ("No column 'a --seed b' in x--seed/ --seed.txt", None),
        ("Compress it without --long, or `srun --jobs`.", None),
    ],
)
def test_advice_is_respelt_and_other_text_is_not(shell, python):
    assert for_python(shell) == for_python(for_python(shell)) == (python or shell)


def messages_of(node):
    """Each string in the code, with a bullet for the values in it. Docstrings and patterns are not messages."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "\N{BULLET}" for part in node.values)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            if not (isinstance(node, ast.JoinedStr) and isinstance(child, ast.Constant)):
                yield from messages_of(child)


def test_no_message_of_the_package_keeps_a_flag_in_python(capsys):
    for name in COMMANDS:
        with pytest.raises(SystemExit):
            parse([name, "--help-all" if name in ("tokenize", "merge") else "--help"])
    flags = {*re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)} - {"--version"}
    paths = [path for path in Path(dasktok.__file__).parent.rglob("*.py") if path.parent.name != "cli"]
    messages = [text for path in paths for text in messages_of(ast.parse(path.read_text())) if " " in text]
    with_flags = [text for text in messages if flags & {*FLAG.findall(text)}]
    assert len(with_flags) > 100
    assert [text for text in with_flags if flags & {*FLAG.findall(for_python(text))}] == []


def test_cards_name_keywords_but_keep_the_trainers_flags_and_the_users_words(tokenize, capsys):
    def keep(row):
        dasktok.log.warning("try --seed 3")
        return row["text"]

    rows = [{"text": text, "n": n} for n, text in enumerate(make_texts(4))]
    data = tokenize(write_jsonl("in.jsonl", rows), append_eod=False, where="n > 0", transform=keep)
    assert "try --seed 3" in capsys.readouterr().err
    assert "Add --append-eod" in data.manifest["warnings"][0]
    for card in data._repr_html_(), data.report._repr_html_():
        assert "Add append_eod=True" in card and "not matching `where`" in card and "--split 100,0,0" in card
        assert "--append-eod" not in card and "--where" not in card


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "message"),
    [
        ("show", ["x", 3], {}, r"too many positional.*dasktok\.show\(dataset, doc=\.\.\."),
        ("show", ["x"], {"doc": "3"}, "`doc` cannot be '3'"),
        ("info", ["x", 3], {}, "and got 3"),
        ("info", [3], {}, "and got 3"),
        ("verify", ["x", True], {}, r"against_source=\.\.\."),
        ("inspect", ["x"], {}, r"missing.*dasktok\.inspect\(run, rank, steps"),
        ("tokenize", ["x", "gpt2"], {}, r"\(input, tokenizer=\.\.\., output_prefix=\.\.\.\)"),
    ],
)
def test_a_wrong_call_is_explained(name, arguments, keywords, message):
    with pytest.raises(dasktok.UsageError, match=message):
        getattr(dasktok, name)(*arguments, **keywords)


def test_a_tokenizer_object_counts_by_its_content(tokenize, small_tokenizer):
    from tokenizers.normalizers import Lowercase
    from transformers import GPT2Tokenizer, PreTrainedTokenizerFast

    def loaded():
        PreTrainedTokenizerFast(tokenizer_file=small_tokenizer, eos_token="<eod>").save_pretrained("own")
        tokenizer = GPT2Tokenizer.from_pretrained("own")
        tokenizer.backend_tokenizer.normalizer = Lowercase()  # which its class would undo on loading
        return tokenizer

    source, tokenizer = write_jsonl("in.jsonl", texts := make_texts(5)), loaded()
    data = tokenize(source, tokenizer=tokenizer)
    assert [ids.tolist() for ids in data] == [[*tokenizer(text).input_ids, tokenizer.eos_token_id] for text in texts]
    (again := loaded())("a call leaves its settings behind", truncation=True, max_length=2)
    assert tokenize(source, tokenizer=again).report.already_finished
    again.add_tokens(["harbour!"])
    with pytest.raises(dasktok.DasktokError, match="`tokenizer`: "):
        tokenize(source, tokenizer=again)


def test_a_misspelt_tokenizer_is_not_found_on_the_hub(hub):
    flags = ["--input", write_jsonl("in.jsonl", ["a"]), "--output-prefix", "out", "--tokenizer", "openai/gtp2"]
    said = cli("plan", *flags, env=hub.env, status=1).stderr
    assert "Cannot load the tokenizer openai/gtp2" in said and "the hub shows no such model" in said
    assert "Check its spelling" in said and "password" not in said


def test_errors_and_warnings_are_spelt_for_their_caller(tokenize, client, small_tokenizer, capsys):
    data = tokenize(source := write_jsonl("in.jsonl", make_texts(5)), seed=3)
    assert "`seed` has no effect without shuffle=True" in capsys.readouterr().err
    with pytest.raises(dasktok.DasktokError, match="Add overwrite=True to replace it"):
        tokenize(source, shuffle=True)
    with pytest.raises(dasktok.DasktokError, match="Add overwrite=True to replace it"):
        dasktok.submit(source, tokenizer=small_tokenizer, output_prefix="out/data", client=client).result()
    with pytest.raises(dasktok.UsageError, match=r"^Give one of `doc`, `token`, `pack` and `id`"):
        dasktok.show(data)
    command, given = parse(["show", "out/data"])
    with pytest.raises(dasktok.UsageError, match=r"^Give one of --doc, --token, --pack and --id"):
        command(given)


def test_the_keywords_for_editors_are_those_of_the_options():
    assert Path(keywords.__file__).read_text() == source() + "\n", "Run `make docs`."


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
    with pytest.raises(error, match=rf"no option {wrong}\. Did you mean {right}\?") as raised:
        getattr(dasktok, name)("x", **{wrong: 1})
    assert len(raised.value._render_traceback_()) == 1


def test_whatever_takes_a_dataset_takes_an_open_one(tokenize, client):
    data = tokenize(write_jsonl("in.jsonl", texts := make_texts(9)))
    assert dasktok.open(data).text(3) == dasktok.show(data, doc=3).text == texts[3] + "<eod>"
    assert dasktok.info(data).documents == 9 and dasktok.info([data, data]) and dasktok.verify(data)
    assert dasktok.status(data).state == "finished" and dasktok.find(data, texts[3]).documents == 1
    assert len(dasktok.merge(data, output_prefix="copy", client=client)) == 9
    more = write_jsonl("more.jsonl", [*texts, "new"])
    assert len(tokenize(more, output_prefix="new", dedup_against=data)) == 1
