"""From a scheme's settings to s3fs's arguments, and from its errors to advice about those settings."""

import base64
import functools
import hashlib
from collections.abc import Callable
from typing import Any

from aiobotocore.session import AioSession
from botocore import exceptions
from fsspec.asyn import get_loop, sync
from s3fs import S3FileSystem

from dasktok.errors import StoreError
from dasktok.stores.access import Options, Settings, variable
from dasktok.stores.bucket import no_such_bucket
from dasktok.stores.failures import Denied, Missing, of_status
from dasktok.stores.threads import MOST_THREADS

_KEYS = {"key": "ACCESS_KEY_ID", "secret": "SECRET_ACCESS_KEY", "token": "SESSION_TOKEN"}
_ACCOUNT = {*_KEYS, "profile", "anon", "session", "username", "password"}
_FILES = {"config_file": "CONFIG_FILE", "credentials_file": "SHARED_CREDENTIALS_FILE", "ca_bundle": "CA_BUNDLE"}
_CONFIG = {
    "retries": {"total_max_attempts": 1},
    "connect_timeout": 10,
    "read_timeout": 120,  # a server-side copy answers when it is done
    "max_pool_connections": MOST_THREADS,
    # Some stores refuse the newer checksum headers. Uploads carry an MD5 instead.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
_TRANSIENT = {"SlowDown", "InternalError", "RequestTimeout", "Throttling", "ServiceUnavailable", "BadDigest"}
_TRANSIENT |= {"IncompleteBody", "ConditionalRequestConflict", "OperationAborted"}
_DENIED = {"AccessDenied", "ExpiredToken", "InvalidToken", "InvalidAccessKeyId", "AuthorizationHeaderMalformed"}


class _FileSystem(S3FileSystem):
    protocol = ()  # or fsspec would give the configuration of s3:// to every scheme
    retries = 1


def options_of(settings: Settings) -> dict[str, Any]:
    """Each source overrides those before it. An account is taken whole from one of them."""
    scheme, variables = settings.scheme, settings.variables
    usual = {"region_name": "auto" if scheme == "r2" else None}
    if scheme == "s3":
        usual["region_name"] = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
        usual["endpoint_url"] = variables.get("AWS_ENDPOINT_URL_S3") or variables.get("AWS_ENDPOINT_URL")
    own = {"endpoint_url": variables.get(variable(scheme, "ENDPOINT_URL"))}
    own["region_name"] = variables.get(variable(scheme, "REGION"))
    usual |= _keys(settings, "AWS") or {"profile": variables.get("AWS_PROFILE")}
    own |= {"profile": profile} if (profile := variables.get(variable(scheme, "PROFILE"))) else _keys(settings, scheme)
    options: dict[str, Any] = {}
    for source in (usual, _flattened(settings.configured), own, _flattened(settings.given)):
        if any(map(source.get, _ACCOUNT)):
            options = {name: value for name, value in options.items() if name not in _ACCOUNT}
        options |= {name: value for name, value in source.items() if value is not None}
    return options


def _keys(settings: Settings, prefix: str) -> dict[str, Any]:
    keys = {option: settings.variables.get(variable(prefix, name)) for option, name in _KEYS.items()}
    if keys["key"] and not keys["secret"]:
        key, secret = variable(prefix, _KEYS["key"]), variable(prefix, _KEYS["secret"])
        raise StoreError(f"{key} is set but {secret} is not. Set both.")
    return keys if keys["key"] else {}


def _flattened(options: Options) -> dict[str, Any]:
    """s3fs takes some settings in two places."""
    client = dict(options.get("client_kwargs", {}))
    names = {f"aws_{name.lower()}": option for option, name in _KEYS.items()}
    names |= {"endpoint_url": "endpoint_url", "region_name": "region_name"}
    lifted = {option: client.pop(name) for name, option in names.items() if name in client}
    return {**lifted, **options, "client_kwargs": client or None}


def _session(settings: Settings, options: Options) -> AioSession:
    session = AioSession(profile=options.get("profile"))
    for option, name in _FILES.items():
        if path := settings.variables.get(f"AWS_{name}"):
            session.set_config_variable(option, path)
    return session


def finds_account(settings: Settings, options: Options) -> bool:
    if any(map(options.get, _ACCOUNT)):
        return True
    session = _session(settings, options)
    session.get_component("credential_provider").remove("iam-role")
    return sync(get_loop(), session.get_credentials) is not None


def connect(settings: Settings, options: Options, signed: bool, takes_md5: Callable[[], bool]) -> S3FileSystem:
    scheme, session = settings.scheme, options.get("session") or _session(settings, options)
    options, profile = {**options, "session": session, "skip_instance_cache": True}, session.get_scoped_config()
    advice = f"Set {variable(scheme, 'ENDPOINT_URL')} to the store's address, which begins with https://."
    if options.pop("profile", None) and scheme != "s3":
        options.setdefault("endpoint_url", profile.get("endpoint_url"))
    if scheme != "s3" and not options.get("endpoint_url"):
        raise StoreError(f"Cannot open {scheme}:// addresses. {advice}")
    region = options.pop("region_name", None) or profile.get("region", "us-east-1")
    options["client_kwargs"] = {"region_name": region, **options.get("client_kwargs", {})}
    options["config_kwargs"] = _CONFIG | options.get("config_kwargs", {})
    fs = _FileSystem(**options | ({} if signed else {"anon": True}))
    if fs.kwargs:
        raise StoreError(f"s3fs has no option {min(fs.kwargs)}. Correct storage_options or fsspec's configuration.")
    try:
        fs.connect().meta.events.register("before-call.s3.DeleteObjects", functools.partial(_add_md5, takes_md5))
    except ValueError:
        raise StoreError(f"The endpoint or region of {scheme}:// is malformed. {advice}") from None
    return fs


def md5(data: bytes | bytearray) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


def _add_md5(takes_md5: Callable[[], bool], params: dict[str, Any], **_: Any) -> None:
    """Older stores refuse a bulk delete without one."""
    if takes_md5():
        params["headers"]["Content-MD5"] = md5(params["body"])


def failure(settings: Settings, what: str, url: str, error: Exception) -> Exception | None:
    if isinstance(cause := error.__cause__, exceptions.ClientError):
        status = cause.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        return refusal(settings, what, url, status, cause.response.get("Error", {}).get("Code") or "")
    if isinstance(error, exceptions.NoCredentialsError):
        return Denied(f"Cannot {what}: no credentials were found. {_advice(settings)}")
    if isinstance(error, exceptions.ProfileNotFound):
        names = (variable(settings.scheme, "PROFILE"), "AWS_PROFILE")
        name = next((name for name in names if name in settings.variables), "the option `profile`")
        return StoreError(f"Cannot {what}: {error}. Add it to ~/.aws/credentials, or correct {name}.")
    if isinstance(error, exceptions.ParamValidationError):
        return StoreError(f"Cannot {what}: that is not a valid bucket and name. Check the address.")
    broken = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
    if isinstance(error, exceptions.BotoCoreError) and not isinstance(error, broken):
        return StoreError(f"Cannot {what}: {error}. Check the credentials for {settings.scheme}://.")
    return None


def refusal(settings: Settings, what: str, url: str, status: int, code: str) -> Exception:
    if code == "NoSuchBucket":
        return no_such_bucket(what, url)
    if code == "NoSuchUpload":
        return Missing(f"Cannot {what}: its upload was aborted. Run the same command again.")
    status = 503 if code in _TRANSIENT else 403 if code in _DENIED else status
    paying = "If the bucket charges its readers, set FSSPEC_S3_REQUESTER_PAYS=true. " if settings.scheme == "s3" else ""
    return of_status(what, status, code or str(status), paying + _advice(settings))


def _advice(settings: Settings) -> str:
    """It names only settings that would take effect."""
    profile, key = variable(settings.scheme, "PROFILE"), variable(settings.scheme, "ACCESS_KEY_ID")
    if any(map(_flattened(settings.given).get, _ACCOUNT)):
        return "Check the account in storage_options."
    advice = f"Set {profile} to a profile that may use this bucket"
    if profile in settings.variables:  # which comes before any keys
        return f"{advice}."
    keys = settings.scheme if key in settings.variables or _ACCOUNT & set(settings.configured) else "AWS"
    return f"{advice}, or {variable(keys, 'ACCESS_KEY_ID')} and {variable(keys, 'SECRET_ACCESS_KEY')}."
