"""The ids are the tokenizer's own, and the bytes depend on the input and the options alone."""

import functools
import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from distributed import Client
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

import dasktok
from dasktok.stages.tokenize import task
from tests.support.jobs import EOD, GPT2, digests, loopback_cluster, make_texts, write_jsonl

FAMILIES = {
    GPT2: "fast",
    "EleutherAI/pythia-70m": "fast",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "fast",
    "FacebookAI/roberta-base": "fast",
    "google-bert/bert-base-uncased": "fast",
    "google-t5/t5-small": "fast",
    "FacebookAI/xlm-roberta-base": "fast",
}
ROWS = [
    *make_texts(40),
    "",
    " ",
    None,
    [],
    ["One.", "", "Two sentences."],
    "a  1 <|endoftext|> </s> [SEP] <mask>",
    "nul\0 bell\a e\u0301 \u2028 ﬁ 𝔘𝔫𝔦 한국어 हिन्दी",
    "long " * 3000,
]
READ_AND_REBUILD = """
import numpy as np, torch
from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder
result = {}
for stem, (documents, vocab_size) in cases.items():
    data = IndexedDataset(stem)
    bounds = data.document_indices
    result[stem] = [[data[int(n)].tolist() for n in range(a, b)] for a, b in zip(bounds, bounds[1:])]
    builder = IndexedDatasetBuilder(stem + "-own.bin", DType.optimal_dtype(vocab_size))
    for document in documents:
        builder.add_document(torch.tensor(sum(document, []), dtype=torch.int64), [len(ids) for ids in document])
    builder.finalize(stem + "-own.idx")
"""


def expected_documents(tokenizer, rows):
    eod = tokenizer.convert_tokens_to_ids(tokenizer.eos_token or tokenizer.sep_token)
    for row in rows:
        pieces = [] if row is None else [row] if isinstance(row, str) else row
        sequences = [ids for piece in pieces if (ids := tokenizer(piece).input_ids)]
        yield [*sequences[:-1], [*sequences[-1], eod]] if sequences else []


def test_megatron_reads_every_family_and_would_write_the_same_bytes(tokenize, oracle, tmp_path):
    source, cases = write_jsonl("rows.jsonl", ROWS), {}
    for number, (name, engine) in enumerate(FAMILIES.items()):
        data = tokenize(source, tokenizer=name, output_prefix=f"out/{number}", partition_size="3kB")
        assert data.report.engine == engine
        tokenizer = AutoTokenizer.from_pretrained(name)
        cases[f"{tmp_path}/out/{number}_text_document"] = list(expected_documents(tokenizer, ROWS)), len(tokenizer)
    assert max(int(ids.max()) for ids in data if len(ids)) > 65_535
    read = oracle(READ_AND_REBUILD, cases=cases)
    for stem, (documents, _) in cases.items():
        assert read[stem] == documents
        found = digests(stem)
        assert (found[".bin"], found[".idx"]) == (found["-own.bin"], found["-own.idx"])


@pytest.fixture(scope="module")
def clients(client):
    with (
        loopback_cluster(n_workers=1, processes=False, protocol="tcp") as one,
        loopback_cluster(n_workers=3, threads_per_worker=2, processes=False, protocol="tcp") as six,
        Client(one, set_as_default=False) as first,
        Client(six, set_as_default=False) as last,
    ):
        yield first, client, last


TEXT = st.text('aé東🙂 \n\\"', max_size=12) | st.integers(50, 300).map(lambda count: "東🙂" * count)


