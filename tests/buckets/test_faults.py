import pytest

from dasktok.errors import StoreError

REFUSED = {
    "a part": lambda request: request.query.get("partNumber") == "2",
    "the completion": lambda request: request.method == "POST" and "uploadId" in request.query,
}


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_store_that_fails_a_tenth_of_requests_gives_the_same_bytes(scheme, big_corpus, tokenize, request):
    bucket = request.getfixturevalue(scheme)
    source = big_corpus.put(bucket)
    bucket.proxy.fail(0.1, seed=1)
    tokenize(source, output_prefix=bucket.url("out/data"), partition_size=big_corpus.partition_size)

    assert len(set(bucket.proxy.faults)) >= 4
    assert bucket.digests("out/data") == big_corpus.digests
    assert bucket.keys("out/data.shards") == []
    assert bucket.open_uploads() == []


def test_a_worker_tries_a_failed_read_of_its_input_again(s3, small_corpus, tokenize):
    source, failed = small_corpus.put(s3), []

    def fail_the_first_read_within_a_file(request):
        is_within = not request.headers.get("range", "bytes=0-").startswith("bytes=0-")
        if request.path.endswith(".jsonl") and is_within and not failed:
            failed.append(request)
            return s3.proxy.rules.error(500, "InternalError")

    padded = b"\n" * 1_000_000 + small_corpus.files["01.jsonl"]  # more than is fetched to tell a file's kind
    s3.put("in/01.jsonl", padded)
    s3.proxy.intercept = fail_the_first_read_within_a_file
    assert len(tokenize(source, partition_size="600kB")) == len(small_corpus.texts)
    assert failed


@pytest.mark.parametrize(("scheme", "refused"), [("s3", "a part"), ("r2", "the completion")])
def test_a_failed_merge_leaves_no_file_and_no_open_upload(scheme, refused, big_corpus, tokenize, disk, request):
    bucket = request.getfixturevalue(scheme)
    denial = bucket.proxy.rules.error(403, "AccessDenied")
    bucket.proxy.intercept = lambda each: denial if each.path.endswith(".bin") and REFUSED[refused](each) else None
    options = {"output_prefix": bucket.url("data"), "partition_size": big_corpus.partition_size}
    with pytest.raises(StoreError, match=bucket.name):
        tokenize(big_corpus.put(disk), **options)

    assert bucket.open_uploads() == []
    assert bucket.keys("data_") == bucket.keys("data.manifest") == []

    bucket.proxy.intercept = None
    assert tokenize(disk.url("in"), **options).report.shards_written == 0
    assert bucket.digests("data") == big_corpus.digests
