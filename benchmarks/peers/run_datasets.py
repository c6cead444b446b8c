"""`run_datasets.py INPUT CACHE TOKENIZER`: `datasets.map` on two processes. It prints the seconds of the map alone."""

import sys
import time

import datasets
from transformers import AutoTokenizer

if __name__ == "__main__":
    source, cache, name = sys.argv[1:]
    rows, tokenizer = datasets.Dataset.from_json(source, cache_dir=cache), AutoTokenizer.from_pretrained(name)

    def encode(batch: dict) -> dict:
        encoded = tokenizer(batch["text"], return_attention_mask=False, verbose=False).input_ids
        return {"ids": [[*ids, tokenizer.eos_token_id] for ids in encoded]}

    began = time.perf_counter()
    rows.map(encode, batched=True, num_proc=2, remove_columns=rows.column_names)
    print(time.perf_counter() - began)
