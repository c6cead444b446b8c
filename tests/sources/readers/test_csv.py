import csv
import io
import random

import pytest

from dasktok.errors import InputError
from tests.sources.reading import read_all, resolve, texts, write


def read(folder, text, name="a.csv", **options):
    return read_all(resolve(write(folder / name, text.encode())), **options).cells[0]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("key,kind,body\n1,text,Oak\n", "'key', 'kind', 'body'"),
        ("kind,body\ntext,Oak\n", "'kind', 'body'"),
        ("kind,body\nphoto,Elm\ntext,Oak\n", "'kind', 'body'"),
        (",kind\n0,text\n1,photo\n", "'kind'"),
        ('key,body\n1,"Types:\n\ntext\nnumber"\n', "'key', 'body'"),
        ('key;body\n1;"Types:\nid,text,more\nnumber"\n', "'key', 'body'"),
        ("word\napple\ntext\nzoo\n", "'word'"),
    ],
)
def test_a_cell_that_holds_the_columns_name_is_no_header(tmp_path, text, names):
    with pytest.raises(InputError, match=f"no column 'text'.*{names}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "title",
    [
        "Text,,\n,,\n",
        "Text\n",
        "text,May\n",
        "Survey of trees\n",
        "Exported,2024-05-01,\n",
        "Source,Survey,North\n\n",
        "Trees, bushes, and more\n",
        "# made by a,b,c\n",
        '"Unclosed title\n',
        "sep=,\n",
    ],
)
def test_the_header_is_found_below_a_title(tmp_path, title, warned):
    assert read(tmp_path, f"{title}id,text,age\n1,Oak,4\n2,Elm,5\n") == ["Oak", "Elm"]
    assert "Lines above it that were left out: 1" in warned()


@pytest.mark.parametrize("again", ["id,text\n", '\ufeff"id","text"\r\n', "ID, Text\n"])
def test_a_header_repeated_by_cat_is_no_row(tmp_path, again, warned):
    assert read(tmp_path, f"id,text\n1,Oak\n{again}2,text\n") == ["Oak", "text"]
    assert "line 3: a repeat of the header" in warned()


def test_a_second_header_in_another_order_is_never_skipped(tmp_path):
    with pytest.raises(InputError, match=r"line 3: .*another order.*cannot be skipped"):
        read(tmp_path, "id,text\n1,Oak\ntext,id\nElm,2\n", on_bad_row="skip")


def test_a_heading_may_stand_right_above_a_single_column(tmp_path):
    assert read(tmp_path, "Survey of trees\ntext\nOak, elm\n") == ["Oak, elm"]


def test_a_list_of_words_keeps_the_word_that_is_its_header(tmp_path, warned):
    assert read(tmp_path, "text\nOak\ntext\n") == ["Oak", "text"]
    assert "line 3: a row that equals the header" in warned()


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize(
    "cells",
    [
        ['"Oak"', *["plain"] * 3000, '"Fell it," she said.'],
        ['"It opens', "and never closes", "at all"],
        ['"It opens', 'and closes."', 'A 3" nail'],
    ],
    ids=["late evidence", "open", "bare"],
)
def test_quotation_marks_are_text_where_they_cannot_be_quoting(tmp_path, separator, cells):
    rows = "".join(f"{number}{separator}{cell}\n" for number, cell in enumerate(cells))
    assert read(tmp_path, f"id{separator}text\n{rows}", "a.tsv") == cells


def test_quotation_marks_are_text_in_a_tsv_of_one_column(tmp_path):
    assert read(tmp_path, 'text\n"Oak," he said.\n"Elm"\n', "a.tsv") == ['"Oak," he said.', '"Elm"']


def test_quotes_around_whole_rows_are_ambiguous_and_both_remedies_work(tmp_path):
    text = 'id\ttext\n1\t"Oak\n2\tElm"\n'
    with pytest.raises(InputError, match=r"line 2: quotation marks .*--input-format csv .*--input-format tsv"):
        read(tmp_path, text, "a.tsv")
    assert read(tmp_path, text, "a.tsv", input_format="csv") == ["Oak\n2\tElm"]
    assert read(tmp_path, text, "a.tsv", input_format="tsv") == ['"Oak', 'Elm"']


@pytest.mark.parametrize("separator", ",;\t|")
def test_what_a_csv_writer_wrote_is_read_back(tmp_path, separator):
    words = ["text", "id", " ", '"', "\n", "\r\n", "\r", ",", ";", "\t", "|", "7", "é"]
    for seed in range(60):
        chance, out = random.Random(seed), io.StringIO(newline="")
        cells = ["".join(chance.choices(words, k=chance.randrange(5))) for _ in range(20)]
        csv.writer(out, delimiter=separator).writerows([["id", "text"], *enumerate(cells)])
        assert read(tmp_path, out.getvalue()) == cells


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,text,age\n1,Oak\rElm,4\n", ["Oak\rElm"]),
        ("id,text\r\n1,Oak\rElm\r\n", ["Oak\rElm"]),
        ("id,text\r1,Oak\r2,Elm\r", ["Oak", "Elm"]),
        ("id,text\r\r\n1,Oak\r\r\n2,Elm\r\r\n", ["Oak", "Elm"]),
        ('id, text\n1, Oak\n2, "Elm, ash"\n', ["Oak", "Elm, ash"]),
        ('id,text\n1, Oak\n2, "Elm" he said\n', [" Oak", ' "Elm" he said']),
        ('id, text\n1, Oak\n2,"Elm, ash"\n', ["Oak", "Elm, ash"]),
        ("id, text\n1, Oak\n2,Elm\n", [" Oak", "Elm"]),
        ("id,text\n1, Oak\n", [" Oak"]),
        ("id|text\n1|Oak, elm\n", ["Oak, elm"]),
    ],
)
def test_line_ends_and_padding(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"id,text,age\n1,Oak,4\n2,Elm\nand ash,5\n", "line 3: it has 2 of the header's 3 cells"),
        ("a.csv", b"id,text\n1,Oak\n2\n", "line 3: it has 1 of the header's 2 cells"),
        ("a.tsv", b"text\tid\nOak\nand elm\t2\n", "line 2: it has 1 of the header's 2 cells"),
        ("a.csv", b"text\n1,Oak\n2,Elm\n", "one column in its header on line 1, but its rows seem to have more"),
        ("a.tsv", b'id\ttext\n1\t"Oak"\n', "line 2: quotation marks enclose a cell that needs none"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(tmp_path, name, data, message):
    with pytest.raises(InputError, match=message):
        texts(write(tmp_path / name, data))


def test_a_sound_file_gives_no_warning(tmp_path, warned):
    assert texts(write(tmp_path / "a.tsv", b'id\ttext\t\n1\t"Oak\nElm"\n2\t"Ash"\n')) == ["Oak\nElm", "Ash"]
    assert warned() == ""
