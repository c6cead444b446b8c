"""Addresses and accounts. A call fixes its accounts when it begins, and carries them to its threads and tasks."""

import contextlib
import copy
import functools
import json
import os
import re
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from fsspec.config import conf
from fsspec.registry import known_implementations, registry

from dasktok.errors import UsageError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_USERINFO = re.compile(r"(?<=://)[^/?#]*@")
_PASSWORD = re.compile(r"^([\w+.-]+://[^/:]*):[^/]*@")
WEB_SCHEMES = ("http", "https")
T = TypeVar("T")
Options = Mapping[str, Any]
_FILES = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "GOOGLE_APPLICATION_CREDENTIALS")
_KEYS = ("PROFILE", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
_VARIABLES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("gs", "gcs"), ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST")),
    **dict.fromkeys(WEB_SCHEMES, ()),
    "hf": ("HF_TOKEN", "HF_ENDPOINT"),
}
_SECRET_VARIABLES = (*_KEYS[1:], "HF_TOKEN")  # by their endings
# Any other option may be a secret, as each file system has its own names for them.
_PUBLIC_OPTIONS = {"endpoint_url", "endpoint", "region_name", "profile", "project", "anon", "requester_pays", "port"}
R = TypeVar("R")
THREADS = 16
MOST_THREADS = 256  # for small reads that someone waits for, so that all take about one round trip


def scheme_of(url: str) -> str:
    scheme = _SCHEME.match(url)
    return scheme[1].lower() if scheme else "file"


def absolute(path: str) -> str:
    """The name of `path` that means the same on every worker: an absolute path, or a URL as it is."""
    if scheme_of(path) != "file":
        return path
    return os.path.abspath(os.path.expanduser(re.sub(r"(?i)^file://(localhost(?=/))?", "", path)))


def redacted(url: str) -> str:
    """The URL as it may be shown or saved: a web address loses its user, password, query and fragment."""
    if not url.isascii():  # a disk's names need not be UTF-8, and a manifest must be
        url = url.encode(errors="surrogateescape").decode(errors="backslashreplace")
    if url.startswith("/"):
        return url
    if scheme_of(url) not in WEB_SCHEMES:
        return _PASSWORD.sub(r"\1@", url)
    return re.split("[?#]", _USERINFO.sub("", url, count=1))[0]


