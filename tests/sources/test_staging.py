import json
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

import dasktok
from dasktok.errors import InputError, StoreError
from dasktok.options import InputOptions
from dasktok.sources.resolution import resolve
from dasktok.sources.staged import staged_tokenizer
from dasktok.stores import store_for
from tests.sources.reading import jsonl
from tests.support.hub import TOKEN
from tests.support.jobs import GPT2, cli, digests, make_texts
from tests.support.servers import in_thread

TEXTS = make_texts(300)


def manifest(prefix):
    return json.loads(prefix.with_suffix(".manifest.json").read_text())


def test_a_gated_dataset_gives_the_same_output_from_the_hub_and_staged_offline(hub, small_flags, tmp_path):
    commit = hub.publish("tests/locked", {"a.jsonl": jsonl(*TEXTS[:99]), "b.jsonl": jsonl(*TEXTS[99:])}, gated=True)
    flags = ["--input", "tests/locked", "--split", "train[10:200]", "--workers", 1, *small_flags, "--output-prefix"]
    home = hub.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    online = home | {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"}
    offline, hub.limited = home | {"HF_HUB_OFFLINE": "1"}, {"b.jsonl": 1}

    assert "`dasktok stage`" in cli(*flags, "staged", env=offline, status=1).stderr
    direct = cli(*flags, "direct", env=online)
    assert "429" in direct.stderr
    assert "`dasktok stage`" in direct.stderr
    assert json.loads(cli("stage", *flags, "staged", "--json", env=online).stdout)["files"] == 2
    before = len(hub.requests)
    assert "using the copy of tests/locked made on" in cli(*flags, "staged", env=offline).stderr

    assert len(hub.requests) == before
    assert digests(tmp_path / "staged") == digests(tmp_path / "direct")
    first, second = manifest(tmp_path / "direct"), manifest(tmp_path / "staged")
    assert all(first[key] == second[key] for key in ("fingerprint", "inputs", "dataset"))
    assert (second["dataset"]["commit"], second["rows_read"]) == (commit, 190)
    assert {token for host, token in hub.tokens_seen if host.startswith("localhost")} == {None}
    assert TOKEN not in direct.stderr
    assert not any(TOKEN.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.fixture
def remote(hub, small_tokenizer, tmp_path):
    hub.publish("tests/web", {"a.jsonl": jsonl(*TEXTS)})
    url, folder = f"{hub.env['HF_ENDPOINT']}/datasets/tests/web/resolve/main/a.jsonl", tmp_path / "stage"
    options = {"tokenizer": small_tokenizer, "output_prefix": "out", "stage_dir": folder}
    return SimpleNamespace(
        name=url,
        url=f"{url}?key=secret",
        folder=folder,
        stage=lambda **more: dasktok.stage(f"{url}?key=secret", **options | more),
        copy=lambda: next(path for path in (folder / "files").iterdir() if not path.suffix),
    )


def test_a_staged_address_stays_the_source_and_keeps_no_secret(remote, tokenize, hub):
    remote.stage()
    before = len(hub.requests)
    data = tokenize(remote.url, stage_dir=remote.folder)
    assert (len(data), tuple(data.source(5))) == (300, (remote.name, 5))
    assert len(hub.requests) == before + 1  # to see that it has not changed
    assert not any(b"secret" in path.read_bytes() for path in remote.folder.rglob("*") if path.is_file())


def test_a_partial_download_goes_on_and_a_whole_one_is_kept(remote):
    size, copy = remote.stage().bytes, remote.copy()
    copy.with_suffix(".partial").write_bytes(copy.read_bytes()[:1000])
    copy.unlink()
    assert remote.stage().bytes_downloaded == size - 1000
    assert copy.read_bytes() == jsonl(*TEXTS)
    assert remote.stage().bytes_downloaded == 0


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data.replace(b"the", b"THE")])
def test_a_damaged_copy_is_refused_until_it_is_staged_again(remote, tokenize, damage):
    remote.stage()
    remote.copy().write_bytes(damage(remote.copy().read_bytes()))
    with pytest.raises(InputError, match="incomplete or damaged"):
        tokenize(remote.url, stage_dir=remote.folder)
    remote.stage()
    assert remote.copy().read_bytes() == jsonl(*TEXTS)


