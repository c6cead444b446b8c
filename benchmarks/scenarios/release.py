"""Against release 0.2, which is taken from the repository's history."""

import functools
import shutil
import subprocess
import sys
from collections.abc import Iterator

from huggingface_hub.constants import HF_HOME

from benchmarks.bench import PROGRAM, TOKENIZER, WORK, Bench, Run
from benchmarks.families import PUBLISHED
from benchmarks.findings import RATE, SECONDS, Finding, Spread, equal, memory
from benchmarks.makers import MAKERS

COMMIT = "245f736"
TARGETS = {
    "GPT-2": (TOKENIZER, 2),
    "BERT": (PUBLISHED["BERT uncased"], 1.5),
    "T5": (PUBLISHED["T5"], 1.5),
    "XLM-R": (PUBLISHED["XLM-R"], 1.5),
    "Mistral": (MAKERS["Mistral"], 1.5),
}


@functools.cache
def _release() -> tuple:
    """Its command, with today's packages and the engine that it had."""
    if not (folder := WORK / f"release-{COMMIT}").joinpath("dasktok").exists():
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "install", "-q", "--no-deps"]
        subprocess.check_call([*pip, "--target", folder, "fastokens==0.3.5"])
        archive = subprocess.check_output(["git", "archive", COMMIT, "dasktok"], cwd=WORK.parents[1])
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return "env", f"PYTHONPATH={folder}", sys.executable, "-P", "-m", "dasktok"


def steady_rates(bench: Bench) -> Iterator[Finding]:
    for name, (tokenizer, least) in TARGETS.items():
        run = functools.partial(bench.run, bench.mixed, tokenizer=tokenizer)
        rounds = bench.in_turns(run, functools.partial(run, program=_release()))
        yield Spread((now.steady_rate for now, _ in rounds), RATE).shown(f"{name}: steady rate")
        yield Spread(now.steady_rate / old.steady_rate for now, old in rounds).at_least(
            least, "  against release 0.2's"
        )
        yield memory("  largest worker", (now.worker_bytes for now, _ in rounds))
        yield equal("  ids", all(now.crc == old.crc for now, old in rounds))


def first_job(bench: Bench) -> Iterator[Finding]:
    """With an empty cache folder. The tokenizer's own files have been downloaded."""
    source, cache = bench.head(bench.mixed, 1_000_000), bench.scratch / "cache"

    def cold(program: tuple) -> Run:
        shutil.rmtree(cache, ignore_errors=True)
        variables = f"XDG_CACHE_HOME={cache}", f"HF_HOME={HF_HOME}"
        return bench.once(source, (), TOKENIZER, "out", ("env", *variables, *program))

    rounds = bench.in_turns(lambda: cold(PROGRAM), lambda: cold(_release()), rounds=1 + bench.repeats)[1:]
    yield Spread((now.seconds for now, _ in rounds), SECONDS).shown("the first job ever, on 1 MB")
    yield Spread(now.seconds / old.seconds for now, old in rounds).at_most(1, "  against release 0.2's seconds")
