"""Outputs that lack something: a run falls back, or is refused before any work."""

import base64
import errno
import os
import zlib

import pytest

import dasktok
from dasktok.errors import StoreError, UsageError
from dasktok.stores import Access, intact, store_for
from tests.support.jobs import digests, make_texts, write_jsonl


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def joined(store, folder):
    pieces = [store.write(f"{folder}/{text}", [text.encode()]) for text in ("alpha", "b[e]", "gamma")]
    join = store.begin_join(f"{folder}/out[1]", 14, f"{folder}/scratch")
    parts = store.cut_join(join, pieces)
    receipts = [store.join_part(join, part) for part in parts]
    assert intact(pieces, parts, receipts) and not store.stat(join.target)
    store.commit_join(store.seal_join(join, receipts))
    return len(parts), store.read(join.target)


@pytest.mark.parametrize("told_by", ["its kind", "a refusal"])
def test_a_mounted_bucket_is_joined_from_start_to_end(told_by, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("dasktok.stores.disk.SMALLEST_PART", 4)
    monkeypatch.setattr("dasktok.stores.disk.write_at", refusing(errno.EINVAL))
    if told_by == "its kind":
        monkeypatch.setattr("dasktok.stores.disk._mounts", lambda: {"/": "fuse.gcsfuse"})
    else:

        def only_new(path, mode, buffering=-1):
            return refusing(errno.EPERM)() if "+" in mode else open(path, mode, buffering)

        monkeypatch.setattr("dasktok.stores.disk.open", only_new, raising=False)
    store_for("/").probe(f"{tmp_path}/probe")
    assert "joined by one worker" in caplog.text and os.listdir(tmp_path) == []
    assert joined(store_for("/"), tmp_path) == (1, b"alphab[e]gamma")


def test_an_output_that_cannot_rename_is_refused_before_any_work(tokenize, monkeypatch):
    source = write_jsonl("in.jsonl", ["a"])
    monkeypatch.setattr("dasktok.pipeline.Pipeline.run", None)
    monkeypatch.setattr("os.replace", refusing(errno.ENOSYS))
    with pytest.raises(StoreError, match=r"refuses to rename.*bucket's own address"):
        tokenize(source)


@pytest.mark.parametrize("manner", ["honours", "ignores", "refuses"])
def test_a_store_with_no_conditional_put_is_found_out(s3, manner):
    def answer(request):
        if manner != "honours" and request.headers.pop("if-none-match", None) and manner == "refuses":
            return s3.proxy.rules.error(501, "NotImplemented")

    s3.proxy.intercept, store = answer, store_for(s3.root)
    store.probe(s3.url("probe"))
    assert s3.keys() == []
    assert [store.create(s3.url("file"), data) for data in (b"1", b"2")] == [True, False]
    assert s3.get("file") == b"1"


def test_a_store_that_lists_whole_folders_only_is_globbed_and_cleaned(s3):
    def as_s3_express(request):
        if not (request.query.get("prefix") or "/").endswith("/"):
            return s3.proxy.rules.error(400, "InvalidRequest")

    urls = [s3.put(f"in/{name}", b"x") for name in ("part-1", "part-2", "other")]
    s3.proxy.intercept, store = as_s3_express, store_for(s3.root)
    assert [entry.url for entry in store.glob(s3.url("in/part-*"))] == urls[:2]
    store.begin_join(s3.url("in/out"), 1, s3.url("dead.join"))
    store.abandon_join(s3.put("dead.join", b'{"target": "%s"}' % s3.url("in/out").encode()))
    assert s3.open_uploads() == []


def test_a_store_that_refuses_md5_gets_a_crc(s3):
    def as_s3_express(request):
        if "content-md5" in request.headers:
            return s3.proxy.rules.error(501, "NotImplemented")

    # An account of its own gives a store of its own, so no other test meets what this one learns.
    with Access({"s3": {"key": "express", "secret": "express"}}).applied():
        s3.proxy.intercept, store = as_s3_express, store_for(s3.root)
        assert joined(store, s3.url("in")) == (1, b"alphab[e]gamma")
        store.delete(entry.url for entry in store.list(s3.url("in")))
    puts = [each for each in s3.proxy.requests if each.method == "PUT"]
    assert s3.keys() == [] and ["content-md5" in each.headers for each in puts] == [True] + [False] * (len(puts) - 1)
    assert base64.b64decode(puts[1].headers["x-amz-checksum-crc32"]) == zlib.crc32(b"alpha").to_bytes(4, "big")


@pytest.mark.parametrize("number", [errno.EPERM, errno.EXDEV])
def test_a_run_needs_no_hard_link_across_folders(tokenize, monkeypatch, number):
    source, link = write_jsonl("in.jsonl", make_texts(300)), os.link
    tokenize(source, output_prefix="right/data")

    def as_beegfs(old, new):
        return (link if os.path.dirname(old) == os.path.dirname(new) else refusing(number))(old, new)

    monkeypatch.setattr("os.link", as_beegfs)
    tokenize(source, partition_size="4kB")
    assert digests("out/data") == digests("right/data") and not os.path.exists("out/data.shards")


def test_any_file_system_joins_and_lists_under_the_names_that_it_was_given(tmp_path):
    store = store_for(folder := f"memory://{tmp_path.name}/deep")
    assert joined(store, folder) == (1, b"alphab[e]gamma")
    names = [f"{folder}/{name}" for name in ("alpha", "b[e]", "gamma", "out[1]")]
    assert [entry.url for entry in store.list(folder)] == [entry.url for entry in store.glob(f"{folder}/*")] == names
    store.delete(names)
    assert store.list(folder) == []


def test_memory_is_an_output_within_one_process(tokenize, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("distributed.comm.inproc.get_ip", lambda: "127.0.0.1")
    source, prefix = write_jsonl("in.jsonl", make_texts(300)), f"memory://{tmp_path.name}/data"
    with pytest.raises(UsageError, match="lives in this process"):
        tokenize(source, output_prefix=prefix)
    data = tokenize(source, output_prefix=prefix, client=None, partition_size="8kB")
    assert "joined by one worker" in capsys.readouterr().err
    assert [list(ids) for ids in data] == [list(ids) for ids in tokenize(source)] and dasktok.verify(prefix)
    stored = {entry.url.removeprefix(prefix) for entry in store_for(prefix).list(f"memory://{tmp_path.name}")}
    assert stored == {*digests("out/data"), ".manifest.json"}
