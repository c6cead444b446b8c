"""`run_datatrove.py INPUT_FOLDER OUTPUT_FOLDER TOKENIZER_JSON`: one task for each file, with EOS, unshuffled."""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer

if __name__ == "__main__":
    source, target, tokenizer = sys.argv[1:]
    write = DocumentTokenizer(
        target, tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>", shuffle_documents=False
    )
    tasks = len(os.listdir(source))
    LocalPipelineExecutor([JsonlReader(source), write], tasks=tasks, workers=tasks, logging_dir=f"{target}/logs").run()
