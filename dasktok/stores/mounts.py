"""Network file systems, where a file that another node has written may show late, or short at first."""

import contextlib
import functools
import logging
import os
import time

import psutil

log = logging.getLogger(__name__)

SETTLE_SECONDS = 65.0  # NFS keeps sizes and "no such file" answers for up to 60 s
_NETWORKED = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "panfs", "wekafs", "glusterfs", "afs", "fuse.")
# A mounted bucket uploads a file whole when it is closed, so of several nodes that write into one, only the last
# would count. Its type may be no more than `fuse`, so every FUSE file system is taken for one, except these.
_POSIX_FUSE = ("glusterfs", "ceph", "ceph-fuse", "juicefs", "daos", "fuse-overlayfs", "mergerfs", "gocryptfs")


def await_size(path: str, size: int) -> None:
    """Give a file time to reach its recorded size. If it does not, that is for its reader to report."""
    if _has_size(path, size) or not is_networked(path):
        return
    log.warning("Waiting up to %.0f s for the network file system to show all of %s.", SETTLE_SECONDS, path)
    deadline, pause = time.monotonic() + SETTLE_SECONDS, 0.05
    while not _has_size(path, size) and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, 2.0)
        with contextlib.suppress(OSError), os.scandir(os.path.dirname(path)) as names:
            next(names, None)  # reading the folder makes the client ask the server about it again


def _has_size(path: str, size: int) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:  # opening asks the server, where a stat may not
            return os.fstat(file.fileno()).st_size >= size
    except FileNotFoundError:
        return False
    except OSError:
        return True  # waiting would not help


def is_networked(path: str) -> bool:
    return _kind(path).startswith(_NETWORKED) or is_bucket(path)


def is_bucket(path: str) -> bool:
    family, _, name = _kind(path).partition(".")
    return family == "fuse" and name not in _POSIX_FUSE


def _kind(path: str) -> str:
    real, kinds = os.path.realpath(path) + "/", _mounts()
    return kinds.get(max((mount for mount in kinds if real.startswith(mount)), key=len, default=""), "")


@functools.cache
def _mounts() -> dict[str, str]:
    return {mount.mountpoint.rstrip("/") + "/": mount.fstype for mount in psutil.disk_partitions(all=True)}
