import hashlib
import json
import multiprocessing
import os
import random

import pytest

from dasktok.errors import StoreError
from dasktok.stores import Access, Denied, Missing, Piece, crc32, store_for

DATA = random.Random(0).randbytes(1 << 20)


def test_what_is_written_is_read_under_its_literal_name(bucket):
    store, url = store_for(bucket.root), bucket.url("a [1]+é?/b*")
    piece = store.write(url, [DATA[:10], memoryview(DATA[10:])])
    assert (piece, bucket.get("a [1]+é?/b*")) == (Piece(url, 0, len(DATA), crc32(DATA)), DATA)
    assert [store.read(url, 5, 9), store.read(url, len(DATA) - 2, 1 << 30)] == [DATA[5:9], DATA[-2:]]
    assert b"".join(store.stream(url, 7, chunk=1 << 16)) == DATA[7:]
    assert store.holds(piece) and not store.holds(Piece(url, 0, 5, crc32(DATA[:5])))
    assert store.read(store.write(bucket.url("empty"), []).url, 0, 10) == b""
    store.delete([url, bucket.url("never there")])
    assert (bucket.keys(), store.stat(url), store.holds(piece)) == (["empty"], None, False)


def test_listings_agree_with_stat_and_keep_to_their_folder(bucket):
    store = store_for(bucket.root)
    urls = [bucket.put(key, b"x") for key in ("in/a.jsonl", "in/deep/b.jsonl", "in2/c.jsonl", "in[2]/d")]
    listed = store.list(bucket.url("in"))
    assert listed == [store.stat(url) for url in urls[:2]] and len(bucket.proxy.requests) == 3
    assert store.stat(bucket.url("in")).is_folder and store.stat(bucket.url("i")) is None

    def matches(pattern):
        return [entry.url for entry in store.glob(bucket.url(pattern))]

    assert matches("in/*") == [urls[0], bucket.url("in/deep")]
    assert [matches("in/**/*.jsonl"), matches("in[2]/*"), matches("in[[]2]/*")] == [urls[:2], urls[2:3], urls[3:]]


def test_an_empty_folder_takes_one_request(s3):
    assert store_for(s3.root).list(s3.url("none")) == [] and len(s3.proxy.requests) == 1


def test_listing_is_paged(gs):
    urls = [gs.put(f"in/{number:02}", b"x") for number in range(45)]
    assert [entry.url for entry in store_for(gs.root).list(gs.url("in"))] == urls
    assert len(gs.proxy.requests) == 3


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_page_that_fails_is_asked_for_again_alone(scheme, request):
    bucket, failures = request.getfixturevalue(scheme), [503]
    urls = [bucket.put(f"in/{number:02}", b"x") for number in range(25)]

    def in_pages_that_fail(request):
        if scheme == "s3":
            request.target += "&max-keys=20"
        if failures and {"pageToken", "continuation-token"} & set(request.query):
            return bucket.proxy.rules.error(failures.pop(), "ServiceUnavailable")

    bucket.proxy.intercept = in_pages_that_fail
    assert [entry.url for entry in store_for(bucket.root).list(bucket.url("in"))] == urls
    assert (len(bucket.proxy.requests), failures) == (3, [])


def test_no_answer_comes_from_an_earlier_listing(bucket):
    store, url = store_for(bucket.root), bucket.put("in/a", b"x")
    for data in (b"xx", b"xxx"):
        before = store.list(bucket.url("in")), store.glob(bucket.url("in/*")), store.glob(url)
        bucket.put("in/a", data)
        after = store.list(bucket.url("in")), store.glob(bucket.url("in/*")), store.glob(url), [store.stat(url)]
        assert [entry.size for [entry] in (*before, *after)] == [len(data) - 1] * 3 + [len(data)] * 4


def test_a_glob_finds_folders_but_not_their_markers_in_one_request(bucket):
    store = store_for(bucket.root)
    _, *urls = (bucket.put(key, b"x") for key in ("in/a/", "in/a/1.txt", "in/b/2.txt"))
    assert [entry.url for entry in store.glob(bucket.url("in/*/**.txt"))] == urls and len(bucket.proxy.requests) == 1
    assert [entry.url for entry in store.glob(bucket.url("in/*/"))] == [bucket.url("in/a"), bucket.url("in/b")]
    assert [entry.url for entry in store.list(bucket.url("in/"))] == urls
    assert store.list(urls[0]) == store.glob(bucket.url("none")) == store.glob(bucket.url("none/*")) == []


