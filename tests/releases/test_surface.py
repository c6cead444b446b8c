"""A program written against release 0.1 keeps working: its flags, variables and public names."""

import inspect
import json
from pathlib import Path

import dasktok
from dasktok.cli.parser import parse
from dasktok.options import make_job

POSITIONAL = {"tokenize": [], "plan": [], "stage": [], "inspect": ["run", "0", "1"]}
NEEDED = {"input": "in", "tokenizer": "name", "output_prefix": "out", "tokenizer_type": "HuggingFaceTokenizer"}


def value_of(job, name):
    return json.loads(json.dumps(job.values()[name]))


def test_every_flag_is_still_taken(surface):
    for command, flags in surface["flags"].items():
        for each in flags:
            words = ["7"] * {None: 1, "+": 2}.get(each["values"], each["values"])
            given = parse([command, *POSITIONAL.get(command, ["data"]), each["flag"], *words])[1][each["name"]]
            assert str(given).count("7") == len(words), (command, each)
            assert words or given == each["constant"], (command, each)


def test_every_option_means_the_same_as_a_keyword_a_variable_and_a_key(surface, monkeypatch):
    for spelling, each in surface["options"].items():
        name, word = each["name"], each["word"]
        others = {other: value for other, value in NEEDED.items() if other != name}
        assert name in NEEDED or value_of(make_job(others), name) == each["default"], name
        assert value_of(make_job(others | {spelling: word}), name) == each["value"], spelling
        if not each["explicit"]:
            Path("other.yaml").write_text(f"{spelling}: {word}")
            assert value_of(make_job(others | {"config": "other.yaml"}), name) == each["value"], spelling
            with monkeypatch.context() as patch:
                patch.setenv(f"DASKTOK_{spelling.upper()}", word)
                assert value_of(make_job(others), name) == each["value"], spelling


def assert_takes(function, old):
    """Each old parameter keeps its name, kind and default, and one that can be given by position keeps its place."""
    now = [[each.name, each.kind.name, repr(each.default)] for each in inspect.signature(function).parameters.values()]
    for place, parameter in enumerate(old):
        assert parameter in (now[place : place + 1] if "POSITIONAL" in parameter[1] else now), function


def assert_has_members(kind, members):
    for name, parameters in members.items():
        member = getattr(kind, name)
        if parameters is not None:
            assert_takes(member, parameters)


def test_every_public_name_takes_the_same_arguments(surface):
    assert set(surface["names"]) <= set(dasktok.__all__)
    for name, parameters in surface["functions"].items():
        assert_takes(getattr(dasktok, name), parameters)
    for name, members in surface["classes"].items():
        assert_has_members(getattr(dasktok, name), members)
    assert issubclass(dasktok.UsageError, dasktok.DasktokError) and issubclass(dasktok.UsageError, ValueError)


def test_a_kept_cluster_has_the_same_members(surface, client):
    with dasktok.cluster(client.scheduler.address) as workers:
        assert_has_members(type(workers), surface["cluster"])