@settings(max_examples=10, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.lists(TEXT, max_size=8), min_size=1, max_size=3), st.integers(1, 40), st.integers(0, 2))
def test_same_bytes_for_any_partition_size_and_workers(tokenize, clients, tmp_path_factory, files, parts, which):
    folder = tmp_path_factory.mktemp("property")
    files = [[*texts, "end"] for texts in files]
    paths = [write_jsonl(folder / f"in{number}.jsonl", texts) for number, texts in enumerate(files)]
    size = sum(path.stat().st_size for path in folder.iterdir())
    tokenize(paths, output_prefix=folder / "whole", client=clients[0])
    data = tokenize(paths, output_prefix=folder / "cut", client=clients[which], partition_size=size // parts + 1)
    assert digests(folder / "cut") == digests(folder / "whole")
    assert [data.text(n).removesuffix("<eod>") for n in range(len(data))] == [text for own in files for text in own]
    rows = [(path, row) for path, texts in zip(paths, files, strict=True) for row in range(len(texts))]
    assert [data.source(n) for n in range(len(data))] == rows


def test_every_kind_of_file_and_engine_gives_the_same_bytes(tokenize, tmp_path):
    texts = make_texts(500)
    plain = tmp_path / write_jsonl("in.jsonl", texts)
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    (tmp_path / "in.jsonl.zst").write_bytes(zstandard.compress(plain.read_bytes()))
    pq.write_table(pa.table({"text": texts}), "in.parquet", row_group_size=70)
    assert tokenize(plain, output_prefix="out/slow", engine="reference").report.engine == "reference"
    for number, name in enumerate(["in.jsonl", "in.jsonl.gz", "in.jsonl.zst", "in.parquet"]):
        assert tokenize(name, output_prefix=f"out/{number}", partition_size="5kB").report.engine == "fast"
        assert digests(f"out/{number}") == digests("out/slow")


def test_several_columns_in_one_pass(tokenize, reference):
    rows = [{"title": f"Title {n}", "doc": {"body": text}} for n, text in enumerate(make_texts(50))]
    report = tokenize(write_jsonl("in.jsonl", rows), tokenizer=GPT2, columns=["title", "doc.body"]).report
    assert (report.rows_read, report.documents) == (50, 100)
    assert dasktok.open("out/data")[7].tolist() == [*reference("Title 7").input_ids, EOD]
    assert dasktok.open("out/data", column="doc.body").text(7) == rows[7]["doc"]["body"] + "<|endoftext|>"


def test_index_and_sources_are_right_across_many_ranges_and_shards(tokenize, clients, monkeypatch):
    texts = [[str(n)] * (n % 3) for n in range(20_000)]
    source = write_jsonl("in.jsonl", texts)
    tokenize(source, output_prefix="out/whole")
    monkeypatch.setattr("dasktok.stages.write.index.MOST_SEGMENTS", 2)
    monkeypatch.setattr("dasktok.stages.tokenize.task.SHARD_BYTES", 1)
    data = tokenize(source, output_prefix="out/cut", partition_size="30kB", client=clients[0])
    assert digests("out/cut") == digests("out/whole")
    assert (data.text(19_997), data.source(19_997).row) == ("1999719997<eod>", 19_997)


def test_manifest_adds_up_and_has_each_files_checksum(tokenize, tmp_path):
    import zlib

    first, second = write_jsonl("a.jsonl", ["one", "", None]), write_jsonl("b.jsonl", make_texts(300))
    data = tokenize([first, second], partition_size="4kB")
    manifest = json.loads((tmp_path / "out/data.manifest.json").read_text())
    (column,) = manifest["columns"]
    assert (manifest["rows_read"], column["rows_with_text"], column["rows_empty"]) == (303, 301, 2)
    assert [each["rows"] for each in manifest["inputs"]] == [3, 300]
    assert sum(each["tokens"][0] for each in manifest["inputs"]) == manifest["tokens"] == sum(map(len, data))
    for file in manifest["files"]:
        content = (tmp_path / "out" / file["name"]).read_bytes()
        assert (file["size"], file["crc32"]) == (len(content), f"{zlib.crc32(content):08x}")
    names = {file["name"] for file in manifest["files"]} | {"data.manifest.json"}
    assert {path.name for path in (tmp_path / "out").iterdir()} == names


def test_a_mismatch_voids_all_that_the_fast_engine_made(tokenize, clients, monkeypatch, capsys):
    from dasktok.engines import Encoder, EngineMismatch

    source = write_jsonl("in.jsonl", make_texts(400))
    tokenize(source, output_prefix="out/right", engine="reference")

    class Faulty(Encoder):
        """Wrong from the start, and found out only at a late row."""

        def __init__(self, recipe, spec, engine):
            super().__init__(recipe, spec, engine)
            self.wrong = engine != "reference"

        def encode(self, cells, dtype):
            if self.wrong and any(cell.startswith("399 ") for cell in cells):
                raise EngineMismatch("The engines differ.")
            return super().encode(["wrong"] * len(cells) if self.wrong else cells, dtype)

    monkeypatch.setattr("dasktok.stages.tokenize.task.Encoder", Faulty)
    monkeypatch.setattr(task, "_encoder", functools.lru_cache(1)(task._encoder.__wrapped__))  # one may be built already
    data = tokenize(source, partition_size="5kB", client=clients[0])
    assert digests("out/data") == digests("out/right")
    assert data.report.engine == "reference"
    assert "Starting again on the reference engine" in capsys.readouterr().err


def test_files_whose_names_are_not_utf8_are_read_or_left_out_like_others(tokenize):
    for name in ("in/caf\udce9.jsonl", "in/caf\udce9.png"):
        write_jsonl(name, ["a"])
    data = tokenize("in", format="olmo")
    assert data.text(0) == "a<eod>" and data.source(0).file.endswith(r"in/caf\xe9.jsonl")
    assert data.manifest["files_left_out"] == 1


@pytest.mark.parametrize("options", [{}, {"max_length": 9, "too_long": "split"}, {"on_bad_row": "skip"}], ids=str)
def test_small_files_that_are_encoded_together_keep_their_own_counts(tokenize, options):
    texts = make_texts(120)
    if "on_bad_row" in options:
        texts[50] = 3
    files = [write_jsonl(f"{n:02}.jsonl", texts[3 * n : 3 * n + n % 4]) for n in range(40)]
    together = tokenize(files, output_prefix="together/data", **options)
    apart = tokenize(files, partition_size=1 + max(map(os.path.getsize, files)), **options)
    assert digests("together/data") == digests("out/data")
    assert all(together.manifest[key] == apart.manifest[key] for key in ("inputs", "columns", "rows_skipped"))
