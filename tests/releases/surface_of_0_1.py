"""Run by release 0.1: prints its flags, its options with a value for each, and its public names."""

import argparse
import contextlib
import inspect
import json

from dasktok.clusters.kept import KeptCluster
from dasktok.job import OPTIONS, Job

import dasktok
from dasktok.cli.parser import COMMANDS

WORDS = ["2", "0.5", "true", "csv", "line", "cp1252", "skip", "HuggingFaceTokenizer", "punkt", "reference", "olmo"]


def flags(command):
    command.add_arguments(parser := argparse.ArgumentParser(add_help=False))
    return [
        {"flag": flag, "name": action.dest, "values": action.nargs, "constant": action.const}
        for action in parser._actions
        for flag in action.option_strings
    ]


def example(option):
    for word in WORDS:
        with contextlib.suppress(ValueError):
            return {"word": word, "value": option.read(word), "default": getattr(Job, option.name)}


def parameters(function):
    return [(each.name, each.kind.name, repr(each.default)) for each in inspect.signature(function).parameters.values()]


def members(kind):
    public = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
    return {name: parameters(each) if inspect.isfunction(each) else None for name, each in public.items()}


exported = {name: getattr(dasktok, name) for name in dasktok.__all__}
surface = {
    "flags": {name: flags(command) for name, command in COMMANDS.items()},
    "options": {
        spelling: {"name": option.name, "explicit": option.explicit, **example(option)}
        for option in OPTIONS.values()
        for spelling in (option.name, *option.aliases)
    },
    "names": dasktok.__all__,
    "functions": {name: parameters(each) for name, each in exported.items() if inspect.isfunction(each)},
    "classes": {name: members(each) for name, each in exported.items() if inspect.isclass(each)},
    "cluster": members(KeptCluster),
}
print(json.dumps(surface))
