import zlib

from hypothesis import given, settings
from hypothesis import strategies as st

from dasktok.stores import Piece, combined_crc
from dasktok.stores.pieces import cut_evenly

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(st.binary(), st.binary())
def test_checksums_combine_to_that_of_the_whole(first, second):
    whole = zlib.crc32(first + second)
    assert combined_crc([(zlib.crc32(first), len(first)), (zlib.crc32(second), len(second))]) == whole


def test_checksums_combine_past_four_gigabytes():
    gigabytes = [(7, 2**30)] * 9
    assert combined_crc([(5, 1), (combined_crc(gigabytes), 9 * 2**30)]) == combined_crc([(5, 1), *gigabytes])


@seeded
@given(st.lists(st.binary(max_size=30), max_size=8), st.integers(1, 40))
def test_even_parts_hold_every_byte_once_and_in_order(contents, size):
    pieces = [Piece(str(n), 2, len(content), 0) for n, content in enumerate(contents)]
    parts = list(cut_evenly(pieces, size))
    read = b"".join((b".." + contents[s.piece])[s.offset : s.offset + s.length] for p in parts for s in p.slices)
    assert read == b"".join(contents)
    assert [part.offset for part in parts] == list(range(0, len(read), size))
    assert all(part.length == size for part in parts[:-1])
