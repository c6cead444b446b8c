"""One function for each command. Each imports what it needs, and returns the exit status."""

import contextlib
import dataclasses
import itertools
import json
import sys
from collections.abc import Callable
from typing import Any

from dasktok.cli.megatron import translated
from dasktok.options import Job, make_job, make_merge_job

MOST_SUMMARISED = 4096  # examples of `inspect`, which are held in memory until their summary is printed
MOST_ON_A_TERMINAL = 8  # more would scroll the summary out of sight


def tokenize(given: dict[str, Any]) -> int:
    from dasktok.cli.head_start import head_start
    from dasktok.core.process import SrunStep

    job, step = make_job(translated(given)), SrunStep.here()
    with contextlib.nullcontext() if step and step.rank else head_start(job) as loading:
        from dasktok.run import launch

        run = launch.detach if job.cluster.detach else launch.run
        return _lead_or_serve(job, lambda client: run(job, client, None, loading))


def merge(given: dict[str, Any]) -> int:
    from dasktok.run import launch

    job = make_merge_job(given.pop("datasets"), given)
    return _lead_or_serve(job, lambda client: launch.run(job, client))


def build(given: dict[str, Any]) -> int:
    from dasktok.cli.head_start import head_start
    from dasktok.core.process import SrunStep
    from dasktok.recipe.recipe import read_recipe

    path, *asked = (given.pop(name) for name in ("recipe", "names", "dry_run", "locked", "overwrite"))
    recipe, step = read_recipe(path, given), SrunStep.here()
    first = recipe.needed_for(asked[0])[0].job
    with contextlib.nullcontext() if first.datasets or (step and step.rank) else head_start(first) as loading:
        from dasktok.recipe.build import Request
        from dasktok.recipe.launch import launch

        return _lead_or_serve(recipe.running, lambda client: launch(Request(recipe, *asked), client, None, loading))


def _lead_or_serve(job: Job, run: Callable[[Any], Any]) -> int:
    """Under srun, the first task runs the job, and the others are its workers."""
    from dasktok.clusters.srun import leading, serve
    from dasktok.core.process import SrunStep

    step = SrunStep.here()
    as_one_cluster = step if job.cluster.kind == "local" and not job.cluster.detach else None
    if step and step.rank:
        if as_one_cluster:
            serve(step, job.cluster.interface)
    else:
        with leading(as_one_cluster, job.cluster.interface) if as_one_cluster else contextlib.nullcontext() as client:
            _print(result := run(client), job.display.json)
            return 0 if result else 1
    return 0


def plan(given: dict[str, Any]) -> int:
    from dasktok.run.runner import forecast_job

    job = make_job(translated(given))
    _print(forecast_job(job), job.display.json)
    return 0


def stage(given: dict[str, Any]) -> int:
    from dasktok.run import launch

    job = make_job(translated(given))
    _print(launch.run_staging(job), job.display.json)
    return 0


def inspect(given: dict[str, Any]) -> int:
    from dasktok.dataset.inspect import stream_examples
    from dasktok.dataset.inspect.examples import summary
    from dasktok.errors import printable

    as_json = given.pop("json")
    examples = stream_examples(**given)
    if not as_json:
        first = [dataclasses.replace(each, ids=[]) for each in itertools.islice(examples, MOST_SUMMARISED)]
        # On stderr, so that stdout keeps to the lines of OLMo's script.
        print(summary(first, is_partial=len(first) == MOST_SUMMARISED), end="\n\n", file=sys.stderr, flush=True)
        if sys.stdout.isatty() and len(first) > MOST_ON_A_TERMINAL:
            print("To print every example in full, pipe this command into `less`, or narrow it.", file=sys.stderr)
            return 0
        examples = itertools.chain(first, examples)
    for example in examples:
        print(json.dumps(example.as_json()) if as_json else f"{printable(str(example))}\n")
    return 0


def calling(name: str) -> Callable[[dict[str, Any]], int]:
    """A command that only calls the public function of the same name. It fails if the result is false."""

    def command(given: dict[str, Any]) -> int:
        from dasktok import api

        as_json = given.pop("json")
        _print(result := getattr(api, name).__wrapped__(**given), as_json)  # unwrapped, so that its advice names flags
        return 0 if result else 1

    return command


def _print(result: Any, as_json: bool) -> None:
    from dasktok.display.console import was_shown
    from dasktok.errors import printable

    if not as_json and getattr(result, "warnings", None):
        result = dataclasses.replace(result, warnings=[each for each in result.warnings if not was_shown(each)])
    print(json.dumps(dataclasses.asdict(result)) if as_json else printable(str(result)), flush=True)
