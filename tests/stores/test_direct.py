import fcntl
import os
import random

import pytest

from dasktok.stores import store_for
from dasktok.stores.disk import BLOCK, BUFFER, write_at


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize("offset", [0, 3 * BLOCK, 7])  # the kernel refuses a direct write at the last
@pytest.mark.parametrize("size", [0, 5, BLOCK, BUFFER, BUFFER + BLOCK + 5])
def test_the_bytes_land_in_place_and_nothing_else_changes(tmp_path, direct, offset, size):
    data, path = random.Random(size).randbytes(size), tmp_path / "file"
    path.write_bytes(b"x" * (offset + size + 9))
    write_at(str(path), offset, (data[at : at + 999_983] for at in range(0, size, 999_983)), direct=direct)
    assert path.read_bytes() == b"x" * offset + data + b"x" * 9


def test_a_join_on_a_local_disk_asks_for_direct_writes(tmp_path, monkeypatch):
    store, write, asked = store_for(str(tmp_path)), os.write, []

    def watched(descriptor, data):
        asked.append(bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & getattr(os, "O_DIRECT", -1)))
        return write(descriptor, data)

    piece = store.write(f"{tmp_path}/piece", [b"x" * 3 * BLOCK])
    join = store.begin_join(f"{tmp_path}/file", piece.length, f"{tmp_path}/scratch")
    monkeypatch.setattr(os, "write", watched)
    store.join_part(join, *store.cut_join(join, [piece]))
    assert asked == [True] and (tmp_path / "scratch").read_bytes() == b"x" * 3 * BLOCK
