"""The fixtures `s3`, `r2`, `gs` and `disk`: a fresh place, with the variables that lead dasktok to it already set.

Each has `url(key)`, `put(key, data)`, `get(key)`, `keys(prefix)`, `digests(prefix)` and `open_uploads()`.
A bucket also has `name`, `variables` and `proxy`. `two_accounts` is an S3 and an R2 bucket that check credentials.
"""

import contextlib

import pytest

from tests.support import servers
from tests.support.places import Folder, GcsBucket, S3Bucket
from tests.support.providers import GcsRules, R2Rules, S3Rules, SharedS3Rules
from tests.support.proxy import Proxy

ACCOUNTS = {"s3": ("reader", "secret-of-the-reader"), "r2": ("writer", "secret-of-the-writer")}


@pytest.fixture(scope="session")
def moto_port():
    with servers.moto() as port:
        yield port


@pytest.fixture(scope="session")
def s3_proxy(moto_port):
    with Proxy(moto_port, SharedS3Rules("s3")) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def r2_proxy(moto_port):
    with Proxy(moto_port, R2Rules("r2")) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def gs_proxy():
    with servers.gcs_emulator() as port, Proxy(port, GcsRules()) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def checking_proxies(tmp_path_factory):
    if not servers.MINIO:
        pytest.skip("MinIO is not installed: run `make servers`")
    with contextlib.ExitStack() as stack:
        ports = {
            scheme: stack.enter_context(servers.minio(tmp_path_factory.mktemp("minio"), *account))
            for scheme, account in ACCOUNTS.items()
        }
        yield {scheme: stack.enter_context(Proxy(port, S3Rules())) for scheme, port in ports.items()}


@pytest.fixture(scope="session")
def credentials_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("aws") / "credentials"
    profiles = [("r2", servers.KEY, servers.SECRET), *((key, key, secret) for key, secret in ACCOUNTS.values())]
    section = "[{}]\naws_access_key_id = {}\naws_secret_access_key = {}\n"
    path.write_text("".join(section.format(*profile) for profile in profiles))
    return str(path)


@contextlib.contextmanager
def _in_use(bucket, monkeypatch):
    for name, value in bucket.variables.items():
        monkeypatch.setenv(name, value)
    yield bucket
    bucket.proxy.reset()
    bucket.empty()


@pytest.fixture
def disk(tmp_path):
    return Folder(tmp_path / "disk")


@pytest.fixture
def s3(s3_proxy, monkeypatch):
    with _in_use(S3Bucket("s3", s3_proxy, {"AWS_ENDPOINT_URL": s3_proxy.url}), monkeypatch) as bucket:
        yield bucket


@pytest.fixture
def r2(r2_proxy, credentials_file, monkeypatch):
    variables = {"R2_ENDPOINT_URL": r2_proxy.url, "R2_PROFILE": "r2", "AWS_SHARED_CREDENTIALS_FILE": credentials_file}
    with _in_use(S3Bucket("r2", r2_proxy, variables), monkeypatch) as bucket:
        yield bucket


@pytest.fixture
def gs(gs_proxy, monkeypatch):
    with _in_use(GcsBucket(gs_proxy, {"STORAGE_EMULATOR_HOST": gs_proxy.url}), monkeypatch) as bucket:
        yield bucket


@pytest.fixture
def two_accounts(checking_proxies, credentials_file, monkeypatch):
    variables = {
        "AWS_SHARED_CREDENTIALS_FILE": credentials_file,
        "AWS_ENDPOINT_URL": checking_proxies["s3"].url,
        "S3_PROFILE": ACCOUNTS["s3"][0],
        "R2_ENDPOINT_URL": checking_proxies["r2"].url,
        "R2_PROFILE": ACCOUNTS["r2"][0],
    }
    s3, r2 = (S3Bucket(scheme, checking_proxies[scheme], variables, *ACCOUNTS[scheme]) for scheme in ("s3", "r2"))
    with _in_use(s3, monkeypatch), _in_use(r2, monkeypatch):
        yield s3, r2
