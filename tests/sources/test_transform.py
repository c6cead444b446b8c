import importlib
import sys

import pytest

from dasktok.errors import DasktokError
from dasktok.sources import Transform
from tests.sources.reading import jsonl, write

CACHED = b"""
import functools

@functools.cache
def stars(count):
    return stars(count - 1) + "*" if count else ""

@functools.lru_cache(maxsize=2)
def wrap(text):
    return text + stars(2)

def keep(row):
    return wrap(row["text"])
"""


@pytest.mark.parametrize("stem", ["prep", "select"])
def test_files_of_one_name_in_two_folders_are_two_transforms(tmp_path, stem):
    library = sys.modules.get(stem)
    for folder in "ab":
        write(tmp_path / folder / "own_words.py", f"WORD = {folder!r}".encode())
        write(
            tmp_path / folder / f"{stem}.py",
            f"import own_words\ndef f(row): return {folder!r} + own_words.WORD".encode(),
        )
    assert [Transform.of(f"{folder}/{stem}.py:f")({}) for folder in "aba"] == ["aa", "bb", "aa"]
    assert sys.modules.get(stem) is library


def test_a_module_that_the_program_imported_neither_stands_in_nor_is_replaced(tmp_path, monkeypatch):
    for folder in "ab":
        write(tmp_path / folder / "own_prep.py", f"def f(row): return {folder!r}".encode())
    monkeypatch.syspath_prepend(tmp_path / "a")
    module = importlib.import_module("own_prep")
    assert Transform.of("b/own_prep.py:f")({}) == "b"
    assert sys.modules.pop("own_prep") is module


def test_cached_helpers_reach_the_workers(tmp_path, tokenize):
    write(tmp_path / "code/own_cached.py", CACHED)
    assert tokenize(write(tmp_path / "a.jsonl", jsonl("a")), transform="code/own_cached.py:keep").text(0) == "a**<eod>"


def test_an_error_shows_the_line_of_the_users_function(tmp_path, tokenize):
    write(tmp_path / "own_parse.py", b"import json\n\ndef parse(row):\n    return json.loads(row['text'])\n")
    with pytest.raises(
        DasktokError, match=r"JSONDecodeError.*own_parse.py line 4: `return json.loads.*a.jsonl, line 1"
    ):
        tokenize(write(tmp_path / "a.jsonl", jsonl("a")), transform="own_parse:parse")


def test_a_package_that_a_worker_lacks_is_no_bad_row(tmp_path, tokenize):
    write(
        tmp_path / "own_lazy.py", b"def f(row):\n    if row['text'] == 'b':\n        import own_absent\n    return 'x'"
    )
    with pytest.raises(DasktokError, match=r"On a worker.*own_absent.*Install it"):
        tokenize(write(tmp_path / "a.jsonl", jsonl("a", "b")), transform="own_lazy:f", on_bad_row="skip")


@pytest.mark.parametrize(
    ("transform", "advice"),
    [
        (lambda row: rwo["text"], "'rwo'.*correct its spelling"),  # noqa: F821
        (lambda row: row["text"].lowr(), "Did you mean lower"),
        (lambda row: row.text, r"write row\['text'\]"),
    ],
)
def test_a_typo_blames_no_row_and_skips_none(tmp_path, tokenize, transform, advice):
    with pytest.raises(DasktokError, match=f"No row is at fault.*{advice}") as raised:
        tokenize(write(tmp_path / "a.jsonl", jsonl("a")), transform=transform, on_bad_row="skip")
    assert "a.jsonl" not in str(raised.value)


def test_a_misspelt_key_leads_with_the_transform_and_lists_the_keys(tmp_path, tokenize):
    with pytest.raises(
        DasktokError, match=r"^The transform raised KeyError: 'txt'.*keys 'text'.*Correct the transform"
    ):
        tokenize(write(tmp_path / "a.jsonl", jsonl("a")), transform=lambda row: row["txt"])


def test_a_value_of_another_type_is_still_a_bad_row(tmp_path, tokenize):
    path = write(tmp_path / "a.jsonl", jsonl("A", None, ["B"], 3))
    assert len(tokenize(path, transform=lambda row: row["text"].lower(), on_bad_row="skip")) == 1
