"""What the options are defined to do, on lists in memory, with none of dasktok's stages."""

import collections
import functools
import itertools
import json
import math
import random
import re
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import xxhash
from tokenizers import Tokenizer

import dasktok
from dasktok.core.order import Order
from dasktok.stages.words import hashed_words
from tests.support.jobs import make_texts, sources, write_jsonl

SEED = 0x4BF29CE484222325
QUESTIONS = [
    "Which of the nine harbours on this coast was the first to have a lamp that burnt all night long?",
    "How many boats are left if three sail away?",
    "Too short to count.",
]
FILTERS = {
    "score >= 3": lambda row: row.get("score") is not None and row["score"] >= 3,
    "not score < 2 or meta.language in ['de']": lambda row: (
        (row.get("score") is not None and row["score"] >= 2) or row["meta"]["language"] == "de"
    ),
    "score is None or 0 < score <= 3": lambda row: row.get("score") in (None, 1, 2, 3),
}


def write_corpus(path, rows, seed):
    """With copies, which also lie in the corpora of other seeds, empty texts, and questions in other spellings."""
    chance, common = random.Random(seed), make_texts(30, seed=99, words=8)
    longer = [" ".join(f"{number}w{at}" for at in range(14)) for number in range(3)]
    planted = [QUESTIONS[0].upper().replace(" ", "\n"), f"So: {QUESTIONS[1]}", QUESTIONS[2], QUESTIONS[0][:50], ""]

    def row(number, text):
        score = chance.choice([{"score": chance.randint(0, 5)}] * 6 + [{"score": None}, {}])
        near = f"{chance.choice(longer)} {chance.choice('abc')}"
        text = chance.choice([text] * 5 + [near] + [chance.choice(common)] * 3 + [chance.choice(planted)])
        return {"text": text, "id": f"row-{number}", **score, "meta": {"language": chance.choice(["en", "de"])}}

    return write_jsonl(Path(path).absolute(), map(row, range(rows), make_texts(rows, seed, words=12)))


def write_benchmark(path="benchmark.jsonl"):
    return write_jsonl(Path(path).absolute(), [{"question": each} for each in QUESTIONS])


@dataclass(frozen=True)
class Document:
    ids: tuple
    source: tuple  # its file and row
    held_out: bool = field(default=False, compare=False)
    text: str = field(default="", compare=False)
    row_id: str = field(default="", compare=False)


@dataclass
class Result:
    documents: list
    dropped: collections.Counter

    def side(self, held_out):
        return [each for each in self.documents if each.held_out == held_out]

    def keep(self, reason, test):
        kept = list(filter(test, self.documents))
        self.dropped[reason] += len(self.documents) - len(kept)
        self.documents = kept


def stored(prefix, split=None):
    data = dasktok.open(prefix, split=split)
    return [Document(tuple(ids.tolist()), (own.file, own.row)) for ids, own in zip(data, sources(data), strict=True)]


def tokenized(files, tokenizer_file, options, references=()):
    tokenizer, result = Tokenizer.from_file(tokenizer_file), Result([], collections.Counter())
    for file in files:
        for number, row in enumerate(map(json.loads, Path(file).read_text().splitlines())):
            if options.get("where") and not FILTERS[options["where"]](row):
                result.dropped["where"] += 1
            elif options.get("decontaminate") and _overlaps(row["text"]):
                result.dropped["benchmark"] += 1
            else:
                ids = tokenizer.encode(row["text"]).ids
                held_out = xxhash.xxh3_64_intdigest(row["text"].strip().encode()) < options.get("validation", 0) * 2**64
                ids += [tokenizer.token_to_id("<eod>")] * bool(ids)
                result.documents.append(Document(tuple(ids), (file, number), held_out, row["text"], row["id"]))
    return finished(result, options, references)


def finished(result, options, references=()):
    """The steps that tokenizing and merging share."""
    _limit(result, options)
    met, have_twins = {band for each in references for band in bands(each.text, options.get("minhash"))}, set()
    for each in result.documents if options.get("near_dedup") else ():
        have_twins |= {each} if met & set(own := bands(each.text, options.get("minhash"))) else set()
        met.update(own)
    if options.get("dedup") or options.get("near_dedup") or references:
        seen = {each.ids[: _most(options) if options.get("too_long") == "truncate" else None] for each in references}
        is_no_document = (lambda each: not each.ids) if options.get("pack") else (lambda each: False)
        result.keep("duplicate", lambda each: is_no_document(each) or (each.ids not in seen and not seen.add(each.ids)))
    result.keep("near_duplicate", lambda each: each not in have_twins)
    if options.get("drop_ids"):
        result.keep("listed", lambda each: each.row_id not in Path(options["drop_ids"]).read_text().splitlines())
    held_out = {each.ids for each in result.side(True) if each.ids}
    result.documents = [replace(each, held_out=each.held_out or each.ids in held_out) for each in result.documents]
    if (most := _most(options)) and options.get("too_long", "split") == "split":
        result.documents = pieces(result.documents, most)
    if options.get("shuffle"):
        result.documents = in_order(result.documents, options["seed"])
    if options.get("count"):
        result.documents = result.documents[: options["count"]]
    if options.get("pack") == "concat":
        result.documents = [each for side in (False, True) for each in _cut(result.side(side), options["max_length"])]
    result.dropped = +result.dropped
    return result