@pytest.mark.parametrize("call", ["stat", "list", "read"])
def test_a_missing_bucket_is_not_a_missing_object(bucket, call):
    with pytest.raises(StoreError, match="no bucket named") as caught:
        getattr(store_for(bucket.root), call)(f"{bucket.root}-typo/file")
    assert not isinstance(caught.value, Missing)


def test_a_denial_is_not_retried(bucket, caplog):
    bucket.proxy.intercept = lambda _: bucket.proxy.rules.error(403, "AccessDenied")
    with pytest.raises(Denied, match=r"_PROFILE|gcloud"):
        store_for(bucket.root).list(bucket.url("in"))
    assert "Trying again" not in caplog.text


def test_a_public_bucket_is_read_though_it_refuses_the_account(s3):
    s3.client.put_object(Bucket=s3.name, Key="file", Body=b"open", ACL="public-read")
    refusal = s3.proxy.rules.error(403, "InvalidAccessKeyId")
    s3.proxy.intercept = lambda request: refusal if "authorization" in request.headers else None
    assert store_for(s3.root).read(s3.url("file")) == b"open"


def test_a_create_whose_answer_is_lost_still_wins(bucket):
    def lose_the_answer(request):
        bucket.proxy.intercept = None
        bucket.proxy.forward(request)
        return bucket.proxy.rules.error(500, "InternalError")

    bucket.proxy.intercept = lose_the_answer
    assert [store_for(bucket.root).create(bucket.url("f"), data) for data in (b"1", b"2", b"1")] == [True, False, False]


def test_reads_survive_faults_with_a_warning(bucket, caplog):
    store, url = store_for(bucket.root), bucket.put("file", DATA)
    bucket.proxy.fail(0.5)
    for _ in range(8):
        assert b"".join(store.stream(url, 3, chunk=1 << 16)) == store.read(url, 3) == DATA[3:]
        assert store.list(bucket.root) == [store.stat(url)]
    assert "Trying again" in caplog.text


def test_retries_come_to_an_end(bucket, monkeypatch):
    monkeypatch.setattr("dasktok.stores.failures.PATIENCE_SECONDS", 0.05)
    bucket.proxy.fail(1, kinds=["503"])
    with pytest.raises(StoreError, match=r"Cannot write .*file.* tries"):
        store_for(bucket.root).write(bucket.url("file"), [b"x"])
    assert bucket.keys() == []


def test_an_open_file_fetches_more_as_reading_goes_on(s3):
    with store_for(s3.root).open(s3.put("file", DATA), len(DATA)) as file:
        file.seek(-8, 2)
        assert (file.read(), file.tell()) == (DATA[-8:], len(DATA))
        file.seek(0)
        assert b"".join(iter(lambda: file.read(1000), b"")) == DATA
    assert len(s3.proxy.requests) <= 6


def test_a_version_is_the_bare_etag_or_the_generation(bucket):
    url = bucket.put("file#1", b"x")
    if url.startswith("gs"):
        wanted = json.loads(bucket._call("GET", f"/storage/v1/b/{bucket.name}/o/file%231"))["generation"]
    else:
        wanted = hashlib.md5(b"x").hexdigest()
    assert (store_for(url).stat(url).version, store_for(url).read(url)) == (wanted, b"x")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_reads_through_its_parents_view(bucket):
    view = store_for(bucket.root).view(bucket.put("file", b"abc"))
    assert view(0, 1) == b"a"
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(view(1, 2) != b"bc"), daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_an_address_that_never_answers_is_given_up_early(bucket, monkeypatch):
    monkeypatch.setattr("dasktok.stores.failures.FIRST_CONTACT_SECONDS", 0.05)
    monkeypatch.setattr("dasktok.stores.failures.PATIENCE_SECONDS", 1e9)
    with Access.fixed({"endpoint_url": "http://127.0.0.1:1"}, [bucket.root]).applied():
        store = store_for(bucket.root)
    with pytest.raises(StoreError, match="the connection failed"):
        store.list(bucket.root)
