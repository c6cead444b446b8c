"""`run_datatrove.py INPUT_FOLDER OUTPUT_FOLDER TOKENIZER_JSON [dedup | minhash SEED [numbers]]`

It runs one task for each file, adds the EOS, and does not shuffle. With `numbers`, MinHash does not turn them into 0.
"""

import os
import sys

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer


def text_of(document: Document) -> str:
    return document.text


def run(name: str, *steps: object, tasks: int = 0) -> None:
    workers = len(os.listdir(source))
    logs = f"{target}/{name}-logs"
    LocalPipelineExecutor(list(steps), tasks=tasks or workers, workers=workers, logging_dir=logs).run()


if __name__ == "__main__":
    source, target, tokenizer, *dedup = sys.argv[1:]
    filters = []
    if dedup[:1] == ["minhash"]:
        from datatrove.pipeline.dedup import minhash
        from datatrove.pipeline.writers import JsonlWriter
        from datatrove.utils.text import TextNormConfig

        config = minhash.MinhashConfig(seed=int(dedup[1]), norm_config=TextNormConfig(norm_numbers=not dedup[2:]))
        run("sign", JsonlReader(source), minhash.MinhashDedupSignature(f"{target}/signatures", config))
        buckets = minhash.MinhashDedupBuckets(f"{target}/signatures", f"{target}/buckets", config=config)
        run("buckets", buckets, tasks=config.num_buckets)
        run("cluster", minhash.MinhashDedupCluster(f"{target}/buckets", f"{target}/copies", config), tasks=1)
        removed = JsonlWriter(f"{target}/removed", compression=None)
        filters.append(minhash.MinhashDedupFilter(f"{target}/copies", removed))
    elif dedup:
        from datatrove.pipeline.dedup import exact_dedup as exact

        config = exact.ExactDedupConfig(content_getter=text_of)
        run("hash", JsonlReader(source), exact.ExactDedupSignature(f"{target}/hashes", config, len(os.listdir(source))))
        run("find", exact.ExactFindDedups(f"{target}/hashes", f"{target}/copies", config))
        filters.append(exact.ExactDedupFilter(f"{target}/copies", config))
    options = {"tokenizer_name_or_path": tokenizer, "eos_token": "<|endoftext|>", "shuffle_documents": False}
    run("tokenize", JsonlReader(source), *filters, DocumentTokenizer(target, **options))
