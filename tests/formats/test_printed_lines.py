"""Each trainer's lines are run as printed, over a dataset and then over another that replaces it at the same prefix.

The two datasets have files of the same names, so a cache that goes by names gives the second run the first one's ids.
test_real_readers.py does the same for TRL, `transformers.Trainer` and axolotl.
"""

import glob
import shutil
import subprocess
from pathlib import Path
from textwrap import dedent

import numpy as np
import pytest
import yaml

import dasktok
from tests.support.conversations import ids, masks, said
from tests.support.jobs import make_texts, write_jsonl

PREFIX = "o ut/data"
# Only some modules of a trainer are run. Its packages are given empty, as their `__init__` would import the rest.
PRELUDE = """
    import os, types
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    import numpy as np

    def empty_package(name, folder="", **members):
        sys.modules[name] = module = types.ModuleType(name)
        vars(module).update(members, __path__=[folder])
"""


@pytest.fixture
def rounds(tokenize):
    """Gives each dataset's lines by trainer, and the documents of its two sides, while that dataset stands."""

    def rounds(format, prefix=PREFIX, validation=0.25, **options):
        for seed in 0, 1:
            source = write_jsonl(f"in-{seed}.jsonl", make_texts(80, seed))
            tokenize(source, format=format, output_prefix=prefix, overwrite=True, validation=validation, **options)
            sides = [ids(dasktok.open(prefix, split=side)) for side in ("train", "valid") * bool(validation)]
            yield dasktok.info(prefix).trainers, sides or [ids(dasktok.open(prefix))]

    return rounds


@pytest.fixture
def run(loaders_oracle):
    return lambda code, **arguments: loaders_oracle(dedent(PRELUDE) + dedent(code), **arguments)


