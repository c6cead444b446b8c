"""`run_fastokens.py INPUT TOKENIZER_JSON PROCESSES`: read, parse and encode in plain processes, and write nothing.

It prints the seconds of the slowest, without start-up.
"""

import json
import multiprocessing
import os
import sys
import time

import msgspec


class Row(msgspec.Struct):
    text: str


def share(number: int, source: str, path: str, processes: int) -> float:
    os.environ["FASTOKENS_BPE_THREADS"] = "1"
    import fastokens

    with open(path, "rb") as file:
        engine = fastokens.Tokenizer.from_json_str(json.dumps({**json.load(file), "post_processor": None}))
    start, stop = (os.path.getsize(source) * edge // processes for edge in (number, number + 1))
    decode, began = msgspec.json.Decoder(Row).decode, time.perf_counter()
    with open(source, "rb", buffering=1 << 20) as rows:
        if rows.seek(start):
            rows.readline()
        while rows.tell() < stop:
            engine.encode_batch_flat([decode(line).text for line in rows.readlines(2_000_000)])
    return time.perf_counter() - began


if __name__ == "__main__":
    source, path, processes = sys.argv[1], sys.argv[2], int(sys.argv[3])
    with multiprocessing.Pool(processes) as pool:
        print(max(pool.starmap(share, [(number, source, path, processes) for number in range(processes)])))
