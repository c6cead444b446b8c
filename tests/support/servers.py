"""Object stores on loopback. Each context manager yields the port."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from http.server import HTTPServer
from pathlib import Path
from unittest import mock

KEY, SECRET = "testing", "testing123"
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "CLOUDSDK_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCSFS_NO_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
}
MINIO = shutil.which("minio", path=Path(__file__).parents[2] / ".venv-servers" / "bin") or shutil.which("minio")


def forget_real_accounts():
    """So that no client finds a real provider's account, or looks for a metadata server."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCSFS_", "FSSPEC_", "S3_", "R2_", "WEKA_", "STORAGE_EMULATOR_")):
            del os.environ[name]
    os.environ.update(OFFLINE)


def moto():
    return _serving(lambda port: [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)])


def minio(folder, key=KEY, secret=SECRET):
    account = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    quiet = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    command = [MINIO, "server", f"{folder}/data", "--certs-dir", f"{folder}/certs", "--address"]
    return _serving(lambda port: [*command, f"127.0.0.1:{port}"], account | quiet)


@contextlib.contextmanager
def gcs_emulator():
    from gcp_storage_emulator.handlers import objects
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    describe = objects._make_object_resource

    def with_own_generation(*arguments, **options):
        """Two writes close in time would otherwise share one."""
        return describe(*arguments, **options) | {"generation": str(time.time_ns() // 1000)}

    with (
        mock.patch.object(objects, "_make_object_resource", with_own_generation),
        in_thread(HTTPServer(("127.0.0.1", 0), partial(RequestHandler, Storage(use_memory_fs=True)))) as port,
    ):
        yield port


@contextlib.contextmanager
def in_thread(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def _serving(command, variables=None):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command(port), env=os.environ | (variables or {}), **silent) as server:
        try:
            while not _listens(port):
                if server.poll() is not None:
                    raise RuntimeError(f"{server.args} ended with status {server.returncode}")
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
