import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dasktok import sources
from dasktok.errors import InputError
from tests.sources.reading import read_all, resolve, texts, write

WORDS = ["é東🙂", None, "", "last"]


@pytest.fixture(params=["parquet", "arrow", "feather"])
def save(request, tmp_path):
    def save(columns, group=3):
        table, path = pa.table(columns), tmp_path / f"a.{request.param}"
        if request.param == "parquet":
            pq.write_table(table, path, row_group_size=group)
        else:
            with (pa.ipc.new_stream if request.param == "arrow" else pa.ipc.new_file)(path, table.schema) as writer:
                writer.write_table(table, max_chunksize=group)
        return path

    return save


@pytest.mark.parametrize("size", [61, 500, 1 << 20])
def test_any_cut_gives_each_row_once_and_in_order(save, size):
    rows = [f"row {number}" for number in range(40)]
    result = read_all(resolve(save({"id": range(40), "text": rows, "more": rows[::-1]})), ("more", "text"), size)
    assert result.cells == [rows[::-1], rows]
    assert result.places == [(number, number) for number in range(40)]


@pytest.mark.parametrize(
    "array",
    [
        pa.array(WORDS, pa.large_string()),
        pa.array(WORDS).dictionary_encode(),
        pa.array([["a", "b"], None, [], ["c"]]),
        pa.nulls(4),
        pa.array([], pa.string()),
    ],
    ids=lambda array: str(array.type),
)
def test_every_type_of_text_column_is_read(save, array):
    assert texts(save({"text": array})) == array.to_pylist()


def test_binary_columns_are_read_as_utf8_and_bad_rows_can_be_skipped(save):
    path = save({"text": ["é".encode(), b"\xff", None, b"z"], "id": [7, 8, None, 10]})
    result = read_all(resolve(path), size=90, id_column="id", on_bad_row="skip")
    assert (result.cells, result.ids) == ([["é", None, "z"]], ["7", "", "10"])
    assert result.skipped == [(1, 1, "'text' is not valid UTF-8")]


def test_spans_share_a_file_with_a_dictionary(save):
    rows = [f"{number % 7} " * 50 for number in range(300)]
    source = resolve(save({"text": pa.array(rows).dictionary_encode(), "pad": [str(n) * 99 for n in range(300)]}, 30))
    size = source.files[0].size // 4
    assert read_all(source, size=size).cells == [rows]
    shares = [
        sources.owned_bytes(part.spans[0], sources.ReadOptions(("text",))) for part in sources.partition(source, size)
    ]
    assert 0 < max(shares) < 2 * size


def test_a_null_parent_hides_its_child(save):
    parent = pa.StructArray.from_arrays([pa.array(["a", "hidden"])], ["body"], mask=pa.array([False, True]))
    assert texts(save({"doc": parent}), "doc.body") == ["a", None]


def test_a_column_with_a_dot_in_its_name_wins_over_the_path(save):
    assert texts(save({"doc": [{"body": "path"}], "doc.body": ["key"]}), "doc.body") == ["key"]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (pa.array([None] * 7 + [1]), "a number"),
        (pa.array([["a"]] * 7 + [["b", None]]), "a list with null"),
        (pa.array([b"a"] * 7 + [b"\xff"]).view(pa.string()), "not valid UTF-8"),
    ],
    ids=["number", "null item", "stray byte"],
)
def test_a_bad_row_is_named_by_its_row_in_the_file(save, array, cause):
    with pytest.raises(InputError, match=f"row 7 .*{cause}"):
        texts(save({"text": array}), size=50)


def test_a_missing_column_lists_those_that_exist(save):
    with pytest.raises(InputError, match=r"'Text', 'meta.url'. Did you mean --columns Text"):
        texts(save({"Text": ["a"], "meta": [{"url": "b"}]}))


@pytest.mark.parametrize("lost", [8, 100])
def test_a_truncated_file_is_an_error(save, lost):
    path = save({"text": WORDS})
    with pytest.raises(InputError, match="truncated or damaged"):
        texts(write(path, path.read_bytes()[:-lost]))


def test_one_big_group_comes_in_small_batches(save):
    [part] = sources.partition(resolve(save({"text": ["x" * 10_000] * 1000}, group=1000)), 1 << 30)
    rows = [batch.rows_read for batch in sources.read(part.spans[0], sources.ReadOptions(("text",)))]
    assert sum(rows) == 1000
    assert max(rows) <= 250


@pytest.mark.parametrize("columns", [{"a": [{"b.c": "found"}]}, {"a.b": [{"c": "found"}]}])
def test_a_struct_or_its_field_may_have_a_dot_in_its_name(save, columns):
    assert texts(save(columns), "a.b.c") == ["found"]


def test_a_span_of_a_parquet_file_looks_only_at_its_own_row_groups(tmp_path, monkeypatch):
    looks = []

    class Counting:
        def __init__(self, inner):
            self.inner = inner

        def __getattr__(self, name):
            looks.append(name)
            found = getattr(self.inner, name)
            return Counting(found) if name == "metadata" else found

    rows, parquet_file = [f"row {number}" for number in range(300)], pq.ParquetFile
    pq.write_table(pa.table({"text": rows}), tmp_path / "a.parquet", row_group_size=1)
    monkeypatch.setattr(pq, "ParquetFile", lambda *given, **options: Counting(parquet_file(*given, **options)))
    assert texts(tmp_path / "a.parquet", size=1000) == rows
    assert len(rows) <= looks.count("row_group") <= 4 * len(rows)
