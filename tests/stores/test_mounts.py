from types import SimpleNamespace

import pytest

from dasktok.stores import Missing, Piece, crc32, store_for
from dasktok.stores import disk as mounts


@pytest.mark.parametrize("kind", ["nfs4", "ext4"])
def test_only_a_network_file_system_is_given_time(tmp_path, monkeypatch, kind):
    late = tmp_path / "late"
    monkeypatch.setattr("dasktok.stores.disk._mounts", lambda: {"/": "ext4", f"{tmp_path.resolve()}/": kind})
    monkeypatch.setattr("time.sleep", lambda _: late.write_bytes(b"data"))
    assert store_for("/").holds(Piece(str(late), 0, 4, crc32(b"data"))) == (kind == "nfs4")


def test_the_wait_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr("dasktok.stores.disk._mounts", lambda: {"/": "lustre"})
    monkeypatch.setattr("dasktok.stores.disk.SETTLE_SECONDS", 0.01)
    with pytest.raises(Missing):
        store_for("/").read_exactly(f"{tmp_path}/never", 0, 4)


@pytest.mark.parametrize(
    ("device", "kind", "expected"),
    [
        ("my-corpus", "fuse", True),
        ("ceph", "fuse", True),
        ("my-corpus", "fuse.gcsfuse", True),
        ("remote:", "fuse.never-heard-of", True),
        ("host:/volume", "fuse.glusterfs", False),
        ("/dev/sdb1", "fuseblk", False),
        ("host:/home", "nfs4", False),
    ],
)
def test_a_fuse_mount_is_taken_for_a_bucket_unless_it_is_known_to_be_none(monkeypatch, device, kind, expected):
    mount = SimpleNamespace(device=device, mountpoint="/data", fstype=kind)
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [mount])
    monkeypatch.setattr(mounts, "_mounts", mounts._mounts.__wrapped__)
    assert mounts.is_bucket("/data/out") == expected and not mounts.is_bucket("/database")
