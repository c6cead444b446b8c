"""The fast engine, for every family of tokenizer on its allow-list. Its loops are in `dasktok.kernel`."""