def _mixed(value, entry):
    return ((value >> 32 | value << 32) ^ entry) * 0x3F58476D1CE4E5B9 % 2**64


def bands(text, minhash=None):
    """MinHash in plain Python, for texts with no light words. Datasets store these hashes, so they cannot change."""
    count, rows = map(int, (minhash or "14x8").split("x"))
    words, shingles = [word % 2**64 for word in hashed_words([text])[0].tolist()], set()
    for at in range(max(1, len(words) - 4) if words else 0):
        shingles.add(functools.reduce(_mixed, [*words[at : at + 5], 0, 0], SEED))
    factors = [xxhash.xxh32_intdigest(str(number).encode()) | 1 for number in range(count * rows) if words]
    least = [min((each * factor + (each >> 32)) % 2**32 for each in shingles) for factor in factors]
    return [
        functools.reduce(
            _mixed, [*(part for value in least[at : at + rows] for part in (0, value)), 0], SEED + at // rows
        )
        for at in range(0, len(least), rows)
    ]


def _overlaps(text):
    def spaced(text):
        return re.findall(r"[^\W_]+", text.lower())

    items = [words for words in map(spaced, QUESTIONS) if len(words) >= 8]
    patterns = [words[at : at + 13] for words in items for at in range(max(1, len(words) - 12))]
    return any(f" {' '.join(each)} " in f" {' '.join(spaced(text))} " for each in patterns)


def _most(options):
    return options.get("pack") != "concat" and options.get("max_length")


def _limit(result, options):
    result.keep("too_short", lambda each: len(each.ids) >= options.get("min_length", 0))
    if (most := _most(options)) and options.get("too_long") == "drop":
        result.keep("too_long", lambda each: len(each.ids) <= most)
    elif most and options.get("too_long") == "truncate":
        result.documents = [replace(each, ids=each.ids[:most]) for each in result.documents]


def _cut(documents, length):
    tokens = [(number, id) for number, each in enumerate(documents) for id in each.ids]
    for start in range(0, len(tokens) - length + 1, length):
        for number, own in itertools.groupby(tokens[start : start + length], key=lambda token: token[0]):
            yield replace(documents[number], ids=tuple(id for _, id in own))


def in_order(documents, seed):
    return [documents[at] for at in np.argsort(Order(seed, len(documents)).positions(np.arange(len(documents))))]


def quotas(budget, weights):
    exact = [budget * Fraction(each) / sum(map(Fraction, weights)) for each in weights]
    by_remainder = sorted(range(len(exact)), key=lambda at: -(exact[at] % 1))
    raised = by_remainder[: budget - sum(map(math.floor, exact))]
    return [math.floor(each) + (at in raised) for at, each in enumerate(exact)]


def draw_order(documents, seed):
    """The positions of the documents, by a hash of the seed and their ids, and then by position."""

    def key(at):
        value = int.from_bytes(xxhash.xxh3_128_digest(np.array(documents[at].ids, "<u2").tobytes())[:8], "little")
        value ^= xxhash.xxh3_64_intdigest(str(seed).encode())
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        return (value ^ value >> 27) * 0x94D049BB133111EB % 2**64 >> 16

    return sorted(range(len(documents)), key=key)


def mixed(sources, weights, budget, seed, most=None, taken=None):
    """`sources` has each one's training documents. `taken` counts those that earlier mixes drew, and is updated."""
    copies, taken = [], collections.Counter() if taken is None else taken
    for (name, documents), quota in zip(sources.items(), quotas(budget, weights), strict=True):
        full, rest = divmod(quota, sum(len(each.ids) for each in documents))
        order, drawn = itertools.islice(itertools.cycle(draw_order(documents, seed)), taken[name], None), []
        while rest > 0:
            drawn.append(at := next(order))
            rest -= len(documents[at].ids)
        taken[name] += len(drawn)
        copies += documents * full + [documents[at] for at in sorted(drawn)]
    return in_order(pieces(copies, most), seed)


def pieces(documents, most):
    starts = (range(0, len(each.ids) or 1, most) if most else [0] for each in documents)
    return [replace(each, ids=each.ids[at:][:most]) for each, own in zip(documents, starts) for at in own]  # noqa: B905
