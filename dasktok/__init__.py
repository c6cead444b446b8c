"""Turn text datasets into the token files that language-model trainers read."""

import importlib
from typing import TYPE_CHECKING, Any

from dasktok.display.ranks import RankedLogger
from dasktok.errors import DasktokError, UsageError
from dasktok.version import __version__

if TYPE_CHECKING:
    from dasktok.api import (
        build,
        cluster,
        find,
        info,
        inspect,
        merge,
        open,
        partitions,
        plan,
        show,
        stage,
        status,
        submit,
        token_arrays,
        tokenize,
        verify,
    )
    from dasktok.dataset.dataset import Dataset
    from dasktok.run.background import Run

__all__ = [
    "DasktokError",
    "Dataset",
    "Run",
    "UsageError",
    "__version__",
    "build",
    "cluster",
    "find",
    "info",
    "inspect",
    "log",
    "merge",
    "open",
    "partitions",
    "plan",
    "show",
    "stage",
    "status",
    "submit",
    "token_arrays",
    "tokenize",
    "verify",
]

log = RankedLogger()


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` answers at once and a worker loads only what its tasks need.
    if name not in __all__:
        raise AttributeError(f"module 'dasktok' has no attribute {name!r}")
    return getattr(importlib.import_module("dasktok.run.background" if name == "Run" else "dasktok.api"), name)


def __dir__() -> list[str]:
    return __all__