def bucket_and_key(url: str) -> tuple[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return bucket, key


def unpinned(url: str) -> str:
    """A hub file's address without its commit, so that it is the same after the repository has grown."""
    return re.sub(r"^(hf://[^@]+)@[0-9a-f]{40}/", r"\1/", url)


_PUBLIC_OPTIONS |= {"account_name", "fixed_upload_size", "key_filename"}


@dataclass(frozen=True)
class Settings:
    """The settings of one scheme. Two of them have the same `key` if their variables and options are equal."""

    scheme: str
    key: str = field(default="", repr=False)
    variables: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    configured: Options = field(default_factory=dict, compare=False, repr=False)  # in fsspec's own configuration
    given: Options = field(default_factory=dict, compare=False, repr=False)  # as `storage_options`
    withheld: tuple[str, ...] = ()  # the names of the driver's secrets that were not sent to this worker

    @property
    def options(self) -> dict[str, Any]:
        return {**self.configured, **self.given}

    @property
    def is_s3(self) -> bool:
        if self.scheme in ("s3", "r2") or variable(self.scheme, "ENDPOINT_URL") in self.variables:
            return True
        return "endpoint_url" in self.options and self.scheme not in {*known_implementations, *registry}

    def without_secrets(self) -> Self:
        withheld: list[str] = []

        def public(settings: Options, is_public: Callable[[str], object]) -> dict[str, Any]:
            kept: dict[str, Any] = {}
            for name, value in settings.items():
                if name == "client_kwargs":
                    kept[name] = public(value, is_public)
                elif is_public(name) and not re.search("://.*[@?]", str(value)):
                    kept[name] = value
                else:
                    withheld.append(name)
            return kept

        variables = public(self.variables, lambda name: not name.endswith(_SECRET_VARIABLES))
        configured, given = (public(each, _PUBLIC_OPTIONS.__contains__) for each in (self.configured, self.given))
        if not withheld:
            return self
        return replace(self, key="", variables=variables, configured=configured, given=given, withheld=tuple(withheld))


class Access:
    """The settings of every scheme. Pickled, it holds those that were used, maybe with secrets: never save it."""

    def __init__(self, given: Mapping[str, Options] | None = None, used: Mapping[str, Settings] | None = None) -> None:
        self.given, self._used, self._sent = given or {}, dict[str, Settings](), used or {}
        self._is_bound_for_private: bool | None = None
        self._environment: Mapping[str, str] = os.environ
        self._configuration: Mapping[str, Options] = conf

    @classmethod
    def fixed(cls, storage_options: Options | None, urls: Iterable[str] = ()) -> Self:
        """Capture the current settings. `urls` tell which scheme is meant if the options are not given by scheme."""
        access = cls(_by_scheme(storage_options or {}, urls))
        access._environment = dict(os.environ)
        access._configuration = {scheme: copy.copy(options) for scheme, options in conf.items()}
        return access

    def settings(self, scheme: str) -> Settings:
        if scheme not in self._used:
            sent = self._sent.get(scheme)
            self._used[scheme] = sent if sent and not sent.withheld else self._own(sent or Settings(scheme))
        return self._used[scheme]

    def _own(self, sent: Settings) -> Settings:
        """This process's settings, overridden by those that a driver could send."""
        scheme = sent.scheme
        variables = _variables(scheme, {**self._environment, **sent.variables})
        configured = {**_options(scheme, self._configuration), **sent.configured}
        sources = variables, configured, {**_options(scheme, self.given), **sent.given}
        return Settings(scheme, json.dumps(sources, default=lambda _: secrets.token_hex()), *sources, sent.withheld)

    def bound_for(self, is_private: bool) -> Self:
        """The same settings, for a run on one cluster. Their secrets are pickled only if that cluster is private."""
        bound = object.__new__(type(self))
        vars(bound).update(vars(self), _is_bound_for_private=is_private)
        return bound

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def __reduce__(self) -> tuple[Any, ...]:
        # Where the driver has nothing set for a scheme, a worker goes by its own settings.
        used = {name: own for name, own in {**self._sent, **self._used}.items() if own.variables or own.options}
        is_private = _all_clients_are_private() if self._is_bound_for_private is None else self._is_bound_for_private
        return Access, ({}, used if is_private else {name: own.without_secrets() for name, own in used.items()})


def is_private(client: Any) -> bool:
    """Whether all that a Dask client sends is encrypted or stays on this machine.

    The scheduler's own address counts too: behind a forwarded port, it may talk to its workers in the clear.
    """
    addresses = client.scheduler.address, client._scheduler_identity.get("address", "")
    return all(_is_private_address(address) for address in addresses)


def _is_private_address(address: str) -> bool:
    return bool(re.fullmatch(r"(tls|wss|gateway|inproc)://.*|\w+://(127(\.\d+){3}|\[::1\]|localhost):\d+", address))


def _all_clients_are_private() -> bool:
    """Whether every Dask client of this process is private. A bag may be computed through any of them."""
    clients = list(sys.modules["distributed"].Client._instances) if "distributed" in sys.modules else []
    return all(is_private(client) for client in clients if client.status == "running")


_current: ContextVar[Access | None] = ContextVar("dasktok_access", default=None)


def current_access() -> Access:
    return _current.get() or Access()


def with_access(function: Callable[..., T]) -> Callable[..., T]:
    """Wrap `function` so that it uses the caller's accounts, in whichever thread or process it is called."""
    return functools.partial(_call, current_access(), function)


def _call(access: Access, function: Callable[..., T], *arguments: Any) -> T:
    with access.applied():
        return function(*arguments)


def variable(scheme: str, name: str) -> str:
    return re.sub(r"\W", "_", f"{scheme}_{name}").upper()


def _variables(scheme: str, environment: Mapping[str, str]) -> dict[str, str]:
    if (names := _VARIABLES.get(scheme)) is None:
        own = [variable(scheme, name) for name in (*_KEYS, "ENDPOINT_URL", "REGION")]
        keys = () if any(map(environment.get, own[:2])) else _KEYS  # AWS's keys stay at home unless they are needed
        usual = (f"AWS_{name}" for name in (*keys, "ENDPOINT_URL", "ENDPOINT_URL_S3", "REGION", "DEFAULT_REGION"))
        names = (*own, *usual, *_FILES[:3])
    found = {name: value for name in names if (value := environment.get(name))}
    if scheme == "hf" and "HF_TOKEN" not in found:  # a worker may lack the home folder that holds the login
        from huggingface_hub import constants, get_token

        if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
            found["HF_TOKEN"] = token
    return found | {name: os.path.abspath(os.path.expanduser(found[name])) for name in _FILES if name in found}


def _options(scheme: str, by_scheme: Mapping[str, Options]) -> dict[str, Any]:
    """Collect a scheme's options, with those given under another name of its file system, such as gcs for gs."""
    kind = known_implementations.get(scheme, {}).get("class")
    names = [name for name in by_scheme if kind and known_implementations.get(name, {}).get("class") == kind]
    return {key: value for name in (*names, scheme) for key, value in by_scheme.get(name, {}).items()}


def _by_scheme(options: Options, urls: Iterable[str]) -> Mapping[str, Options]:
    if not isinstance(options, Mapping):
        raise UsageError("storage_options must be a dict, such as {'s3': {'profile': 'corpus'}}.")
    remote = sorted(set(map(scheme_of, urls)) - {"file", "memory"})
    schemes = {*remote, *known_implementations, *registry, "r2"}
    if all(isinstance(own, Mapping) and name in schemes for name, own in options.items()):
        return {name: dict(own) for name, own in options.items()}
    if len(remote) != 1:  # one store's secret must not be sent to another
        named = " and ".join(f"{scheme}://" for scheme in remote) or "no remote address"
        raise UsageError(f"The call names {named}, so give storage_options by scheme, as in {{'s3': {{...}}}}.")
    return {remote[0]: dict(options)}


class ThreadPool(ThreadPoolExecutor):
    """A thread pool whose threads belong to the caller's run, and use its accounts."""

    def submit(self, function: Callable[..., R], /, *arguments: Any, **keywords: Any) -> Future[R]:
        return super().submit(copy_context().run, function, *arguments, **keywords)


def in_parallel(call: Callable[[T], R], items: Iterable[T], threads: int = THREADS) -> list[R]:
    items = list(items)
    if min(len(items), threads) < 2:
        return list(map(call, items))
    with ThreadPool(threads, "dasktok-store") as pool:
        return list(pool.map(call, items))
