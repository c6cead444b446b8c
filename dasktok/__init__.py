"""Turn text datasets into the token files that language-model trainers read."""

import importlib
from typing import TYPE_CHECKING, Any

from dasktok.errors import DasktokError, UsageError

if TYPE_CHECKING:
    from dasktok.api import open, tokenize
    from dasktok.reading.dataset import Dataset

__version__ = "0.1.0"
__all__ = ["DasktokError", "Dataset", "UsageError", "__version__", "open", "tokenize"]

# Imported on first use, so that `--help` answers at once and a worker loads only what its tasks need.
_HOMES = {"Dataset": "dasktok.reading.dataset", "open": "dasktok.api", "tokenize": "dasktok.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dasktok' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
