"""Keeps other users out: throw-away TLS keys for the cluster, and a token for the dashboard, as in Jupyter."""

import contextlib
import datetime
import hmac
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from distributed import Security
from tornado import httputil, web

from dasktok.errors import ClusterError

PREFIX = ".dasktok-keys-"
FILES = "cert.pem", "key.pem"


def keys_in_memory() -> Security:
    return _for_every_role(*_new_keys())


@contextlib.contextmanager
def throwaway_keys(parent: str | os.PathLike[str], label: str = "") -> Iterator[Security]:
    """New keys, in a folder of `parent` that only this user can read and that is removed afterwards."""
    try:
        temporary = tempfile.TemporaryDirectory(prefix=PREFIX + label, dir=parent, ignore_cleanup_errors=True)
    except OSError as error:
        raise ClusterError(
            f"Cannot keep the cluster's keys in {os.path.abspath(parent)}: {error.strerror}. Run in a folder that you "
            "can write to and the nodes can see, or name one as shared-temp-directory in jobqueue.yaml."
        ) from None
    with temporary:
        folder = Path(temporary.name).absolute()
        for name, content in zip(FILES, _new_keys(), strict=True):
            (folder / name).touch(0o600)
            (folder / name).write_text(content)
        yield keys_in(folder)


def keys_in(folder: Path) -> Security:
    """The keys that `throwaway_keys` put in this folder."""
    return _for_every_role(*(str(folder / name) for name in FILES))


def _for_every_role(certificate: str, key: str) -> Security:
    roles, parts = ("client", "scheduler", "worker"), {"cert": certificate, "key": key}
    fields = {f"tls_{role}_{part}": value for role in roles for part, value in parts.items()}
    return Security(require_encryption=True, tls_ca_file=certificate, **fields)


def _new_keys() -> tuple[str, str]:
    """A self-signed certificate and its key, as PEM. The RSA of `Security.temporary` would slow every start."""
    from cryptography import x509  # the workers never need it
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=dask-internal")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    # It is valid from yesterday, as a node's clock may be behind.
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    certificate = unsigned.not_valid_before(now - day).not_valid_after(now + 365 * day).sign(key, hashes.SHA256())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM).decode(), private.decode()


def require_token(server: Any) -> str:
    """Make a Tornado server refuse every request that lacks a new token, and return that token."""
    token = secrets.token_hex(24)
    server.request_callback = _Gate(server.request_callback, token, cookie=f"dasktok-{server.port}")
    return token


class _Gate(web.Application):
    """Stands before the whole application, so that it also covers websockets and routes that are added later."""

    def __init__(self, application: web.Application, token: str, cookie: str) -> None:
        super().__init__(log_function=lambda _: None)  # a logged address would hold the token
        self._application, self._token, self._cookie = application, token, cookie

    def find_handler(self, request: httputil.HTTPServerRequest, **arguments: Any) -> Any:
        if any(map(self._is_token, request.query_arguments.get("token", ()))):
            if "text/html" in request.headers.get("Accept", ""):  # a browser, where a script would keep no cookie
                return self.get_handler_delegate(request, _LogIn, {"cookie": f"{self._cookie}={self._token}"})
        elif not self._has_cookie(request):
            return self.get_handler_delegate(request, _Refuse)
        return self._application.find_handler(request, **arguments)

    def _is_token(self, given: bytes) -> bool:
        return hmac.compare_digest(given, self._token.encode())

    def _has_cookie(self, request: httputil.HTTPServerRequest) -> bool:
        """A browser also sends the cookie for a page on another port of this host, which may be another user's."""
        origin, cookie = request.headers.get("Origin"), request.cookies.get(self._cookie)
        if origin and urlsplit(origin).netloc not in (request.host, request.headers.get("X-Forwarded-Host")):
            return False
        return cookie is not None and self._is_token(cookie.value.encode())


class _LogIn(web.RequestHandler):
    """Sets the cookie, and takes the token out of the address bar."""

    def initialize(self, cookie: str) -> None:
        self._cookie = cookie

    def get(self) -> None:
        # A cookie with no path and a relative address both work behind a proxy that adds a prefix.
        self.set_header("Set-Cookie", f"{self._cookie}; HttpOnly; SameSite=Lax")
        others = {name: values for name, values in self.request.query_arguments.items() if name != "token"}
        self.redirect(f"./{self.request.path.rpartition('/')[2]}?{urlencode(others, doseq=True)}".removesuffix("?"))


class _Refuse(web.RequestHandler):
    def prepare(self) -> None:
        self.set_status(403)
        self.finish("This dashboard needs its token. Open the whole address that the run printed, with its ?token=.")
