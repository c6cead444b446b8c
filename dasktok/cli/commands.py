"""One function for each command. Each imports what it needs, and returns the exit status."""

import dataclasses
import json
from typing import Any


def tokenize(given: dict[str, Any]) -> int:
    from dasktok.api import run
    from dasktok.settings import make_job

    job = make_job(given)
    _print(run(job), job.json)
    return 0


def _print(result: Any, as_json: bool) -> None:
    from dasktok.progress.console import printable

    print(json.dumps(dataclasses.asdict(result)) if as_json else printable(str(result)), flush=True)
