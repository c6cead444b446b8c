"""Whole commands against those of other tools, and of the two fastest plain scripts that we know of."""

import functools
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import TOKENIZER, WORK, WORKERS, Bench, Run, projecting, settle, size_of
from benchmarks.corpus import TRANSLATIONS, translated_manuals
from benchmarks.derived import repeated, split
from benchmarks.findings import MULTIPLE, SECONDS, Finding, Spread, equal
from benchmarks.makers import MAKERS
from benchmarks.measure import Measurement, measure
from benchmarks.peers.environment import peer_python
from dasktok.options import TextOptions
from dasktok.stages.write.tokenizer_folder import from_ranks
from dasktok.tokenizers import load_tokenizer
from dasktok.tokenizers.ranks import Tiktoken
from dasktok.tokenizers.specs import open_spec

SCRIPTS = Path(peers.__file__).parent
DATATROVE = ("datatrove==0.10.1", "tokenizers<1", "orjson", "regex", "xxhash<4", "spacy")
PART_BYTES = 24_000_000  # enough for a slow peer's word cache to be warm for most of the time


def against_gigatoken(bench: Bench) -> Iterator[Finding]:
    return _against_gigatoken(bench, bench.mixed, "", 1.5)


def other_texts(bench: Bench) -> Iterator[Finding]:
    """Each is repeated to about the size of `mixed.jsonl`, which flatters both sides' word caches."""
    yield from _against_gigatoken(bench, repeated(bench.prose, bench.scratch / "repeated.jsonl", 8), "prose, ", 1.25)
    for language in TRANSLATIONS:
        manuals = translated_manuals(WORK / "corpus", language)
        source = repeated(manuals, bench.scratch / "repeated.jsonl", size_of(bench.mixed) // size_of(manuals))
        yield Finding(f"{language}: different text", f"{size_of(manuals) / 1e6:.0f} MB")
        yield from _against_gigatoken(bench, source, f"{language}, ", 1.25)
    source.unlink()


def _against_gigatoken(bench: Bench, source: Path, name: str, least: float) -> Iterator[Finding]:
    script = [peer_python("gigatoken", ("gigatoken==0.10.0",)), SCRIPTS / "run_gigatoken.py"]
    label, ranks = None if name else "a script around gigatoken", MAKERS["Llama 3"]
    yield from _against_script(bench, source, f"{name}GPT-2", TOKENIZER, script, bench.tokenizer_json, least, label)
    yield from _against_script(
        bench, source, f"{name}Llama 3", ranks, script, _converted(ranks, bench.scratch), least, None
    )


def _converted(ranks: Path, folder: Path) -> Path:
    """As a `tokenizer.json`, since gigatoken cannot load Llama 3's own file."""
    library = open_spec(load_tokenizer(TextOptions(tokenizer=str(ranks))).spec, False)
    assert isinstance(library, Tiktoken)
    (path := folder / "converted.json").write_text(json.dumps(from_ranks(library)))
    return path


def against_tokenizers(bench: Bench) -> Iterator[Finding]:
    script = [peer_python("tokenizers", ("tokenizers==1.0.0", "numpy", "msgspec")), SCRIPTS / "run_tokenizers.py"]
    label = "a script around tokenizers 1.0"
    return _against_script(bench, bench.mixed, "GPT-2", TOKENIZER, script, bench.tokenizer_json, 1, label)


def _against_script(
    bench: Bench,
    source: Path,
    name: str,
    ours: object,
    script: list[Path],
    theirs: object,
    least: float,
    label: str | None,
) -> Iterator[Finding]:
    def both() -> tuple[Run, Measurement, bool]:
        run, folder = bench.run(source, tokenizer=ours), bench.new_folder()
        eod = json.loads(run.prefix.with_suffix(".manifest.json").read_text())["recipe"]["eod_id"]
        settle(source)
        measured = measure([*script, source, folder / "ids", theirs, eod, run.report["dtype"]])
        return run, measured, _take_crc(sorted(folder.iterdir())) == run.crc

    rounds = [each for (each,) in bench.in_turns(both)]
    seconds = Spread((script.seconds for _, script, _ in rounds), SECONDS)
    if label:
        bench.seconds[label] = seconds.median
    yield seconds.shown(f"{name}: the script")
    yield Spread((run.seconds for run, _, _ in rounds), SECONDS).shown("  dasktok")
    yield Spread(script.seconds / run.seconds for run, script, _ in rounds).at_least(least, "  dasktok against it")
    used = rounds[0][1].total_bytes / 1e9, rounds[0][0].measured.total_bytes / 1e9
    yield Finding("  memory of all processes: the script's, dasktok's", "{:.1f} GB, {:.1f} GB".format(*used))
    yield equal("  ids", all(same for _, _, same in rounds))


def _take_crc(files: list[Path]) -> str:
    """Of the files joined, which are then removed."""
    crc = 0
    for path in files:
        with path.open("rb") as file:
            while data := file.read(1 << 24):
                crc = zlib.crc32(data, crc)
        path.unlink()
    return f"{crc:08x}"


def against_datatrove(bench: Bench) -> Iterator[Finding]:
    python, outputs = peer_python("datatrove", DATATROVE), []

    def seconds_on(source: Path, *dedup: str) -> float:
        outputs.append(bench.new_folder())
        return measure(
            [python, SCRIPTS / "run_datatrove.py", source, outputs[-1], bench.tokenizer_json, *dedup]
        ).seconds

    # datatrove never splits a file, so each task gets its own.
    few_rows, part = (split(bench.mixed, bench.new_folder(), WORKERS, size) for size in (20_000, PART_BYTES))
    yield from against_slow_peer(
        bench, "datatrove", bench.plain, projecting(seconds_on, few_rows, part, bench.mixed), 35
    )
    ids = b"".join(file.read_bytes() for file in sorted(outputs[-1].glob("*.ds")))
    with next(bench.kept.prefix.parent.glob("*.bin")).open("rb") as written:
        yield equal("  ids of the part", bool(ids) and written.read(len(ids)) == ids)
    theirs = projecting(lambda source: seconds_on(source, "dedup"), few_rows, part, bench.mixed)
    ours = functools.partial(bench.run, bench.mixed, "--dedup")
    yield from against_slow_peer(bench, "its exact de-duplication, then tokenizing", ours, theirs, 10)


def against_datasets(bench: Bench) -> Iterator[Finding]:
    theirs = datasets_map(bench, bench.head(bench.mixed, PART_BYTES), bench.mixed)
    return against_slow_peer(bench, "datasets.map", bench.plain, theirs, 35)


def datasets_map(bench: Bench, part: Path, whole: Path) -> Callable[[], float]:
    def seconds_on(source: Path) -> float:
        return measure([sys.executable, SCRIPTS / "run_datasets.py", source, bench.new_folder(), TOKENIZER]).seconds

    return projecting(seconds_on, bench.head(bench.mixed, 20_000), part, whole)


def against_slow_peer(
    bench: Bench, name: str, ours: Callable[[], Run], theirs: Callable[[], float], least: float
) -> Iterator[Finding]:
    rounds = bench.in_turns(ours, theirs)
    seconds = Spread((projected for _, projected in rounds), "{:.0f} s")
    if ours == bench.plain:
        bench.seconds[name] = seconds.median
    yield seconds.shown(f"{name}, projected")
    yield Spread((run.seconds for run, _ in rounds), SECONDS).shown("  dasktok")
    yield Spread((projected / run.seconds for run, projected in rounds), MULTIPLE).at_least(
        least, "  dasktok against it"
    )
