"""Requests to S3 and its kin: whose account makes them, and what each failure means."""

import contextlib
from collections.abc import Iterator
from threading import Lock
from typing import Any

import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from dasktok.errors import StoreError
from dasktok.stores.access import Settings, variable_prefix
from dasktok.stores.base import Denied, Missing
from dasktok.stores.bucket import Taken, no_such_bucket, upload_checksum
from dasktok.stores.retries import TRANSIENT_STATUSES, NeverReached, Transient
from dasktok.stores.threads import THREADS
from dasktok.stores.urls import bucket_and_key

TRANSIENT_CODES = {"SlowDown", "InternalError", "RequestTimeout", "Throttling", "ServiceUnavailable", "BadDigest"}
TRANSIENT_CODES |= {"IncompleteBody", "ConditionalRequestConflict", "OperationAborted"}
_BAD_CREDENTIALS = {"ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "AuthorizationHeaderMalformed"}
_PUBLIC_OPERATIONS = {"head_object", "get_object", "list_objects_v2"}
_FILES = {
    "config_file": "AWS_CONFIG_FILE",
    "credentials_file": "AWS_SHARED_CREDENTIALS_FILE",
    "ca_bundle": "AWS_CA_BUNDLE",
}
_CONFIG = Config(
    retries={"total_max_attempts": 1},
    connect_timeout=10,
    read_timeout=120,  # a server-side copy answers when it is done
    max_pool_connections=2 * THREADS,
    # Some stores refuse the newer checksum headers. Uploads carry an MD5 instead.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)


class PastTheEnd(Missing):
    """A range begins after the object's last byte."""


class Unsupported(StoreError):
    """This store lacks a part of S3's interface."""


def endpoint_of(scheme: str, settings: Settings) -> str | None:
    usual = settings.get("AWS_ENDPOINT_URL_S3") or settings.get("AWS_ENDPOINT_URL") if scheme == "s3" else None
    return settings.get(f"{variable_prefix(scheme)}_ENDPOINT_URL") or usual


class S3Client:
    def __init__(self, scheme: str, settings: Settings) -> None:
        self._scheme, self._settings, self._name = scheme, settings, variable_prefix(scheme)
        self._endpoint = endpoint_of(scheme, settings)
        if scheme != "s3" and not self._endpoint:
            raise StoreError(
                f"Cannot open {scheme}:// addresses. Set {self._name}_ENDPOINT_URL to the store's address."
            )
        self._clients: dict[bool, Any] = {}  # by whether they sign
        self._public: set[str] = set()  # buckets that refused the account but serve anyone
        self._has_credentials = self._has_answered = False
        self._lock = Lock()

    def call(self, what: str, operation: str, url: str, **arguments: Any) -> Any:
        """One try at an operation in the bucket of `url`."""
        bucket = arguments["Bucket"] = bucket_and_key(url)[0]

        def send(signed: bool) -> Any:
            with self.explained(what, url):
                answer = getattr(self._client(signed), operation)(**arguments)
            self._has_answered = True
            return answer

        may_be_public = operation in _PUBLIC_OPERATIONS
        if may_be_public and bucket in self._public:
            with contextlib.suppress(Denied):
                return send(signed=False)
        try:
            return send(signed=True)
        except Denied:
            if may_be_public and self._has_credentials:
                with contextlib.suppress(Denied):
                    answer = send(signed=False)
                    self._public.add(bucket)
                    return answer
            self._clients = {}  # so that a corrected credentials file is read
            raise

    def _own(self, name: str) -> str | None:
        return self._settings.get(f"{self._name}_{name}")

    def _client(self, signed: bool) -> Any:
        with self._lock:
            clients = self._clients
            if signed not in clients:
                clients[signed] = self._connect(signed)
            return clients[signed]

    def _connect(self, signed: bool) -> Any:
        settings, profile = self._settings, self._own("PROFILE")
        keys = next((name for name in (self._name, "AWS") if f"{name}_ACCESS_KEY_ID" in settings), None)
        session = botocore.session.Session(profile=profile or (None if keys else settings.get("AWS_PROFILE")))
        for option, variable in _FILES.items():
            if variable in settings:
                session.set_config_variable(option, settings[variable])
        if keys and not profile:
            if not (secret := settings.get(f"{keys}_SECRET_ACCESS_KEY")):
                raise StoreError(f"{keys}_ACCESS_KEY_ID is set but {keys}_SECRET_ACCESS_KEY is not. Set both.")
            session.set_credentials(settings[f"{keys}_ACCESS_KEY_ID"], secret, settings.get(f"{keys}_SESSION_TOKEN"))
        self._has_credentials = session.get_credentials() is not None
        config = _CONFIG if signed and self._has_credentials else _CONFIG.merge(Config(signature_version=UNSIGNED))
        try:
            client = session.create_client("s3", self._region(session), endpoint_url=self._endpoint, config=config)
        except ValueError:
            raise StoreError(
                f"The endpoint or region of {self._scheme}:// is malformed. "
                f"Set {self._name}_ENDPOINT_URL to an address that begins with https://."
            ) from None
        client.meta.events.register("before-call.s3.DeleteObjects", _add_md5)
        return client

    def _region(self, session: botocore.session.Session) -> str:
        if self._scheme == "s3":
            usual = self._settings.get("AWS_REGION") or self._settings.get("AWS_DEFAULT_REGION")
        else:
            usual = "auto" if self._scheme == "r2" else None
        return self._own("REGION") or usual or session.get_scoped_config().get("region") or "us-east-1"

    @contextlib.contextmanager
    def explained(self, what: str, url: str) -> Iterator[None]:
        try:
            yield
        except exceptions.ClientError as error:
            self._has_answered = True
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            raise self.refusal(what, url, status, error.response.get("Error", {}).get("Code") or "") from None
        except exceptions.ProfileNotFound as error:
            variable = f"{self._name}_PROFILE" if self._own("PROFILE") else "AWS_PROFILE"
            raise StoreError(f"Cannot {what}: {error}. Add it to ~/.aws/credentials, or correct {variable}.") from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            urllib3.exceptions.HTTPError,
            ResponseParserError,
        ) as error:
            is_unreached = isinstance(error, exceptions.ConnectionError) and not self._has_answered
            kind = NeverReached if is_unreached else Transient
            raise kind(f"the connection failed ({type(error).__name__})") from None
        except exceptions.ParamValidationError:
            raise StoreError(f"Cannot {what}: that is not a valid bucket and name. Check the address.") from None
        except exceptions.BotoCoreError as error:
            raise StoreError(f"Cannot {what}: {error}. Check the credentials for {self._scheme}://.") from None

    def refusal(self, what: str, url: str, status: int, code: str) -> Exception:
        answer = f"the store answered {code or status}"
        if status in TRANSIENT_STATUSES or code in TRANSIENT_CODES:
            return Transient(answer)
        if code == "NoSuchBucket":
            return no_such_bucket(what, url)
        if code == "NoSuchUpload":
            return Missing(f"Cannot {what}: its upload was aborted. Run the same command again.")
        if status == 404:
            return Missing(f"Cannot {what}: it does not exist.")
        if status in (401, 403) or code in _BAD_CREDENTIALS:
            reason = f"access is denied ({code})" if self._has_credentials else "no credentials were found"
            advice = f"Set {self._name}_PROFILE to a profile that may use this bucket"
            if not self._own("PROFILE"):  # which would come before any keys
                keys = self._name if self._own("ACCESS_KEY_ID") else "AWS"
                advice += f", or {keys}_ACCESS_KEY_ID and {keys}_SECRET_ACCESS_KEY"
            return Denied(f"Cannot {what}: {reason}. {advice}.")
        kind = {412: Taken, 416: PastTheEnd, 501: Unsupported}.get(status, StoreError)
        return kind(f"Cannot {what}: {answer}. Check the credentials, region and endpoint for {self._scheme}://.")


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """Older stores refuse a bulk delete without one."""
    params["headers"]["Content-MD5"] = upload_checksum(params["body"])
