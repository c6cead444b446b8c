"""The trainers' own code loads what dasktok wrote, by the very lines that `info` prints."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import yaml

import dasktok
from tests.support.conversations import CALL, SMOL, TOOL, ids, labels, said, shipped_templates
from tests.support.jobs import make_texts, write_jsonl


def test_trl_and_transformers_train_on_our_labels_also_when_a_dataset_is_replaced(chats, loaders_oracle):
    rounds, right = [], []
    for number, options in enumerate([{"rows": 16}, {"rows": 24, "validation": 0.2}, {"rows": 60, "pack": True}]):
        data = chats("l[o]ose/data", **options)
        rounds.append(dasktok.info("l[o]ose/data").trainers)
        right.append(sorted(zip(ids(data), labels(data), strict=True)))
        Path("l[o]ose").rename(f"round-{number}")
    code = """
        import os, shutil
        os.environ["HF_DATASETS_CACHE"] = "cache"
        import datasets, transformers, yaml

        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=400, **sizes)).save_pretrained("m")
        quick = {"use_cpu": True, "bf16": False, "num_train_epochs": 1, "per_device_train_batch_size": 4}
        result = []
        for number, lines in enumerate(rounds):
            shutil.copytree(f"round-{number}", "l[o]ose", dirs_exist_ok=True)
            result.append(found := {})
            for name in "TRL", "transformers.Trainer":
                scope = {"model": transformers.LlamaForCausalLM.from_pretrained("m")}
                exec(lines[name].replace('"run"', f'"run", **{quick}'), scope)
                if trainer := scope.get("trainer"):
                    batches, collate = [], trainer.data_collator
                    trainer.data_collator = lambda rows: batches.append(dict(batch := collate(rows))) or batch
                    assert 4 < trainer.train().training_loss < 8
                    found[name] = batches
            if config := yaml.safe_load(lines["axolotl"]):
                exec("\\n".join(line[4:] for line in lines["axolotl"].splitlines() if line.startswith("#   ")), {})
                found["axolotl"] = [datasets.Dataset.from_parquet(config["datasets"][0]["path"]).to_dict()]
    """
    found = loaders_oracle(code, rounds=rounds)
    assert [len(each) for each in found] == [3, 3, 1]
    for by_trainer, documents in zip(found, right, strict=True):
        for batches in by_trainer.values():
            assert sorted(document for batch in batches for document in documents_of(batch)) == documents
    first, second = (yaml.safe_load(each["axolotl"]) for each in rounds[:2])
    assert first["datasets"] != second["datasets"] and Path(second["test_datasets"][0]["path"]).exists()


def test_trl_takes_a_step_on_calls_with_tokens_that_the_model_lacks(tokenize, loaders_oracle):
    template, added = (
        next(each for each in shipped_templates() if each.stem == "qwen2_5"),
        ["<tool_call>", "</tool_call>"],
    )
    talk = [
        *said("Add."),
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "content": "3"},
        *said("", "3")[1:],
    ]
    options = {"chat_template": template, "tokenizer_special_tokens": added, "append_eod": None, "tokenizer": SMOL}
    data = tokenize(write_jsonl("calls.jsonl", [{"messages": talk, "tools": [TOOL]}] * 2), chat=True, **options)
    code = """
        import os, transformers
        os.environ["HF_DATASETS_CACHE"] = "cache"
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=49_152, **sizes)).save_pretrained("m")
        exec(lines.replace('"run"', '"run", use_cpu=True, bf16=False, max_steps=1'), scope := {"model": "m"})
        loss, tokenizer = scope["trainer"].train().training_loss, scope["tokenizer"]
        result = loss, tokenizer.apply_chat_template(talk, tools)["input_ids"]
    """
    loss, right = loaders_oracle(code, lines=dasktok.info("out/data").trainers["TRL"], talk=talk, tools=[TOOL])
    assert 9 < loss < 12 and ids(data)[0] == right
    assert {49_152, 49_153} <= set(labels(data)[0])


def documents_of(batch):
    """As the model is told of them: by its positions if the batch is packed, or else by its attention mask."""
    for row, (tokens, own) in enumerate(zip(batch["input_ids"], batch["labels"], strict=True)):
        if "position_ids" in batch:
            bounds = [*np.flatnonzero(np.array(batch["position_ids"][row]) == 0), len(tokens)]
        else:
            bounds = [0, sum(batch["attention_mask"][row])]
        assert set(own[bounds[-1] :]) <= {-100}
        yield from ((tokens[start:stop], own[start:stop]) for start, stop in itertools.pairwise(bounds))


def test_streaming_and_litdata_give_back_the_tokens(tokenize, loaders_oracle):
    source = write_jsonl("in.jsonl", [*make_texts(60), "long " * 300])
    mds = tokenize(source, format="mds", output_prefix="mds", tokens_per_file=2000)
    lit = tokenize(source, format="litdata", output_prefix="lit", tokens_per_file=2000, validation=0.2)
    code = """
        import os, types
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        for unused in "vision", "text", "multimodal":  # they need torchvision, which is not installed
            sys.modules[f"streaming.{unused}"] = types.ModuleType(unused)
        import litdata, numpy as np, streaming

        samples = [sample["tokens"] for sample in streaming.LocalDataset("mds")]
        with streaming.MDSWriter(out="theirs", columns={"tokens": "ndarray:int32"}) as writer:
            for sample in samples[:first_shard]:
                writer.write({"tokens": sample})
        blocks = litdata.StreamingDataset("lit/train", item_loader=litdata.TokensLoader(block_size=16))
        result = samples, list(blocks)
    """
    first_shard = mds.manifest["outputs"][0]["documents"]
    samples, blocks = loaders_oracle(code, first_shard=first_shard)
    assert samples == ids(mds)
    assert Path("theirs/shard.00000.mds").read_bytes() == Path("mds/shard.00000.mds").read_bytes()
    chunks = [np.concatenate(list(dasktok.open(file))) for file in dasktok.info("lit").files]
    assert blocks == [block for each in chunks for block in each[: len(each) // 16 * 16].reshape(-1, 16).tolist()]
    assert len(chunks) > 1 and sum(map(len, chunks)) == lit.tokens


def test_nanogpt_learns_the_size_of_another_vocabulary(tokenize):
    data = tokenize(write_jsonl("in.jsonl", ["a"]), format="nanogpt")
    assert pickle.loads(Path("out/data/meta.pkl").read_bytes()) == {"vocab_size": data.manifest["recipe"]["vocab_size"]}
