"""The compiled scanner of JSON lines gives what the careful decoder gives, or leaves the block to it."""

import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dasktok import sources
from dasktok.core.arrays import Texts
from dasktok.kernel import loading
from dasktok.sources.readers import json_rows
from dasktok.sources.where import Where
from tests.sources.reading import read_all, resolve, write
from tests.support.awkward import SPACES, awkward_texts

# Parts of a string's value: sound ones, and then those that make a row unusual or bad.
SOUND = [b"a", b"word " * 14, "é中😀".encode(), rb"\n", rb"\"", rb"\\", rb"\/", rb"\b\f\r\t", rb"\u0000", rb"\u00E9",
         rb"\u4e2d", rb"\ud83d\ude00", b"{", b"]", b",", b"\x7f", "\u2028\U0010ffff".encode()]  # fmt: skip
FAULTS = [rb"\ud800", rb"\udc00", rb"\ud800\u0041", rb"\u12", rb"\u12g4", rb"\x", b"\\", b'"', b"\t", b"\x00", b"\n",
          b"\x80", b"\xc3", b"\xc0\xaf", b"\xe4\xb8", b"\xe0\x80\x80", b"\xed\xa0\x80", b"\xf0\x8f\xbf\xbf",
          b"\xf4\x90\x80\x80", b"\xff", b"}", b"[", b",", b":", b"0", b"\r", b"\xef\xbb\xbf"]  # fmt: skip
SHAPES = [
    b'{"text":"%b"}',
    b' { "id" : 7 , "text" : "%b" } \r',
    b'{"id": "a\\"b", "meta": {"text": 1, "list": [{"text": "no"}, -1.5e3]}, "text": "%b", "z": null}',
    b'{"tex": "text", "text": "%b", "texts": "\\u00e9"}',
    b'{"text": "%b"}\n',
]
ODD_SHAPES = [b'{"text": "first", "text": "%b"}', rb'{"text": "first", "te\u0078t": "%b"}', b'{"text": ["%b"]}',
              b'{"n": NaN, "text": "%b"}', b'{"text": "%b"} {"text": "b"}', b'["%b"]', b'{"text": "%b",}',
              b'{"a": [1}, "text": "%b"]', b'{"text": "%b", "a": 01}', b'{"text": null, "a": "%b"}']  # fmt: skip


@pytest.fixture
def scanned(monkeypatch):
    """The blocks that the scanner took. It is given even the smallest."""
    taken, scan = [], json_rows.scan
    loading.load()
    monkeypatch.setattr(json_rows, "SMALLEST_BLOCK", 0)
    monkeypatch.setattr(json_rows, "scan", lambda *block: (taken.append(scan(*block)), taken[-1])[1])
    return taken


def random_lines(chance, is_sound):
    def line(shapes=SHAPES):
        return chance.choice(shapes) % b"".join(chance.choices(SOUND, k=chance.randrange(8))) + b"\n"

    data = b"".join(line() for _ in range(3))
    at = chance.randrange(1, len(data))
    faulty = [
        data[:at] + chance.choice(FAULTS) + data[at:],
        data[:at] + data[at + 1 :],
        data[:at],
        data + line(ODD_SHAPES),
    ]
    return b'{"text": "first"}\n' + (data.removesuffix(b"\n") if is_sound else chance.choice(faulty))


@pytest.mark.parametrize("options", [{}, {"id_column": "id", "where": Where("z is None")}], ids=["text", "fields"])
def test_a_rows_fate_does_not_depend_on_its_path(tmp_path, monkeypatch, scanned, options):
    chance = random.Random(0)
    for number in range(1500):
        source = resolve(write(tmp_path / "a.jsonl", data := random_lines(chance, is_sound=number % 5 == 0)))
        fast = read_all(source, on_bad_row="skip", **options)
        assert number % 5 or scanned[-1], data
        with monkeypatch.context() as patch:
            patch.setattr(json_rows, "SMALLEST_BLOCK", 1 << 30)
            assert fast == read_all(source, on_bad_row="skip", **options), data


def test_utf8_is_checked_at_every_place_in_a_block(tmp_path, scanned):
    for fault in (each for each in FAULTS if each >= b"\x80" and each != b"\xef\xbb\xbf"):
        for size in range(28, 48):
            path = write(tmp_path / "a.jsonl", b'{"text": "a"}\n{"text": "%b%b"}' % (b"x" * size, fault))
            assert len(read_all(resolve(path), on_bad_row="skip").skipped) == 1 and not scanned[-1]


@pytest.mark.parametrize("kind", ["jsonl", "ascii.jsonl", "parquet"])
def test_readers_hand_over_buffers(tmp_path, scanned, kind):
    rows = [{"text": text, "title": text[::-1]} for text in awkward_texts([], 300)]
    path = write(
        tmp_path / f"a.{kind}", "\n".join(json.dumps(row, ensure_ascii="ascii" in kind) for row in rows).encode()
    )
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    [[span]] = (each.spans for each in sources.partition(resolve(path), 1 << 30))
    batches = [each for each in sources.read(span, sources.ReadOptions(("text", "title"))) if len(each.rows)]
    assert all(isinstance(cells, Texts) for batch in batches for cells in batch.cells)
    assert [{"text": a, "title": b} for batch in batches for a, b in zip(*batch.cells, strict=True)] == rows


def test_a_buffer_is_stripped_as_a_string_is():
    chance = random.Random(0)
    texts = ["".join(chance.choices([*SPACES, *"    \n\naé—"], k=chance.randrange(9))) for _ in range(4000)]
    assert list(Texts.of(texts)[np.arange(len(texts))].stripped()) == [text.strip() for text in texts]
