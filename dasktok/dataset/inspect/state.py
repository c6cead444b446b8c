"""The counters in a trainer's `.pt` file, read without torch and without running anything that the file names."""

import pickle
import zipfile
from typing import Any

from dasktok.errors import DasktokError, DatasetError
from dasktok.stores import store_for

LARGEST_PICKLE = 256 << 20


class _Inert:
    """Replaces every class and function that a pickle names, and ignores all calls."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def _ignore(self, *arguments: Any, **options: Any) -> None:
        pass

    __setstate__ = __setitem__ = __call__ = append = extend = add = _ignore


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {})  # a class of its own, as a pickle can also set attributes on it

    def persistent_load(self, pid: Any) -> None:
        return None


def read_state(url: str) -> dict[str, Any]:
    store = store_for(url)
    entry = store.stat(url)
    try:
        with store.open(url, entry.size if entry else 0) as file, zipfile.ZipFile(file) as archive:
            (member,) = (each for each in archive.infolist() if each.filename.endswith("/data.pkl"))
            if member.file_size > LARGEST_PICKLE:
                raise ValueError("its pickle is far too big")
            with archive.open(member) as pickled:
                state = _Reader(pickled).load()
    except DasktokError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DatasetError(
            f"{url} is not a trainer state as torch saves it ({type(error).__name__}: {error})."
        ) from None
    if not isinstance(state, dict):
        raise DatasetError(f"{url} does not hold a trainer state.")
    return state


def counter(state: Any, url: str, *keys: str) -> int | None:
    """The value of the first of these keys that the state has."""
    for key in keys if isinstance(state, dict) else ():
        if (value := state.get(key)) is not None:
            if type(value) is not int or value < 0:
                raise DatasetError(f"{key} in {url} is not a whole number.")
            return value
    return None
