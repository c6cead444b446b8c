"""A recipe of many small sources, against one run over all of their files."""

import functools
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PROGRAM, TOKENIZER, WORKERS, Bench, files_of, settle, size_of
from benchmarks.derived import split
from benchmarks.findings import SECONDS, Finding, Spread, memory
from benchmarks.measure import Measurement, measure

SOURCES = 50


def many_sources(bench: Bench) -> Iterator[Finding]:
    for corpus in (bench.prose, bench.mixed):
        files, recipe = split(corpus, bench.new_folder(), SOURCES), bench.new_folder() / "corpus.yaml"
        sources = {f"source-{file.stem}": {"input": str(file)} for file in files_of(files)}
        defaults = {"tokenizer": TOKENIZER, "append_eod": True}
        recipe.write_text(json.dumps({"output": "tokens", "defaults": defaults, "sources": sources}))
        rounds = bench.in_turns(functools.partial(bench.run, files), functools.partial(_from_nothing, recipe, files))
        name = f"{SOURCES} sources of {size_of(files) / SOURCES / 1e6:.0f} MB"
        yield Spread((build.seconds for _, build in rounds), SECONDS).shown(name)
        yield Spread(build.seconds / run.seconds for run, build in rounds).at_most(2, "  against one run")
        yield Spread([_build(recipe).seconds], SECONDS).shown("  a second build")
        yield memory("  the driver", (build.driver_bytes for _, build in rounds), 400)
        for folder in (files, recipe.parent):
            shutil.rmtree(folder)


def _from_nothing(recipe: Path, files: Path) -> Measurement:
    shutil.rmtree(recipe.parent / "tokens", ignore_errors=True)
    recipe.with_suffix(".lock").unlink(missing_ok=True)
    settle(files)
    return _build(recipe)


def _build(recipe: Path) -> Measurement:
    return measure([*PROGRAM, "build", recipe, "--workers", WORKERS])
