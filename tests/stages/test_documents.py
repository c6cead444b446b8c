"""Picking, joining and storing, for fields that the code has never heard of, against plain lists."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasktok.core.arrays import Tokens
from dasktok.stages.shards import Damaged, Documents, PlacedShard, fields, joined, write_shards
from dasktok.stages.shards.documents import concatenated
from dasktok.stages.shards.fields import Field

MASK, SCORE = Field("mask", "token", 1), Field("score", "sequence", 0)
cell = st.lists(st.lists(st.integers(0, 60_000), min_size=1, max_size=4), max_size=3)
rows = st.lists(st.tuples(cell, cell, st.text(max_size=3), st.booleans()), min_size=1, max_size=8)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def as_documents(model, numbers):
    def tokens(cells):
        sequences = [sequence for cell in cells for sequence in cell]
        ids = np.array([token for sequence in sequences for token in sequence], "<u2")
        return Tokens(ids, np.array(list(map(len, sequences)), np.int32), np.array(list(map(len, cells)), np.int32))

    first, second = (tokens([row[column] for row in model]) for column in (0, 1))
    others = dict.fromkeys((fields.ROW, fields.LINE, fields.NUMBER), np.array(numbers, np.int64)) | {
        fields.ROW_ID: np.array([row[2] for row in model], object),
        fields.HELD_OUT: np.array([row[3] for row in model], bool),
        MASK: second.ids % 2 == 0,
        SCORE: np.array([sequence[0] / 2 for row in model for sequence in row[0]], np.float32),
    }
    return Documents.of([first, second], others)


def plain(documents):
    return {field: (values.dtype, values.tolist()) for field, values in documents.fields.items()}


@quick
@given(rows, st.data())
def test_picking_and_joining_keep_every_field_with_its_document(model, data):
    places = data.draw(st.lists(st.integers(0, len(model) - 1), max_size=10))
    whole, cut = as_documents(model, range(len(model))), len(places) // 2
    parts = [whole.pick(np.array(own, np.int64)) for own in (places[:cut], places[cut:])]
    assert plain(joined(parts)) == plain(as_documents([model[at] for at in places], places))


@quick
@given(rows)
def test_a_shard_gives_back_every_field_of_its_side(tmp_path_factory, model):
    folder, whole = str(tmp_path_factory.mktemp("shards")), as_documents(model, range(len(model)))
    shards = write_shards(folder, 0, [whole.pick(places) for places in np.array_split(np.arange(len(model)), 2)])
    assert [shard.held_out for shard in shards] == sorted({row[3] for row in model})
    for shard in shards:
        places = [at for at, row in enumerate(model) if row[3] == shard.held_out]
        expected = as_documents([model[at] for at in places], [100 + at for at in places])
        assert plain(PlacedShard(shard, folder, 100, 100, 100).read()) == plain(expected)
        assert shard.extents == (expected.extent(0), expected.extent(1))


@pytest.mark.parametrize("ending", [".table", ".1.ids", ".1.mask"])
def test_a_changed_bit_in_any_file_of_a_shard_is_found(tmp_path, ending):
    (shard,) = write_shards(str(tmp_path), 0, [as_documents([([[1]], [[2, 3]], "a", False)], [0])])
    (path,) = tmp_path.glob(f"*{ending}")
    path.write_bytes((data := path.read_bytes())[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(Damaged, match="checksum"):
        PlacedShard(shard, str(tmp_path)).read()


def test_runs_are_joined_in_blocks_without_losing_an_empty_one(monkeypatch):
    monkeypatch.setattr("dasktok.stages.shards.documents.JOINED_AT_ONCE", 2)
    parts = [b"a", b"b", b"", b"", b"cd"]
    assert concatenated(iter(parts)) == b"abcd"
