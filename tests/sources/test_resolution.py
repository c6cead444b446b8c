import json
import re
import shlex

import pytest

import dasktok
from dasktok.errors import InputError, UsageError
from tests.sources.reading import jsonl, read_all, resolve, texts, write
from tests.support.jobs import cli


def fill(folder, *names):
    for name in names:
        write(folder / name, jsonl(name).rstrip())


def test_a_folder_is_read_in_sorted_order_and_reports_what_it_leaves_out(tmp_path):
    fill(tmp_path, "b.jsonl", "a/z.jsonl", "a-1.json", "_x.jsonl", "README.md", "b.jsonl.crc", "c.png")
    fill(tmp_path, "_SUCCESS", ".hidden.jsonl", ".git/d.jsonl")
    write(tmp_path / "empty.jsonl", b"")
    assert texts(tmp_path) == ["_x.jsonl", "a-1.json", "a/z.jsonl", "b.jsonl"]
    left_out = (".git", ".hidden.jsonl", "README.md", "b.jsonl.crc", "c.png")
    assert resolve(tmp_path).left_out == tuple(str(tmp_path / name) for name in left_out)


def test_a_tree_of_source_code_is_taken_in_by_patterns(tmp_path):
    names = ["README.md", "pkg/__init__.py", "pkg/vendor/x.py", "setup.py", "package.json", ".venv/y.py"]
    fill(tmp_path, *names)
    source = resolve(tmp_path, include=("*.py", "README.md"), exclude=("vendor",), input_format="text")
    expected = [jsonl(name).decode().rstrip() for name in ("README.md", "pkg/__init__.py", "setup.py")]
    assert read_all(source, input_format="text").cells == [expected]
    assert len(source.left_out) == 2  # what --exclude names is not reported


def test_inputs_keep_the_order_given(tmp_path):
    fill(tmp_path, "a.jsonl", "b.jsonl")
    assert read_all(resolve(tmp_path / "b.jsonl", tmp_path / "a.jsonl")).cells == [["b.jsonl", "a.jsonl"]]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("part-?", ["part-0", "part-1"]),
        ("*", ["part-0", "part-1", "sub/a.jsonl"]),
        ("**", ["part-0", "part-1", "sub/a.jsonl"]),
        ("**/*.jsonl", ["sub/a.jsonl"]),
        ("*/.data/*", ["sub/.data/b.jsonl"]),
    ],
)
def test_a_glob_takes_each_match_once(tmp_path, pattern, expected):
    fill(tmp_path, "part-1", "part-0", "README.md", "_SUCCESS", "sub/a.jsonl", "sub/.data/b.jsonl")
    assert texts(tmp_path / pattern) == expected


def test_brackets_in_a_name_that_exists_are_no_pattern(tmp_path):
    fill(tmp_path, "a[1].jsonl", "a1.jsonl", "run [2]/b.jsonl", "run 2/b.jsonl")
    assert texts(tmp_path / "a[1].jsonl") == ["a[1].jsonl"]
    assert texts(tmp_path / "run [2]/*.jsonl") == ["run [2]/b.jsonl"]


@pytest.mark.parametrize("pattern", ["", "*"])
def test_the_jobs_own_output_does_not_change_its_input(tmp_path, pattern):
    fill(tmp_path, "web.jsonl", "web_1.jsonl")
    before = resolve(tmp_path / pattern, output_prefix=tmp_path / "web")
    written = ["web_text_document.bin", "web_text_document.idx", "web_text_document.sources"]
    fill(tmp_path, "web.shards/plan.json", *written)
    manifest = {"dasktok_version": "", "files": [{"name": name} for name in written]}
    write(tmp_path / "web.manifest.json", json.dumps(manifest).encode())
    after = resolve(tmp_path / pattern, output_prefix=tmp_path / "web")
    assert (after.files, after.left_out) == (before.files, ())
    assert len(before.files) == 2


@pytest.mark.parametrize(
    ("name", "message"), [("absent.jsonl", "does not exist"), ("*.jsonl", "matches no file"), ("", r"a\.png")]
)
def test_an_input_with_no_data_is_an_error(tmp_path, name, message):
    fill(tmp_path, "a.png")
    with pytest.raises(InputError, match=message):
        resolve(tmp_path / name)


def test_a_split_of_plain_files_is_refused(tmp_path):
    fill(tmp_path, "a.jsonl")
    with pytest.raises(UsageError, match="--split"):
        resolve(tmp_path / "a.jsonl", split="test")


@pytest.mark.parametrize(
    "name",
    [
        "_temporary/0/a.jsonl",
        "cache-0123456789abcdef.arrow",
        "Readme.TXT",
        "readme_en.txt",
        "licence.txt",
        "SHA256SUMS.txt",
    ],
)
@pytest.mark.parametrize("pattern", ["", "**"])
def test_working_copies_and_notes_are_left_out_and_reported(tmp_path, name, pattern):
    fill(tmp_path, "a.jsonl", "license_plates.txt", name)
    assert texts(tmp_path / pattern) == ["a.jsonl", "license_plates.txt"]
    assert resolve(tmp_path / pattern).left_out == (str(tmp_path / name.split("/")[0]),)


