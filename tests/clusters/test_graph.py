from distributed import get_task_stream

from tests.support.jobs import digests, make_texts, write_jsonl


def test_no_tokens_travel_between_workers_and_bars_have_plain_names(tokenize, client):
    client.run(lambda dask_worker: dask_worker.transfer_incoming_log.clear())
    source = write_jsonl("in.jsonl", make_texts(4000))
    client.run(lambda dask_worker: dask_worker.transfer_outgoing_log.clear())
    with get_task_stream(client) as stream:
        data = tokenize(source, partition_size="50kB")
    assert {task["key"][0].partition("-")[0] for task in stream.data} == {"tokenize", "index", "merge"}
    assert len({task["worker"] for task in stream.data}) == 2
    received = client.run(lambda dask_worker: list(dask_worker.transfer_incoming_log))
    assert list(received.values()) == [[], []]
    # All that leaves a worker is small records, on their way to the driver.
    sent = client.run(lambda dask_worker: [each["total"] for each in dask_worker.transfer_outgoing_log])
    assert 0 < sum(map(sum, sent.values())) < data.tokens * 2 / 10


def test_more_partitions_than_one_window(tokenize, monkeypatch):
    source = write_jsonl("in.jsonl", make_texts(300))
    tokenize(source, output_prefix="out/whole")
    monkeypatch.setattr("dasktok.clusters.executor.WINDOW", 4)
    assert tokenize(source, partition_size="1kB").report.shards_written > 20
    assert digests("out/data") == digests("out/whole")
