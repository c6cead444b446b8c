"""Token for token against each trainer's own loader."""

import functools
import json
from pathlib import Path

import numpy as np
import pytest

import dasktok
from tests.support.jobs import cli, make_texts, write_jsonl

OLMO = """
import numpy as np, os, torch, yaml
from olmo.config import InstanceFilterConfig
from olmo.data import IterableDataset, MemMapDataset

result, rule = [], {"repetition_max_period": 4, "repetition_min_period": 1, "repetition_max_count": 4}
for number, (seed, ranks, batch, drop_last) in enumerate(cases):
    data = MemMapDataset(*paths, chunk_size=16, memmap_dtype=np.uint16,
                         instance_filter_config=InstanceFilterConfig(**rule))
    config = {"seed": seed, "global_train_batch_size": batch, "model": {"max_sequence_length": 16},
              "data": {"paths": paths, "drop_last": drop_last, "instance_filter": rule}}
    read, step = [], 0
    for epoch in range(3):
        own = [list(IterableDataset(data, batch, seed=seed, epoch=epoch, drop_last=drop_last, world_size=ranks,
                                    rank=rank, fs_local_rank=0, num_threads=0)) for rank in range(ranks)]
        size = batch // ranks
        for start in range(0, len(own[0]) - size + 1, size):
            step += 1
            read += [[step, rank, n, item["input_ids"].tolist(), not item["instance_mask"]]
                     for rank in range(ranks) for n, item in enumerate(own[rank][start:start + size])]
            if step % 7 == 0:
                os.makedirs(folder := f"{root}/{number}/step{step}/train")
                yaml.safe_dump(config, open(f"{folder}/../config.yaml", "w"))
                state = {"global_step": step, "epoch": epoch, "world_size": ranks, "rng": torch.get_rng_state(),
                         "global_train_examples_seen_this_epoch": (start + size) * ranks,
                         "numpy": np.random.get_state()}
                torch.save(state, f"{folder}/rank0.pt")
    result.append(read)
"""
OLMO_CORE = """
import json, os, torch
from olmo_core.data import (DataCollator, InstanceFilterConfig, NumpyDataLoaderBase, NumpyDataLoaderConfig,
                            NumpyFSLDatasetConfig, TokenizerConfig)

result = []
for number, (seed, ranks, batch, target) in enumerate(cases):
    dataset_config = NumpyFSLDatasetConfig(
        paths=paths, sequence_length=16, max_target_sequence_length=target, work_dir=f"{root}/work{number}",
        tokenizer=TokenizerConfig(vocab_size=400, eos_token_id=0, pad_token_id=1),
        instance_filter_config=InstanceFilterConfig(repetition_max_period=4, repetition_max_count=4))
    config = {"dataset": dataset_config.as_config_dict(),
              "data_loader": NumpyDataLoaderConfig(global_batch_size=16 * batch, seed=seed).as_config_dict()}
    data = dataset_config.build()
    loaders = [NumpyDataLoaderBase.wrap_numpy_dataset(data, global_batch_size=16 * batch, seed=seed, num_threads=0,
               dp_world_size=ranks, dp_rank=rank, collator=DataCollator(pad_token_id=1)) for rank in range(ranks)]
    read, step = [], 0
    for epoch in (1, 2, 3):
        for loader in loaders:
            loader.reshuffle(epoch, in_memory=True)
        for batches in zip(*loaders):
            step += 1
            read += [[step, rank, n, ids.tolist(), not bool(own["instance_mask"][n])]
                     for rank, own in enumerate(batches) for n, ids in enumerate(own["input_ids"])]
            if step % 7 == 0:
                os.makedirs(folder := f"{root}/{number}/step{step}/train")
                json.dump(config, open(f"{folder}/../config.json", "w"))
                open(f"{folder}/../data_paths.txt", "w").write("\\n".join(data.paths))
                state = {"global_step": step, "epoch": epoch, "world_size": ranks,
                         "data_loader": loaders[0].state_dict()}
                torch.save(state, f"{folder}/rank0.pt")
        for loader in loaders:
            loader.reset()
    result.append(read)
"""
MEGATRON = """
import torch, types
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

torch.distributed.get_rank = lambda *given: 0
tokenizer = types.SimpleNamespace(eod=0, pad=-1, vocab_size=400, unique_identifiers={"class": "test"})
result = []
for number, (seed, prefixes, weights) in enumerate(cases):
    config = GPTDatasetConfig(
        random_seed=seed, sequence_length=24, blend=(prefixes, weights), split="90,10,0", tokenizer=tokenizer,
        path_to_cache=f"{root}/{number}", reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False)
    train = BlendedMegatronDatasetBuilder(GPTDataset, [480, 4, 0], lambda: True, config).build()[0]
    result.append([train[n]["tokens"].tolist() + train[n]["labels"][-1:].tolist() for n in range(480)])
"""


@pytest.fixture
def paths(tmp_path):
    chance = np.random.default_rng(0)
    for name, size in (("a", 700), ("short", 9), ("b", 1003)):
        ids = np.repeat(chance.integers(2, 300, size), chance.choice([1, 1, 1, 1, 1, 1, 1, 1, 2, 4], size))[:size]
        ids.astype("<u2").tofile(tmp_path / f"{name}.npy")
    return [str(tmp_path / f"{name}.npy") for name in ("a", "short", "b")]


