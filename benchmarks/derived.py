"""Inputs of other shapes, made from the corpus's text."""

import collections
import itertools
import random
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import pyarrow as pa

from benchmarks.makers import FOLDER


def texts_of(corpus: Path) -> Iterator[str]:
    with corpus.open("rb") as lines:
        yield from (msgspec.json.decode(line)["text"] for line in lines)


def write_rows(path: Path, rows: Iterable[dict]) -> Path:
    with path.open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
    return path


def split(corpus: Path, folder: Path, files: int, size: int | None = None) -> Path:
    """The corpus, or its first `size` bytes, as a folder of about equal files."""
    size = size or corpus.stat().st_size
    with corpus.open("rb") as lines:
        for number in range(files):
            own = lines.readlines(max(1, size * (number + 1) // files - lines.tell()))
            (folder / f"{number:05}.jsonl").write_bytes(b"".join(own))
    return folder


def repeated(corpus: Path, path: Path, times: int) -> Path:
    with path.open("wb") as file:
        file.writelines(itertools.repeat(corpus.read_bytes(), times))
    return path


def scored(corpus: Path, path: Path) -> Path:
    """Each row with a `score` from 0 to 99."""
    chance = random.Random(1)
    with corpus.open("rb") as lines, path.open("wb") as file:
        file.writelines(b'{"score": %d, %b' % (chance.randrange(100), line[1:]) for line in lines)
    return path


def tiny_documents(corpus: Path, path: Path, count: int) -> Path:
    """Each is one line of a text. The corpus is gone through as often as that takes."""
    texts = itertools.chain.from_iterable(map(texts_of, itertools.repeat(corpus)))
    lines = filter(None, map(str.strip, itertools.chain.from_iterable(map(str.splitlines, texts))))
    return write_rows(
        path, ({"text": f"{line} {number % 997}"} for number, line in zip(range(count), lines, strict=False))
    )


def near_copies(corpus: Path, path: Path, count: int) -> Path:
    """One text of 100 words, each time with another number at its end."""
    words = next(own for own in map(str.split, texts_of(corpus)) if len(own) >= 100)
    return write_rows(path, ({"text": " ".join([*words[:100], str(number)])} for number in range(count)))


def neighbours(corpus: Path, path: Path, size: int) -> Path:
    """About `size` bytes of rows in their order, from files that share a base name, and so often much of their text."""

    def names() -> Iterator[tuple[str, bytes]]:
        with corpus.open("rb") as lines:
            yield from ((msgspec.json.decode(line)["id"].rpartition("/")[2], line) for line in lines)

    counts = collections.Counter(name for name, _ in names())
    rows = [(zlib.crc32(name.encode()), line) for name, line in names() if counts[name] >= 10]
    share = size / sum(len(line) for _, line in rows)
    path.write_bytes(b"".join(line for crc, line in rows if crc < share * 2**32))
    return path


def conversations(corpus: Path, path: Path, size: int) -> Path:
    """Of one to six exchanges each, with questions of about 200 characters and answers of about 800."""
    chance, texts, waiting = random.Random(1), texts_of(corpus), ""

    def message(role: str, usual: int) -> dict[str, str]:
        nonlocal waiting
        length = 1 + round(usual * chance.lognormvariate(-0.25, 0.7))
        while len(waiting) < length:
            waiting += next(texts)
        content, waiting = waiting[:length], waiting[length:]
        return {"role": role, "content": content}

    with path.open("wb") as file:
        while file.tell() < size:
            turns = [("user", 200), ("assistant", 800)] * chance.randint(1, 6)
            file.write(msgspec.json.encode({"messages": list(itertools.starmap(message, turns))}) + b"\n")
    return path


def mmlu_questions(path: Path) -> Path:
    """All of its test questions, which OLMo's wheel holds."""
    files = sorted(FOLDER.glob("olmo_data/hf_datasets/hails/mmlu_no_train/*/test/*.arrow"))
    questions = (own for file in files for own in pa.ipc.open_stream(str(file)).read_all()["question"].to_pylist())
    return write_rows(path, ({"question": own} for own in questions))
