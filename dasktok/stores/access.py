"""The variables that say where a store is and whose account to use, and their way from the driver to workers."""

import os
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from dasktok.stores.urls import WEB_SCHEMES, scheme_of

Settings = Mapping[str, str]

_FILES = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_CA_BUNDLE", "GOOGLE_APPLICATION_CREDENTIALS")
_OF_AN_ACCOUNT = ("ENDPOINT_URL", "PROFILE", "REGION", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")
_AWS = (*(f"AWS_{name}" for name in (*_OF_AN_ACCOUNT, "ENDPOINT_URL_S3", "DEFAULT_REGION")), *_FILES[:3])
_GOOGLE = ("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST")
_VARIABLES: dict[str, tuple[str, ...]] = {
    "gs": _GOOGLE,
    "gcs": _GOOGLE,
    "hf": ("HF_TOKEN", "HF_ENDPOINT"),
} | dict.fromkeys(("file", *WEB_SCHEMES), ())


@dataclass(frozen=True)
class Access:
    """The driver's settings for some schemes. It holds secrets: send it to workers, and never save it."""

    settings: Mapping[str, Settings] = field(repr=False)
    id: str = field(default_factory=lambda: secrets.token_hex(6))


_adopted: dict[str, Access] = {}


def access_for(urls: Iterable[str]) -> Access:
    settings = {scheme: settings_for(scheme) for scheme in set(map(scheme_of, urls))}
    if "hf" in settings:
        settings["hf"] = {**hub_login(), **settings["hf"]}
    return Access(settings)


def hub_login() -> Settings:
    """What `hf auth login` saved, in a home folder that a worker may not have."""
    from huggingface_hub import constants, get_token

    token = None if constants.HF_HUB_DISABLE_IMPLICIT_TOKEN else get_token()
    return {"HF_TOKEN": token} if token else {}


def adopt(access: Access) -> None:
    """Use the driver's settings in place of this process's variables, which stay as they are."""
    _adopted[access.id] = access


def forget(access: Access) -> None:
    _adopted.pop(access.id, None)


def variable_prefix(scheme: str) -> str:
    return re.sub(r"\W", "_", scheme).upper()


def settings_for(scheme: str) -> Settings:
    for access in reversed(list(_adopted.values())):
        if access.settings.get(scheme):
            return access.settings[scheme]
    names = _VARIABLES.get(scheme)
    if names is None:
        own = tuple(f"{variable_prefix(scheme)}_{name}" for name in _OF_AN_ACCOUNT)
        has_own_account = any(os.environ.get(name) for name in own if name.endswith(("_PROFILE", "_ACCESS_KEY_ID")))
        unused = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
        names = (*own, *(name for name in _AWS if not (has_own_account and name in unused)))
    return {
        name: os.path.abspath(os.path.expanduser(value)) if name in _FILES else value
        for name in names
        if (value := os.environ.get(name))
    }
