"""Descriptions kept in a store as JSON. They are checked against their type when read, and nothing in them runs."""

from typing import TypeVar

import msgspec
import xxhash

from dasktok.errors import DatasetError

T = TypeVar("T")


class Unreadable(DatasetError):
    """A stored description is not what dasktok writes."""


class _Versioned(msgspec.Struct):
    format_version: int = 0


def encode(value: object, indent: int = -1) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=indent) + b"\n"


def hashed(value: object) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(value, order="sorted"))


def fingerprint(*values: object) -> str:
    """Hash any values that can be stored. Earlier work is found by this hash, so it must never change."""
    return hashed(values)


def decode(data: bytes, kind: type[T], url: str, newest_version: int = 0) -> T:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).format_version) > newest_version:
            raise DatasetError(f"{url} has format version {version}, from a newer dasktok. Upgrade to read it.")
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Unreadable(f"{url} is damaged, or was not written by dasktok: {error}.") from None