def test_a_pattern_takes_in_a_working_copy_only_by_spelling_it_out(tmp_path):
    fill(tmp_path, "a.jsonl", "_temporary/b.jsonl")
    assert texts(tmp_path, include=("*.jsonl",)) == ["a.jsonl"]
    assert texts(tmp_path / "_temp*/*") == ["_temporary/b.jsonl"]


@pytest.mark.parametrize(("first", "second"), [("a.jsonl", "a.jsonl.gz"), ("a.jsonl.gz", "a.jsonl.zst")])
def test_a_file_beside_its_compressed_copy_is_refused_until_one_is_excluded(tmp_path, first, second):
    fill(tmp_path, first, second)
    with pytest.raises(InputError, match=f"{second} looks like a compressed copy of .*{first}.*--exclude"):
        resolve(tmp_path)
    assert texts(tmp_path, exclude=(second,)) == [first]


def test_a_file_that_links_name_again_is_read_once_under_its_own_name(tmp_path):
    fill(tmp_path, "in/v2/a.jsonl", "outside.jsonl")
    (tmp_path / "in/latest").symlink_to("v2")
    (tmp_path / "in/b.jsonl").symlink_to("v2/a.jsonl")
    (tmp_path / "in/c.jsonl").symlink_to("../outside.jsonl")
    assert [file.url for file in resolve(tmp_path / "in").files] == [
        f"{tmp_path}/in/{n}" for n in ("c.jsonl", "v2/a.jsonl")
    ]


@pytest.mark.parametrize("format", ["megatron", "olmo", "datatrove"])
def test_another_jobs_output_and_work_are_left_out(tmp_path, tokenize, format):
    fill(tmp_path, "in/a.jsonl", "in/own.shards/b.jsonl")
    tokenize(tmp_path / "in", output_prefix=tmp_path / "in/done", format=format)
    fill(tmp_path, "in/cut.shards/plans/0f.json", "in/cut.shards/0123456789ab/records/000000.json")
    for options in ({}, {"input_format": "jsonl"}):
        assert texts(tmp_path / "in", **options) == ["in/a.jsonl", "in/own.shards/b.jsonl"]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_that_keeps_old_versions_is_refused_by_name(tmp_path, log, kind):
    fill(tmp_path, "table/a.parquet", f"table/{log}")
    with pytest.raises(InputError, match=f"table is a table in the {kind} format"):
        resolve(tmp_path)


def test_files_with_no_ending_are_read_if_their_content_shows_data(tmp_path):
    fill(tmp_path, "AA/wiki_00", "part.0001", "old.jsonl.bak")
    write(tmp_path / "Makefile", b"all:\n")
    assert texts(tmp_path) == ["AA/wiki_00", "part.0001"]
    fill(tmp_path, "z.jsonl")
    write(tmp_path / "config", b'{"version": 1}')
    assert texts(tmp_path) == ["AA/wiki_00", "part.0001", "z.jsonl"]


def test_excluded_files_are_not_reported(tmp_path):
    fill(tmp_path, "a.jsonl", "b.jsonl", "c.png", ".git/d")
    assert resolve(tmp_path, exclude=("b.*", "*.png", ".git")).left_out == ()


@pytest.mark.parametrize(
    ("typed", "near"), [("a.jsnl", "a.jsonl"), ("data/b.jsnl", "b.jsonl"), ("dta/b.jsonl", "data")]
)
def test_a_mistyped_path_gets_the_nearest_name(tmp_path, typed, near):
    fill(tmp_path, "a.jsonl", "data/b.jsonl")
    with pytest.raises(InputError, match=rf"no such file.*Did you mean {near}\?"):
        resolve(typed)


@pytest.mark.parametrize("beside", [{}, {"package.json": b'{"name": "a"}'}, {"requirements.txt": b"dask"}])
def test_the_first_message_about_source_code_has_the_whole_command(tmp_path, tokenize, capfd, beside):
    for name, data in {"a.py": b"import b", "b/c.py": b"{}", "d.h": b"int d;", "README.md": b"Hi", **beside}.items():
        write(tmp_path / "my repo" / name, data)
    try:
        tokenize("my repo", output_prefix="first/data")
        message = capfd.readouterr().err
    except InputError as error:
        message = str(error)
    words = shlex.split(re.search("`(dasktok .*)`", message)[1])
    assert words[:8] == ["dasktok", "--input", "my repo", "--include", "*.py", "*.h", "--input-format", "text"]
    if not beside:
        cli(*words[1:], "--workers", "1")
        assert [dasktok.open("first/data").text(n) for n in range(3)] == ["import b<eod>", "{}<eod>", "int d;<eod>"]
