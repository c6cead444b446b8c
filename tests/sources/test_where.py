"""Which rows `--where` keeps, for each type of value in each kind of file, and what it says about a mistake."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dasktok.errors import InputError, UsageError
from dasktok.sources.where import Where
from tests.sources.reading import encoded, read_all, resolve


def kept(path, expression):
    return "".join(read_all(resolve(path), where=Where(expression)).cells[0])


def column(values, type=None):
    pq.write_table(pa.table({"text": list("abc"), "x": pa.array(values, type)}), "rows.parquet")
    return "rows.parquet"


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet", "arrow"])
@pytest.mark.parametrize("middle", [2**53 + 1, 1500000000000000001, 2**63 - 2, -(2**63) + 1])
def test_neighbouring_integers_differ(kind, middle):
    path = Path(f"rows.{kind}")
    path.write_bytes(encoded([{"text": text, "x": middle + step} for step, text in enumerate("abc", -1)], kind))
    tests = f"== {middle}", f"!= {middle}", f"> {middle}", f"in [{middle}, 0.5]", f"<= {middle}.0"
    assert [kept(path, f"x {test}") for test in tests] == ["b", "ac", "c", "b", "ab"]


NOON = [datetime(2020, 1, day, 12) for day in (1, 2, 3)]
NOON_UTC = [each.replace(tzinfo=UTC) for each in NOON]
DAYS = [date(2019, 12, 31), date(2020, 1, 1), None]


@pytest.mark.parametrize(
    ("values", "type", "expression", "right"),
    [
        ([2**64 - 3, 2**64 - 2, 2**64 - 1], pa.uint64(), f"x == {2**64 - 2}", "b"),
        ([Decimal("0.1"), Decimal(2**70), Decimal(2**70 + 1)], None, f"x in [0.1, {2**70 + 1}]", "ac"),
        ([0.9, 0.8, float("nan")], pa.float32(), "x >= 0.9", "a"),
        ([[0.9], [0.8, None], None], pa.list_(pa.float32()), "0.9 in x", "a"),
        ([0.1, -0.1, 3.0], pa.float64(), "x in [-0.1, 3]", "bc"),
        ([0.1, 1e300, 3.0], pa.float64(), f"x < {10**400} and x < 1e999", "abc"),
        (DAYS, pa.date32(), "x >= '2020-01-01'", "b"),
        (DAYS, pa.date64(), "x not in ['2020-01-01']", "a"),
        (DAYS, pa.date32(), "x < '2020-01-01T00:00:01'", "ab"),
        (NOON, pa.timestamp("ms"), "'2020-01-02' <= x < '2020-01-03'", "b"),
        (NOON, pa.timestamp("us"), "x == '2020-01-02 12:00'", "b"),
        (NOON_UTC, pa.timestamp("us", "UTC"), "x == '2020-01-02T14:00+02:00'", "b"),
        (NOON_UTC, pa.timestamp("us", "+09:00"), "x == '2020-01-02T21:00' and x == '2020-01-02T12:00Z'", "b"),
        ([1, 2, 3], pa.timestamp("ns"), "x == '1970-01-01T00:00:00.000000002'", "b"),
        ([time(9), time(18, 30), time(23)], None, "x >= '18:30'", "bc"),
    ],
)
def test_a_typed_column_compares_with_its_literal(values, type, expression, right):
    assert kept(column(values, type), expression) == right


def test_numpy_values_of_a_python_input_compare_as_numbers():
    values = [np.int64(2**60), np.uint64(2**60 + 1), np.float32(0.9)]
    assert Where(f"x in [{2**60 + 1}, 0.9]").matches([values]) == [False, True, True]


@pytest.mark.parametrize(
    ("values", "expression", "words"),
    [
        (DAYS, "x > '01/02/2020'", "not a date such as '2020-01-31'"),
        (DAYS, "x > 2020", "in quotes"),
        (NOON, "x > '2020-01-01T00:00Z'", "has no time zone"),
        ([True, False, True], "x == 1", "holds a boolean"),
        ([1, 0, 1], "x == True", "holds a number"),
    ],
)
def test_a_value_that_cannot_be_compared_is_a_bad_row(values, expression, words):
    with pytest.raises(InputError, match=words):
        kept(column(values), expression)


def test_a_csv_header_is_matched_as_columns_are():
    Path("rows.csv").write_text("TEXT, SCORE ,Content-Type\na,1,x\nb,5,x\nc,5,y\n")
    assert kept("rows.csv", "score > 3 and row['content-type'] == 'x'") == "b"
    Path("twice.csv").write_text("text,SCORE,Score\na,1,5\n")
    with pytest.raises(InputError, match="several columns that match 'score'"):
        kept("twice.csv", "score > 3")


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("lang == en", "Did you mean 'en'?"),
        ("lang in ['de', en-US]", "Did you mean 'en-US'?"),
        ("ok == true", "Did you mean True?"),
        ("day >= 2020-01-01", "in quotes: '2020-01-01'"),
        ("day >= 2020-10-10", "Did you mean '2020-10-10'?"),
        ("hour >= 18:30", "in quotes: '18:30'"),
        ("x == None", "`is None`"),
        ("score + 1 > 2", "`score + 1` is not a field"),
        ("open('f')", "`open('f')` is not a comparison"),
        ("x in [1, 'a']", "different kinds"),
        ("x == 'a", "unterminated string"),
        ("x == '\udcff'", "UTF-8"),
        ("not " * 5000 + "x == 1", "nested too deeply"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_a_mistake_is_named_for_what_it_is(expression, words):
    with pytest.raises(UsageError) as refusal:
        Where(expression).holds({})
    assert words in str(refusal.value) and ("nested" in words) == ("nested" in str(refusal.value))


PAGES = [
    {"text": "a", "url": "https://one.example/naïve", "tags": ["x", "y"], "years": [2020]},
    {"text": "b", "url": "http://two.example/a.pdf", "tags": [], "years": [1999, None]},
    {"text": "c", "url": None, "tags": None, "years": None},
]
ON_STRINGS = {
    "len(url) == 25": "a",
    "25 > len(url) >= 1": "b",
    "len(url) is None": "c",
    "len(text) in [1]": "abc",
    "'ïv' in url": "a",
    "'ïv' not in url": "b",
    "url.startswith('https:')": "a",
    "not url.endswith(['.pdf', '.ps'])": "a",
    "row['url'].startswith(('http:', 'https:')) and 'b' in text": "b",
}
ON_LISTS = {"len(tags) > 0": "a", "'x' in tags": "a", "'x' not in tags": "b", "1999 in years": "b", "'xy' in tags": ""}


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet", "arrow"])
def test_lengths_substrings_items_and_affixes(kind):
    rows = [{key: row[key] for key in ("text", "url")} for row in PAGES] if kind == "csv" else PAGES
    (path := Path(f"rows.{kind}")).write_bytes(encoded(rows, kind))
    right = ON_STRINGS | ({} if kind == "csv" else ON_LISTS)
    assert {expression: kept(path, expression) for expression in right} == right


@pytest.mark.parametrize(
    ("values", "expression"),
    [
        ([1, 2, 3], "len(x) > 1"),
        ([1, 2, 3], "'1' in x"),
        ([1, 2, 3], "x.startswith('1')"),
        (["1", "2", "3"], "1 in x"),
        ([[1], [2], [3]], "'1' in x"),
        ([{"a": 1}] * 3, "'a' in x"),
        (DAYS, "x.startswith('2020-01-01')"),
    ],
)
def test_a_value_that_has_no_length_or_substring_is_a_bad_row(values, expression):
    with pytest.raises(InputError, match="'x' holds"):
        kept(column(values), expression)


@pytest.mark.parametrize(
    "expression",
    [
        "len(x)",
        "len(x, y) > 1",
        "len('a') > 1",
        "x.startswith(1)",
        "x.startswith([])",
        "x.startswith('a', 1)",
        "x.lower() == 'a'",
        "x in y",
    ],
)
def test_other_calls_are_refused(expression):
    with pytest.raises(UsageError, match="mistake at character"):
        Where(expression).fields  # noqa: B018