def test_too_little_space_is_refused_before_any_download(remote, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10))
    with pytest.raises(StoreError, match=r"^Staging needs .* free"):
        remote.stage()
    assert not (remote.folder / "files").exists()


def test_a_staged_tokenizer_needs_neither_the_hub_nor_its_cache(remote, reference, tmp_path):
    assert remote.stage(tokenizer=GPT2).tokenizer == GPT2
    flags = ["--input", remote.url, "--tokenizer", GPT2, "--stage-dir", remote.folder, "--workers", 1]
    nowhere = str(tmp_path / "empty")
    cli(*flags, "--output-prefix", "out", env={"HF_HUB_OFFLINE": "1", "HF_HOME": nowhere, "HF_HUB_CACHE": nowhere})
    assert dasktok.open("out")[7].tolist() == reference(TEXTS[7])["input_ids"]
    assert manifest(tmp_path / "out")["recipe"]["tokenizer"] == GPT2


def test_a_remote_benchmark_is_staged_too(remote, tokenize, hub, small_tokenizer):
    Path("rows.jsonl").write_bytes(jsonl("A clean text.", max(TEXTS, key=len)))
    options = {"decontaminate": remote.url, "stage_dir": remote.folder}
    assert dasktok.stage("rows.jsonl", tokenizer=small_tokenizer, output_prefix="out", **options).files == 1
    before = len(hub.requests)
    assert tokenize("rows.jsonl", **options).report.dropped == {"benchmark": 1}
    assert len(hub.requests) == before + 1


def is_copy_and_content(name, stage_dir):
    (file,) = resolve(InputOptions(paths=(name,), stage_dir=stage_dir)).files
    return bool(file.origin), store_for(file.url).read(file.url)


@pytest.mark.parametrize("by_address", [False, True])
def test_a_copy_is_used_only_while_its_source_is_the_same(hub, call, small_tokenizer, tmp_path, by_address):
    name, folder, old, new = "tests/moving", str(tmp_path / "stage"), jsonl("old"), jsonl("new")
    given = f"{hub.env['HF_ENDPOINT']}/datasets/{name}/resolve/main/a.jsonl" if by_address else name
    hub.publish(name, {"a.jsonl": old})
    call(dasktok.stage, given, tokenizer=small_tokenizer, output_prefix="out", stage_dir=folder)
    hub.publish(name, {"a.jsonl": old, "README.md": "Only this is new."})
    assert call(is_copy_and_content, given, folder) == (True, old)
    hub.publish(name, {"a.jsonl": new})
    assert call(is_copy_and_content, given, folder) == (False, new)


def test_a_copy_stands_in_for_a_server_that_is_down_but_not_for_a_file_that_is_gone(small_tokenizer, tmp_path):
    Path("a.jsonl").write_bytes(jsonl("old"))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with in_thread(ThreadingHTTPServer(("127.0.0.1", 0), handler)) as port:
        options = InputOptions(paths=(f"http://127.0.0.1:{port}/a.jsonl",), stage_dir="stage")
        dasktok.stage(options.paths[0], tokenizer=small_tokenizer, output_prefix="out", stage_dir="stage")
        Path("a.jsonl").unlink()
        with pytest.raises(InputError, match="does not exist"):
            resolve(options)
    assert Path(resolve(options).files[0].url).read_bytes() == jsonl("old")


def test_a_staged_tokenizer_gives_way_to_a_new_commit(remote, monkeypatch):
    remote.stage(tokenizer=GPT2)
    assert staged_tokenizer(str(remote.folder), GPT2)
    monkeypatch.setattr("huggingface_hub.model_info", lambda *_, **__: SimpleNamespace(sha="0" * 40))
    assert staged_tokenizer(str(remote.folder), GPT2) is None
