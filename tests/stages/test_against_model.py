"""Seeded combinations of options, under several partition sizes and with runs cut short, against `model.py`."""

import collections
import contextlib
import itertools
import random
from pathlib import Path

import pytest

import dasktok
from dasktok.display.tracker import Tracker
from dasktok.stages import sort as passes
from dasktok.stages.near import twins as near
from tests.stages import model


def random_options(chance):
    lengths = [
        {},
        {"min_length": 12},
        {"max_length": 40, "too_long": chance.choice(["truncate", "drop", "split"]), "min_length": 3},
        {"max_length": 64, "pack": chance.choice(["fit", "concat"])},
    ]
    choices = [
        [{}, {"where": chance.choice(list(model.FILTERS))}],
        [{}, {"decontaminate": model.write_benchmark()}],
        [{}, {"dedup": True}, {"dedup_against": "reference/data"}],
        [{}, {"validation": 0.3}],
        [{}, {"shuffle": True, "seed": chance.randrange(100)}],
        lengths,
    ]
    options = dict(itertools.chain.from_iterable(chance.choice(each).items() for each in choices))
    if chance.random() < 0.5:
        options |= {"near_dedup": True, "minhash": chance.choice(["14x8", "20x3"])}
    if chance.random() < 0.4:
        Path("ids.txt").write_text("".join(f"row-{number}\n" for number in range(0, 200, 7)))
        options |= {"drop_ids": "ids.txt", "id_column": "id"}
    may_count = not {"dedup", "dedup_against", "near_dedup", "drop_ids"} & set(options)
    return options | ({"count": 70} if may_count and chance.random() < 0.7 else {})


@pytest.fixture
def after_cuts(monkeypatch):
    """Runs a job whose first attempts end at a seeded step of the driver. Real kills are in tests/survival."""
    monkeypatch.setattr(passes, "GROUP_BYTES", 6000)
    monkeypatch.setattr(passes, "MOST_FAN", 3)
    monkeypatch.setattr(near, "WORKING_SPACE", 1)

    def run(chance, job):
        advance = Tracker.advance
        steps = itertools.count(-chance.randrange(15))
        with monkeypatch.context() as patch, contextlib.suppress(ZeroDivisionError):
            patch.setattr("dasktok.display.tracker.Tracker.advance", lambda *all: (advance(*all), 1 / next(steps)))
            job(partition_size=chance.choice(["3kB", "7kB", "1MB"]))
        return job(partition_size=chance.choice(["3kB", "7kB", "1MB"]))

    return run


def assert_as_modelled(prefix, expected, options):
    for split, held_out in [("train", False), ("valid", True)] if options.get("validation") else [(None, False)]:
        found, wanted = model.stored(prefix, split), expected.side(held_out)
        if options.get("pack") == "fit":
            assert collections.Counter(found) == collections.Counter(each for each in wanted if each.ids)
        else:
            assert found == wanted
    info = dasktok.info(f"{prefix}_train" if options.get("validation") else prefix)
    assert options.get("count") or info.dropped == expected.dropped  # a count leaves rows unread
    *steps, (_, kept) = info.account
    empty = sum(not each.ids for each in expected.documents) * (options.get("pack") == "fit")
    assert kept == sum(count for _, count in steps) == len(expected.documents) - empty
    assert options.get("pack") or "empty, and left out" not in dict(steps)
    assert dasktok.verify(prefix).problems == []


@pytest.mark.parametrize("seed", range(16))
def test_tokenizing(tokenize, small_tokenizer, after_cuts, seed):
    chance = random.Random(seed)
    options, references = random_options(chance), []
    files = [model.write_corpus(f"in/{name}.jsonl", 90, seed * 10 + at) for at, name in enumerate("ab")]
    if "dedup_against" in options:
        tokenize(model.write_corpus("earlier.jsonl", 40, -1), output_prefix="reference/data")
        references = model.tokenized(["earlier.jsonl"], small_tokenizer, {}).documents
    after_cuts(chance, lambda **more: tokenize(files, **options, **more))
    assert_as_modelled("out/data", model.tokenized(files, small_tokenizer, options, references), options)


@pytest.mark.parametrize("seed", range(16, 24))
def test_appending(tokenize, small_tokenizer, after_cuts, seed):
    """The new file comes first in its folder, and last in the dataset."""
    chance = random.Random(seed)
    options = {name: value for name, value in random_options(chance).items() if name != "dedup_against"}
    files = [model.write_corpus("in/b.jsonl", 90, seed)]
    tokenize("in", **options)
    files.append(model.write_corpus("in/a.jsonl", 40, -seed))
    after_cuts(chance, lambda **more: tokenize("in", append=True, **options, **more))
    assert_as_modelled("out/data", model.tokenized(files, small_tokenizer, options), options)


@pytest.mark.parametrize("seed", range(4))
def test_mixing(tokenize, client, small_tokenizer, after_cuts, seed):
    chance, names = random.Random(seed), ["web", "code", "books"]
    made = {"validation": 0.2} if seed % 2 else {}
    steps = [{}, {"dedup": True}, {"max_length": 30, "too_long": "split"}][seed % 3]
    files = {name: model.write_corpus(f"{name}.jsonl", 40 * at, seed + at) for at, name in enumerate(names, 1)}
    for name, file in files.items():
        tokenize(file, output_prefix=f"sources/{name}", **made)
    sides = (model.tokenized([file], small_tokenizer, made) for file in files.values())
    listed = [each for own in sides for each in (*own.side(False), *own.side(True))]
    expected = model.finished(model.Result(listed, collections.Counter()), steps | {"max_length": None})
    sources = {name: [each for each in expected.side(False) if each.source[0] == files[name]] for name in names}
    weights, budget = [str(chance.randint(1, 30) / 10) for _ in names], chance.randint(3000, 9000)
    mix = {"weights": weights, "train_tokens": budget, "max_epochs": 9, "seed": seed, "client": client}
    datasets = [f"sources/{name}" for name in names]
    report = after_cuts(
        chance, lambda **more: dasktok.merge(datasets, output_prefix="out/mix", **mix, **steps, **more)
    ).report
    most, taken = steps.get("max_length"), collections.Counter()
    held_out = model.pieces(expected.side(True), most)
    expected.documents = model.mixed(sources, weights, budget, seed, most, taken) + held_out
    assert_as_modelled("out/mix", expected, made)
    assert [each["tokens_asked"] for each in report.merged] == model.quotas(budget, weights)
    got = [sum(len(own.ids) for own in expected.side(False) if own.source[0] == file) for file in files.values()]
    assert [each["tokens"] for each in report.merged] == got
    by_input = dasktok.info("out/mix").tokens_by_input
    assert by_input == {
        file: sum(len(own.ids) for own in expected.documents if own.source[0] == file) for file in by_input
    }

    mix |= {"weights": weights[::-1], "after": "out/mix", "max_epochs": [20, 30, 40]}
    after_cuts(chance, lambda **more: dasktok.merge(datasets, output_prefix="out/next", **mix, **steps, **more))
    expected.documents = model.mixed(sources, weights[::-1], budget, seed, most, taken) + held_out
    assert_as_modelled("out/next", expected, made)
