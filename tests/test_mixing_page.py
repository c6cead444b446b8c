"""The commands of docs/mixing.md, as they stand there."""

import re
import shlex
import shutil
from pathlib import Path

import dasktok
from dasktok.cli.parser import parse
from tests.dataset.inspect.test_olmo import save, state
from tests.stages.model import QUESTIONS, write_benchmark
from tests.support.jobs import make_texts, write_jsonl

PAGE = Path(__file__).parents[1] / "docs" / "mixing.md"


def test_three_raw_sources_become_a_mix_that_leads_back_to_their_rows(client, monkeypatch, capsys):
    web, code, books = (make_texts(300, seed) for seed in range(3))
    web[3::50] = [books[0], web[4], QUESTIONS[0], books[1], web[9], QUESTIONS[1]]
    texts = {"web/a": web, "code/a": code, "books/a": books, "web/b": make_texts(50, seed=3)}

    def write(name):
        rows = [
            {"text": text, "score": at % 5, "licence": ["mit", "gpl"][at % 2]} for at, text in enumerate(texts[name])
        ]
        write_jsonl(f"raw/{name}.jsonl", rows)

    def run(block):
        for program, *words in filter(None, map(shlex.split, block.splitlines())):
            if program == "export":
                for variable in words:
                    monkeypatch.setenv(*variable.split("="))
            else:
                command, given = parse(words)
                assert not command(given)
        return capsys.readouterr().out

    monkeypatch.setenv("DASKTOK_CLUSTER", client.scheduler.address)
    for name in ("web/a", "code/a", "books/a"):
        write(name)
    write_benchmark("benchmarks/test.jsonl")
    building, making, growing, annealing = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)

    shutil.copytree(PAGE.parents[1] / "examples", "examples", ignore=shutil.ignore_patterns("tokens"))
    assert Path("examples/corpus.yaml").read_text() in PAGE.read_text() and "5 built" in run(building)

    assert "--valid-data-path" in run(making)
    assert dasktok.info("tokens/web").dropped == {"where": 180, "benchmark": 2, "duplicate": 4}
    mix = dasktok.open("tokens/mix")
    shares = [each["tokens"] / mix.tokens for each in mix.manifest["merged"]]
    assert [round(share, 1) for share in shares] == [0.6, 0.3, 0.1]
    file, row = mix.source(7)
    assert f"from {file}, row {row}" in run("dasktok show tokens/mix --doc 7")
    assert mix.text(7) == texts[file.partition("raw/")[2].removesuffix(".jsonl")][row] + "<|endoftext|>"
    config = {"seed": 1, "global_train_batch_size": 2, "max_duration": 9, "model": {"max_sequence_length": 64}}
    save(
        "step0", config | {"data": {"paths": [str(Path("tokens/mix_train_text_document.bin").absolute())]}}, state(0, 0)
    )
    passages = [each for example in dasktok.inspect("run", -1, 1, sources=True) for each in example.documents]
    assert passages and all((each.source, each.row) == mix.source(each.doc) for each in passages)

    write("web/b")
    run(growing)
    assert dasktok.open("tokens/mix").manifest["rows_read"] == 950
    run(annealing)
    assert [end["place"]["epoch"] >= 2 for end in dasktok.open("tokens/anneal").manifest["draws"]] == [
        True,
        False,
        False,
    ]
