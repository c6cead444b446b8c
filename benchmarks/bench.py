"""What the scenarios share: the corpus, a scratch folder, and runs of the whole command."""

import itertools
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from huggingface_hub import hf_hub_download

from benchmarks.measure import Measurement, measure
from dasktok.kernel import loading

WORK = Path(__file__).parent / "work"
TOKENIZER = "openai-community/gpt2"
WORKERS = 2
PROGRAM = (sys.executable, "-m", "dasktok")


@dataclass(frozen=True)
class Run:
    measured: Measurement
    report: dict[str, Any]  # what --json printed
    prefix: Path  # its files stand until the next run with that folder
    crc: str  # of the first token file
    warm_up: float = 0  # the tokenize stage on a few rows: building the engines

    @property
    def seconds(self) -> float:
        return self.measured.seconds

    @property
    def worker_bytes(self) -> int:
        return self.measured.largest_child_bytes

    @property
    def steady_seconds(self) -> float:
        """From the first batch to the last shard, with the joining that goes on meanwhile."""
        stage = self.report["stage_seconds"]["tokenize"]
        return max(stage - self.warm_up, stage / 10)

    @property
    def steady_rate(self) -> float:
        """MB of input a second."""
        return self.report["input_bytes"] / 1e6 / self.steady_seconds


class Bench:
    """Entering makes the scratch folder, and leaving removes it."""

    def __init__(self, corpus: Path, repeats: int) -> None:
        self.repeats = repeats
        self.seconds: dict[str, float] = {}  # of each tool's whole command on `mixed`, for the chart
        self.prose = corpus / "prose.jsonl"
        self.mixed = corpus / "mixed.jsonl"
        self._warm_ups: dict[object, float] = {}

    def __enter__(self) -> Self:
        WORK.mkdir(exist_ok=True)
        self.scratch = Path(tempfile.mkdtemp(prefix="run-", dir=WORK))
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch)

    @cached_property
    def tokenizer_json(self) -> str:
        return hf_hub_download(TOKENIZER, "tokenizer.json")

    @cached_property
    def kept(self) -> Run:
        """A run of the plain job whose files stay."""
        return self.run(self.mixed, folder="kept")

    def plain(self) -> Run:
        return self.run(self.mixed)

    def run(
        self, source: Path, *flags: object, tokenizer: object = TOKENIZER, folder: str = "out", program: tuple = PROGRAM
    ) -> Run:
        """The whole command, with a tokenizer that has been used before."""
        if (key := (tokenizer, program)) not in self._warm_ups:
            loading.object_code()  # as after a first big job
            few_rows = self.head(self.mixed, 20_000)
            tries = [self.once(few_rows, ("--no-append-eod",), tokenizer, "warm-up", program) for _ in range(2)]
            self._warm_ups[key] = min(each.report["stage_seconds"]["tokenize"] for each in tries)
        return replace(self.once(source, flags, tokenizer, folder, program), warm_up=self._warm_ups[key])

    def once(self, source: Path, flags: tuple, tokenizer: object, folder: str, program: tuple) -> Run:
        if "--append" not in flags:
            shutil.rmtree(self.scratch / folder, ignore_errors=True)
        prefix = self.scratch / folder / "data"
        words = "--tokenizer", tokenizer, *(() if "--chat" in flags else ["--append-eod"]), "--workers", WORKERS, *flags
        settle(source)
        measured = measure([*program, "--input", source, *words, "--output-prefix", prefix, "--json"])
        files = json.loads(prefix.with_suffix(".manifest.json").read_text())["files"]
        crc = next((file["crc32"] for file in files if file["name"].endswith(".bin")), "")
        return Run(measured, json.loads(measured.stdout), prefix, crc)

    def in_turns(self, *calls: Callable[[], Any], rounds: int | None = None) -> list[tuple[Any, ...]]:
        """Their results in each round. A shared machine's speed drifts, so only neighbours compare."""
        return [tuple(call() for call in calls) for _ in range(rounds or self.repeats)]

    def head(self, file: Path, size: int) -> Path:
        """A file of about the first `size` bytes of another, in whole lines."""
        if not (path := self.scratch / f"head-{size}-{file.name}").exists():
            with file.open("rb") as whole:
                path.write_bytes(b"".join(whole.readlines(size)))
        return path

    def part(self, file: Path, size: int) -> Path:
        """A file of about `size` bytes, with rows from all over another."""
        if not (path := self.scratch / f"part-{size}-{file.name}").exists():
            with file.open("rb") as rows, path.open("wb") as kept:
                kept.writelines(itertools.islice(rows, 0, None, max(1, file.stat().st_size // size)))
        return path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def files_of(source: Path) -> list[Path]:
    return sorted(source.iterdir()) if source.is_dir() else [source]


def size_of(source: Path) -> int:
    return sum(file.stat().st_size for file in files_of(source))


def settle(source: Path) -> None:
    """So that no run pays for the disk: neither for its input, nor for the writes of the run before."""
    for file in files_of(source):
        with file.open("rb") as data:
            while data.read(1 << 20):
                pass
    os.sync()


def projecting(seconds_on: Callable[[Path], float], few_rows: Path, part: Path, whole: Path) -> Callable[[], float]:
    """For a slow peer: times it on the part, and gives the seconds for the whole, with its start-up counted once."""
    start_up = min(seconds_on(few_rows) for _ in range(2))  # the first also compiles its imports
    return lambda: start_up + (seconds_on(part) - start_up) * size_of(whole) / size_of(part)
