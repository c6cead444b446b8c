import pytest

from dasktok.errors import InputError, UsageError
from tests.sources.reading import jsonl, read_all, resolve, texts, write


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
    assert len(source.left_out) == 3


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
    fill(tmp_path, "web.manifest.json", "web.shards/plan.json", "web_text_document.bin", "web_text_document.idx")
    fill(tmp_path, "web_text_document.sources")
    assert resolve(tmp_path / pattern, output_prefix=tmp_path / "web") == before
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
