import pickle
import re
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import xxhash

import dasktok
from dasktok import UsageError
from dasktok.core.order import Order
from tests.support.conversations import labels
from tests.support.jobs import cli, make_texts, write_jsonl

ROOT = Path(__file__).parents[2]
TEXTS = [*make_texts(40), "", *make_texts(40, 1)]


def window_of(row, count, seed):
    epoch, place = divmod(row, count)
    return Order(xxhash.xxh3_64_intdigest(f"{seed} {epoch}".encode()), count).positions(np.array([place]))[0]


@pytest.mark.parametrize("format", ["megatron", "parquet", "mds", "llmc"])
def test_batches_follow_the_definition_across_files_and_epochs(tokenize, format):
    data = tokenize(write_jsonl("in.jsonl", TEXTS), format=format, tokens_per_file=150)
    stream, count = np.concatenate(list(data)), (data.tokens - 1) // 200
    rows = np.repeat([data.source(n).row for n in range(len(data))], data.lengths())
    right = np.array([stream[n * 200 :][:201] for n in range(count)])
    assert np.array_equal(list(data.windows(200)), right) and len(data.windows(200)) == count

    windows = pickle.loads(pickle.dumps(data.windows(200, seed=7)))
    for step in 0, 1, 10**9:
        wanted = [window_of(6 * step + row, count, 7) for row in range(6)]
        for ranks in 1, 3:
            batch = np.concatenate([windows.batch(step, 6, rank=rank, world_size=ranks) for rank in range(ranks)])
            assert np.array_equal(batch, right[wanted]) and batch.dtype == np.int64
        sources = [[source.row for source in row] for row in windows.sources(step, 6)]
        assert sources == [np.unique(rows[n * 200 :][:201]).tolist() for n in wanted]
    first, second = np.split(windows.batch(0, 2 * count), 2)
    assert np.array_equal(list(windows), first) and np.array_equal(windows.epoch(1)[-1], second[-1])
    assert (
        sorted(first.tolist()) == sorted(second.tolist()) == sorted(right.tolist()) != first.tolist() != second.tolist()
    )


@pytest.mark.parametrize("format", ["olmo", "megatron-bridge"])
def test_a_mask_gives_labels(chats, format):
    data = chats("chats", format, rows=30, tokens_per_file=300)
    right, windows = np.concatenate(labels(data)), data.windows(50)
    assert windows.batch(0, len(windows))["labels"].tolist() == [
        right[n * 50 :][:51].tolist() for n in range(len(windows))
    ]
    assert np.array_equal(windows[3]["input_ids"], data.windows(50, labels=False)[3])
    assert np.array_equal(windows[3]["labels"], right[150:201])


def test_what_cannot_be_read_is_refused(tokenize):
    data = tokenize(write_jsonl("in.jsonl", TEXTS))
    windows = data.windows(data.tokens - 1)
    with pytest.raises(IndexError):
        windows[1]
    for call, message in [
        (lambda: data.windows(data.tokens), "the dataset has"),
        (lambda: data.windows(0), "`length`"),
        (lambda: windows.batch(-1, 4), "`step`"),
        (lambda: windows.batch(0, 4, world_size=3), "evenly by 3 ranks"),
        (lambda: windows.batch(0, 4, rank=2, world_size=2), "no rank 2"),
    ]:
        with pytest.raises(UsageError, match=message):
            call()
    tokenize(write_jsonl("other.jsonl", TEXTS[::-1]), overwrite=True)
    with pytest.raises(dasktok.DasktokError, match="was replaced"):
        windows[0]


def test_a_batchs_requests_to_a_bucket_are_in_flight_together(tokenize, s3):
    right = tokenize(write_jsonl("in.jsonl", TEXTS)).windows(16, seed=0).batch(3, 40)
    for file in Path("out").iterdir():
        s3.client.upload_file(str(file), s3.name, file.name)
    windows, arrived, together = dasktok.open(s3.url("data")).windows(16, seed=0), [], []
    s3.proxy.reset()

    def hold(request):  # until all have arrived, which they never would one after another
        if request.path.endswith(".bin"):
            arrived.append(deadline := arrived[0] if arrived else time.monotonic() + 15)
            while len(arrived) < 40 and time.monotonic() < deadline:
                time.sleep(0.02)
            together.append(len(arrived))

    s3.proxy.intercept = hold
    assert np.array_equal(windows.batch(3, 40), right)
    assert together == [40] * 40 and len(s3.proxy.requests) == 41  # and a look at the manifest


def test_the_example_resumes_on_other_ranks_with_the_same_batches(tokenize, oracle):
    data = tokenize(write_jsonl("in.jsonl", TEXTS))
    # PyTorch is only in the trainers' environment, and dasktok only in this one. Forks share the slow imports.
    code = """
        import contextlib, multiprocessing, os, runpy, sys
        import torch._dynamo
        sys.path += paths
        torch.set_num_threads(1)

        def train(steps, rank, ranks):
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(ranks), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
            os.environ["GLOO_SOCKET_IFNAME"], sys.argv = "lo", [example, "out/data", str(steps)]
            with open(f"{steps}-{rank}.log", "w") as log, contextlib.redirect_stdout(log):
                runpy.run_path(example)

        result, process = [], multiprocessing.get_context("fork").Process
        for steps, ranks in (4, 2), (8, 1):
            runs = [process(target=train, args=(steps, rank, ranks)) for rank in range(ranks)]
            for run in runs:
                run.start()
            for run in runs:
                run.join(120)
                result.append(run.exitcode)
                run.kill()
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    paths = [ROOT, Path(np.__file__).parents[1]]
    assert oracle(code, example=ROOT / "examples/train.py", paths=paths, port=port) == [0, 0, 0]
    printed = "".join(log.read_text() for log in sorted(Path().glob("*.log")))
    lines = re.findall(r"step (\d+) rank \d loss (\S+) rows \[(.*)\]", printed)
    seen = [[int(row) for step, _, rows in lines if int(step) == n for row in rows.split(",")] for n in range(8)]
    assert seen == [data.windows(64, seed=0).batch(step, 16).sum(axis=1).tolist() for step in range(8)]
    assert float(lines[-1][1]) < float(lines[0][1]) - 0.5


def test_windows_need_neither_torch_nor_dask(tokenize):
    tokenize(write_jsonl("in.jsonl", TEXTS))
    script = (
        "import dasktok, sys; dasktok.open('out/data').windows(8, seed=0)[0]; print({'torch', 'dask'} & {*sys.modules})"
    )
    assert cli(program=["-c", script]).stdout == "set()\n"