@pytest.mark.parametrize(
    ("code", "cases"),
    [
        (OLMO, [(0, 1, 4, True), (6198, 4, 8, True), (7, 3, 12, False), (9, 4, 4, False)]),
        (OLMO_CORE, [(0, 1, 4, None), (34, 4, 8, None), (7, 3, 12, 64)]),
    ],
    ids=["olmo", "olmo-core"],
)
def test_three_epochs_of_every_rank(oracle, paths, tmp_path, small_tokenizer, monkeypatch, code, cases):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for number, read in enumerate(oracle(code, cases=cases, paths=paths, root=str(tmp_path))):
        found = dasktok.inspect(tmp_path / str(number), -1, range(1, read[-1][0] + 1), tokenizer=small_tokenizer)
        assert [[each.step, each.rank, each.example, each.ids, each.masked] for each in found] == read
        assert {each.masked for each in found} == {False, True}


@pytest.mark.parametrize(
    ("code", "case"), [(OLMO, (6198, 2, 8, True)), (OLMO_CORE, (34, 2, 8, None))], ids=["olmo", "olmo-core"]
)
def test_olmo_and_the_whole_trip_back_to_the_input(oracle, tokenize, tmp_path, code, case):
    texts = [text.strip() for text in make_texts(80)]
    source = write_jsonl("web.jsonl", [{"text": text, "id": f"page-{n}"} for n, text in enumerate(texts)])
    data = tokenize(source, format="olmo", shuffle=True, tokens_per_file=700)
    paths = [path for path in data.report.files if path.endswith(".npy")]
    (read,) = oracle(code, cases=[case], paths=paths, root=str(tmp_path))
    found = dasktok.inspect("0", -1, range(1, read[-1][0] + 1), sources=True)
    assert len(paths) > 1 and [[each.step, each.rank, each.example, each.ids, each.masked] for each in found] == read
    opened = functools.cache(dasktok.open)
    own_ids = {data.source(n).row: data[n].tobytes() for n in range(len(data))}
    for each in found:
        assert [passage.start for passage in each.documents] == [0, *(p.stop for p in each.documents[:-1])]
        for passage in each.documents:
            assert (Path(passage.source).name, passage.row_id) == ("web.jsonl", f"page-{passage.row}")
            assert opened(passage.file).text(passage.doc) == texts[passage.row] + "<eod>"
            assert np.array(each.ids[passage.start : passage.stop], "<u2").tobytes() in own_ids[passage.row]


def test_megatron_and_the_whole_trip_back_to_the_input(oracle, tokenize, tmp_path):
    texts = {"web": [*make_texts(60), "", ["three", "small", "parts"]], "books": make_texts(40, seed=1)}
    for name, own in texts.items():
        tokenize(write_jsonl(f"{name}.jsonl", own), output_prefix=name, shuffle=True)
    web, books = (f"{tmp_path}/{name}_text_document" for name in texts)
    opened = functools.cache(dasktok.open)
    cases = [(1, [web], None), (1234, [web, books], [0.7, 0.3]), (5, [books, web], [1, 9])]
    for number, samples in enumerate(oracle(MEGATRON, cases=cases, root=str(tmp_path))):
        ranks, micro = [(1, 4), (2, 2), (4, 1)][number]
        sizes = {"global_batch_size": 8, "micro_batch_size": micro, "data_parallel_size": ranks}
        found = dasktok.inspect(str(number), -1, "1-60", sources=True, **sizes)
        # Megatron's sampler deals each run of micro * ranks samples to the ranks in turn.
        dealt = np.arange(480).reshape(60, -1, ranks, micro).transpose(0, 2, 1, 3).ravel()
        assert [each.ids for each in found] == [samples[sample] for sample in dealt]
        for each in found:
            assert [passage.start for passage in each.documents] == [0, *(p.stop for p in each.documents[:-1])]
            for passage in each.documents:
                data = opened(passage.file)
                assert data.text(passage.doc) == "".join(texts[Path(passage.source).stem][passage.row]) + "<eod>"
                assert np.array(each.ids[passage.start : passage.stop], "<u2").tobytes() in data[passage.doc].tobytes()
    flags = ["--global-batch-size", 8, "--micro-batch-size", 1, "--data-parallel-size", 4, "--json"]
    done = cli("inspect", "2", 1, 3, "--consumed-samples", 100, *flags)
    assert [json.loads(line)["ids"] for line in done.stdout.splitlines()] == [samples[101], samples[105]]
    assert "Assuming a constant batch of 8 since step 3.\n" in done.stderr
    with pytest.raises(dasktok.DasktokError, match="Step 9999 is outside the run"):
        dasktok.inspect("2", 0, 9999, **sizes)
    for file in Path("1").iterdir():
        file.rename(Path("2") / file.name)
    with pytest.raises(dasktok.DasktokError, match=r"(?s)Several runs share.*seed 1234"):
        dasktok.inspect("2", 0, 1, **sizes)
