"""Requests to the JSON API of Google Cloud Storage: whose account makes them, and what each failure means."""

from threading import Lock
from typing import Any

import google.auth
from google.auth import exceptions
from google.auth.transport.requests import Request

from dasktok.errors import StoreError
from dasktok.stores.access import Settings
from dasktok.stores.base import Denied, Missing
from dasktok.stores.bucket import Taken
from dasktok.stores.http_client import HttpClient, Response
from dasktok.stores.retries import Transient

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_LOG_IN = "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS to an account's key file."


class GcsClient:
    def __init__(self, settings: Settings) -> None:
        self.http = HttpClient()
        self._key_file, emulator = settings.get("GOOGLE_APPLICATION_CREDENTIALS"), settings.get("STORAGE_EMULATOR_HOST")
        host = (emulator or "https://storage.googleapis.com").rstrip("/")
        self._host, self._is_emulator = host if "://" in host else f"http://{host}", bool(emulator)
        self._credentials: Any = None
        self._has_looked = False
        self._lock = Lock()

    def call(self, what: str, method: str, path: str, headers: dict[str, str] | None = None, **more: Any) -> Response:
        """One try."""

        def send(signature: dict[str, str]) -> Response:
            return self.http.send(what, method, self._host + path, headers=(headers or {}) | signature, **more)

        signature = self._signature(what)
        response = send(signature)
        if response.status_code in (401, 403) and signature and method == "GET":
            response.close()
            response = send({})  # the bucket may be public
        if (status := response.status_code) < 300 or status == 416:
            return response
        response.close()
        if status in (401, 403):
            self._has_looked = False  # so that a new login is picked up
            raise Denied(
                f"Cannot {what}: {'access is denied' if signature else 'no credentials were found'}. {_LOG_IN}"
            )
        if status == 404:
            raise Missing(f"Cannot {what}: it does not exist.")
        kind = Taken if status == 412 else StoreError
        raise kind(f"Cannot {what}: the store answered {status}. Check the address and the bucket's settings.")

    def _signature(self, what: str) -> dict[str, str]:
        headers: dict[str, str] = {}
        with self._lock:
            try:
                if not self._has_looked:
                    self._credentials, self._has_looked = self._find_credentials(), True
                if self._credentials:
                    self._credentials.before_request(Request(), "GET", self._host, headers)
            except exceptions.GoogleAuthError as error:
                if isinstance(error, exceptions.TransportError) or error.retryable:
                    raise Transient("no access token could be fetched") from None
                self._has_looked = False
                raise Denied(f"Cannot {what}: the Google credentials are unreadable or expired. {_LOG_IN}") from None
        return headers

    def _find_credentials(self) -> Any:
        if self._is_emulator:
            return None
        if self._key_file:
            return google.auth.load_credentials_from_file(self._key_file, _SCOPES)[0]
        try:
            return google.auth.default(_SCOPES)[0]
        except exceptions.DefaultCredentialsError:
            return None