def flags(lines):
    """Each flag of a command with the words after it, as the shell passes them."""
    command = "\n".join(line for line in lines.splitlines() if not line.startswith("#"))
    words = subprocess.run(["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True, text=True)
    found = {"": (values := [])}
    for word in words.stdout.split("\0")[:-1]:
        if word.startswith("-"):
            name, _, value = word.partition("=")
            found[name] = values = [value] * bool(value)
        else:
            values.append(word)
    return found


def joined(documents):
    return [token for document in documents for token in document]


def windows(documents, length):
    tokens = joined(documents)
    return [tokens[at : at + length] for at in range(0, len(tokens) - length + 1, length)]


def test_megatron(rounds, run):
    code = """
        from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
        from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
        from megatron.core.datasets.utils import get_blend_from_list

        end, size = (int(flags[name][0]) for name in ("--null-tokenizer-eod-id", "--vocab-size"))
        paths = (flags.get(f"--{side}-data-path") for side in ("train", "valid", "test"))
        config = GPTDatasetConfig(
            blend_per_split=list(map(get_blend_from_list, paths)),
            path_to_cache=flags.get("--data-cache-path", [None])[0],
            tokenizer=types.SimpleNamespace(eod=end, vocab_size=size, unique_identifiers={}),
            random_seed=0, sequence_length=8, reset_position_ids=False, reset_attention_mask=False, eod_mask_loss=False,
        )
        sides = BlendedMegatronDatasetBuilder(GPTDataset, [None] * 3, lambda: True, config).build()[:2]
        result = [[side[n]["tokens"] for n in np.argsort(side.shuffle_index)] for side in sides]
    """
    for lines, sides in rounds("megatron"):
        for samples, documents in zip(run(code, flags=flags(lines["Megatron"])), sides, strict=True):
            stream = joined(samples)
            ends = [at + 1 for at, token in enumerate(stream) if token == 0]
            whole = [stream[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]
            assert all(each in documents for each in whole) and 0 < len(joined(documents)) - len(stream) <= 8


def test_olmo_and_olmo_core(rounds, run):
    code = """
        from olmo.data import MemMapDataset
        from olmo_core.data import NumpyDatasetDType, NumpyFSLDatasetConfig, TokenizerConfig

        core = NumpyFSLDatasetConfig(
            paths=data["paths"], dtype=NumpyDatasetDType(data["memmap_dtype"]), sequence_length=16, **more,
            tokenizer=TokenizerConfig(**tokenizer, pad_token_id=1),
        ).build()
        core.prepare()
        first = MemMapDataset(*data["paths"], chunk_size=16, memmap_dtype=getattr(np, data["memmap_dtype"]))
        result = [[each[n]["input_ids"] for n in range(len(each))] for each in (first, core)]
    """
    for lines, (train, _) in rounds("olmo"):
        (text,) = lines.values()
        more, tokenizer = (yaml.safe_load(line.partition(": ")[2]) for line in text.splitlines() if line.endswith("}"))
        assert run(code, data=yaml.safe_load(text), more=more, tokenizer=tokenizer) == [windows(train, 16)] * 2


def test_olmo_core_gets_whole_conversations_with_their_lengths(tokenize, run):
    code = """
        from olmo_core.data import TokenizerConfig

        exec(lines, scope := {"tokenizer": TokenizerConfig(vocab_size=401, eos_token_id=0, pad_token_id=400)})
        result = []
        for name in "dataset", "valid_dataset":
            (packs := scope[name].build()).prepare()
            result.append([(each["input_ids"], each["label_mask"], each["doc_lens"]) for each in packs])
    """
    Path("chat.jinja").write_text("{% for m in messages %}{{ m.content }}<eod>{% endfor %}")
    options = {"chat": True, "chat_template": "chat.jinja", "append_eod": None, "validation": 0.3, "overwrite": True}
    for seed, last in enumerate(["short", "\x01" * 5000]):
        talks = [said(text, text[::-1], "and?", "no") for text in make_texts(30, seed, 4)] + [said("say", last)]
        source = write_jsonl(f"in-{seed}.jsonl", [{"messages": each} for each in talks])
        tokenize(source, format="olmo", output_prefix=PREFIX, **options)
        found = run(code, lines=dasktok.info(PREFIX).trainers["OLMo-core"])
        for packs, side in zip(found, ("train", "valid"), strict=True):
            seen, data = [], dasktok.open(PREFIX, split=side)
            for tokens, mask, lengths in packs:
                parts = (np.split(each, np.cumsum(lengths)[:-1]) for each in (tokens, mask))
                seen += [(own.tolist(), kept.tolist()) for own, kept in zip(*parts, strict=True) if own[0] != 400]
            assert sorted(seen) == sorted(zip(ids(data), masks(data), strict=True))


def test_nanotrons_folders_and_tokenizer(rounds, run):
    """nanotron has no current package. Its loader is datatrove's, and its checks of the config are stated here."""
    code = """
        import glob
        from datatrove.utils.dataset import DatatroveFolderDataset
        from transformers import AutoTokenizer

        (folder,), tokenizer = config["dataset_folder"], AutoTokenizer.from_pretrained(config["tokenizer_name"])
        assert (len(tokenizer), tokenizer.eos_token_id) == (config["vocab_size"], 0)
        for path in glob.glob(f"{folder}/*.metadata"):
            assert open(path).readline().strip() == "{tokenizer_name}|{token_size_in_bytes}".format(**config)
        data = DatatroveFolderDataset(folder, 15, "*.ds", recursive=True, token_size=config["token_size_in_bytes"])
        result = [data[n]["input_ids"] for n in range(len(data))]
    """
    for lines, (train, _) in rounds("datatrove"):
        assert run(code, config=yaml.safe_load(lines["nanotron"])) == windows(train, 16)


def test_megatron_bridges_packing_specs(rounds, run, trainers):
    code = """
        import pyarrow.parquet as pq
        for name in "megatron.bridge", "megatron.bridge.data":
            empty_package(name, f"{trainers}/{name.replace('.', '/')}")
        from megatron.bridge.data.packing.paths import resolve_packed_parquet_paths

        parts = {name: types.SimpleNamespace() for name in ("model", "train", "dataset")}
        exec(lines, {"config": types.SimpleNamespace(**parts)})
        source = open(f"{trainers}/megatron/bridge/data/builders/gpt_sft.py").read()
        assert all(f"\\n    {name}: " in source for name in vars(parts["dataset"])), "no such field"
        specs = parts["dataset"].offline_packing_specs
        sides = map(resolve_packed_parquet_paths, (specs.packed_train_data_path, specs.packed_val_data_path))
        result = specs.packed_sequence_size, [pq.read_table(paths)["input_ids"].to_pylist() for paths in sides]
    """
    for lines, sides in rounds("megatron-bridge", tokens_per_file=1000):
        longest = max(map(len, joined(sides)))
        assert run(code, lines=lines["Megatron-Bridge"], trainers=trainers) == [longest, sides]


def test_llm_foundrys_streams_from_a_bucket(rounds, run, s3):
    code = """
        os.environ["S3_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL"]
        for unused in "vision", "text", "multimodal":  # they need torchvision, which is not installed
            empty_package(f"streaming.{unused}")
        import streaming

        result = []
        for loader in config["train_loader"], config["eval_loader"]:
            streams = [streaming.Stream(**each) for each in loader["dataset"]["streams"].values()]
            data = streaming.StreamingDataset(streams=streams, batch_size=1)
            result.append([data[n]["tokens"][: loader["dataset"]["max_seq_len"]] for n in range(data.num_samples)])
        streaming.base.util.clean_stale_shared_memory()
    """
    caches = []
    try:
        for lines, sides in rounds("mds", s3.url("out/data")):
            config = yaml.safe_load(lines["llm-foundry"])
            caches.append(Path(config["train_loader"]["dataset"]["streams"]["data0"]["local"]).parent)
            assert run(code, config=config) == sides
    finally:
        for cache in caches:
            shutil.rmtree(cache, ignore_errors=True)


def test_litgpts_data_module(rounds, run, trainers):
    code = """
        import yaml
        empty_package("litgpt")
        empty_package("litgpt.tokenizer", Tokenizer=type("Tokenizer", (), {}))
        empty_package("litgpt.data", f"{trainers}/litgpt/data", DataModule=type("DataModule", (), {}))
        from litgpt.data.lit_data import LitData

        data = LitData(flags["--data.data_path"][0], yaml.safe_load(flags["--data.split_names"][0]), num_workers=0)
        data.connect(max_seq_length=15)
        result = [[batch[0] for batch in loader] for loader in (data.train_dataloader(), data.val_dataloader())]
    """
    for lines, sides in rounds("litdata"):
        found = run(code, flags=flags(lines["litgpt"]), trainers=trainers)
        assert list(map(sorted, found)) == [sorted(windows(each, 16)) for each in sides]


def test_llmcs_patterns_take_no_file_of_a_neighbour(rounds, tokenize):
    """llm.c and nanoGPT are not packages, so the tests state how they find and read their files."""
    for neighbour in "_train", "_val", "_train_2":
        tokenize(write_jsonl("other.jsonl", ["other"]), format="llmc", output_prefix=PREFIX + neighbour)
    for lines, sides in rounds("llmc", tokens_per_file=1000):
        cuda, python = flags(lines["llm.c"]), flags(lines["llm.c in PyTorch"])
        for patterns in (cuda["-i"] + cuda["-j"]), (python["--input_bin"] + python["--input_val_bin"]):
            files = ([np.fromfile(path, "<u2", offset=1024) for path in sorted(glob.glob(each))] for each in patterns)
            assert list(map(joined, files)) == list(map(joined, sides))
        assert cuda["-e"] == python["--model"] == ["d12"] and python["--overfit_single_batch"] == ["0"]


def test_nanogpts_folder(rounds):
    for lines, sides in rounds("nanogpt"):
        folder = Path("data", *flags(lines["nanoGPT"])["--dataset"])
        assert [np.fromfile(folder / name, "<u2").tolist() for name in ("train.bin", "val.bin")] == [
            *map(joined, sides)
        ]


def test_with_no_validation_side_nothing_validates_on_the_training_data(rounds):
    def printed(format):
        (lines,) = next(rounds(format, format, validation=None))[0].values()
        assert "--validation" in lines
        return flags(lines)

    assert not {"-j", "--input_val_bin"} & printed("llmc").keys()
    assert printed("litdata")["--eval.final_validation"] == ["false"]
    assert printed("nanogpt") == {"": [""]}
