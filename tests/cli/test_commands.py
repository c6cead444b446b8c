"""Every command, through the command line's own parsing and printing, in this process."""

import json
import re
import shlex
from pathlib import Path

import pytest

from dasktok.cli.parser import COMMANDS, EXAMPLES, parse
from dasktok.options import OPTIONS, TOKENIZE_OPTIONS
from tests.support.jobs import make_texts, write_jsonl


@pytest.fixture
def printed(capsys):
    def run(*arguments):
        command, given = parse(arguments)
        assert command(given) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_explains_itself(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: dasktok {name} ")


def test_the_help_fits_a_screen_and_the_long_one_has_every_flag(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for flag in "--help", "--help-all":
        with pytest.raises(SystemExit, match="0"):
            parse([flag])
    _, short, long = capsys.readouterr().out.split("usage:")
    assert len(short.splitlines()) <= 60 and short.splitlines()[2] == "examples:" and "--format FORMAT" in short
    assert {OPTIONS[name].flag for name in TOKENIZE_OPTIONS} <= set(long.replace(",", " ").split())


def test_the_commands_in_the_help_are_valid():
    lines = re.findall(r"^ *dasktok (.*)", "\n".join(EXAMPLES.values()).replace("\\\n", ""), re.MULTILINE)
    assert len([parse(shlex.split(line)) for line in lines]) > 5


def test_the_file_and_the_variables_reach_each_command_that_takes_a_jobs_options(
    printed, tokenize, client, small_tokenizer, monkeypatch
):
    source = write_jsonl("in.jsonl", texts := make_texts(20))
    Path("dasktok.yaml").write_text(f"input: {source}\ntokenizer: {small_tokenizer}\noutput_prefix: joined\n")
    for name, value in {"JSON": "1", "STAGE_DIR": "kept", "CLUSTER": client.scheduler.address}.items():
        monkeypatch.setenv(f"DASKTOK_{name}", value)
    assert printed("plan")["documents"] == 20
    assert Path(printed("stage")["stage_dir"]).name == "kept"
    tokenize(source, output_prefix="data")
    merged = printed("merge", "data", "data")
    assert (Path(merged["output_prefix"]).name, merged["documents"]) == ("joined", 40)

    assert printed("status", "joined", "--json")["state"] == "finished"
    assert printed("info", "joined", "--json")["documents"] == 40
    assert printed("verify", "joined", "--against-source", "--json")["problems"] == []
    shown = printed("show", "joined", "--doc", "27", "--json")
    assert (shown["text"], Path(shown["source"]).name, shown["row"]) == (texts[7] + "<eod>", "in.jsonl", 7)
