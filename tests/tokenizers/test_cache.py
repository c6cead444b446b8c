"""A tokenizer is loaded and probed once, and never taken from the cache after anything has changed."""

import json
import os
import shutil
from pathlib import Path

import pytest

from dasktok.engines import choice, with_engine
from dasktok.kernel.loading import load as load_kernel
from dasktok.options import TextOptions
from dasktok.tokenizers import cache, load_tokenizer, loading
from tests.support.jobs import cli, make_texts, write_jsonl

SETTINGS = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<eod>"}


@pytest.fixture
def entries(tmp_path, monkeypatch):
    load_kernel()  # so that it is not compiled again
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "dasktok" / "tokenizers"


@pytest.fixture
def folder(small_tokenizer, entries):
    os.mkdir("model")
    shutil.copy(small_tokenizer, "model")
    Path("model/tokenizer_config.json").write_text(json.dumps(SETTINGS))
    return Path("model")


@pytest.fixture
def work(monkeypatch):
    """The slow steps that were taken."""
    steps = []

    def note(module, name):
        step = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: steps.append(name) or step(*arguments))

    note(loading, "_load")
    note(choice, "choose_engine")
    return steps


def load(name, format="megatron", **options):
    return with_engine(load_tokenizer(TextOptions(tokenizer=str(name), append_eod=True, **options), format), "auto")


def test_the_second_load_does_no_work_and_gives_the_same(folder, work):
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    first = load(folder)
    assert load(folder) == first and first.chat.templates and work == ["_load", "choose_engine"]


def test_a_changed_added_or_removed_file_is_seen_whatever_its_size_and_date(folder):
    settings = folder / "tokenizer_config.json"
    first, dates = load(folder), settings.stat()
    settings.write_text(json.dumps(SETTINGS | {"eos_token": "<end>"}))
    os.utime(settings, ns=(dates.st_atime_ns, dates.st_mtime_ns))
    assert settings.stat().st_size == dates.st_size and load(folder).recipe.eod_id != first.recipe.eod_id
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text("tools")
    assert load(folder).chat.templates == {"tool_use": "tools"}
    shutil.rmtree(folder / "additional_chat_templates")
    assert load(folder).chat.templates == {}


def test_a_file_that_changes_while_it_is_loaded_is_not_kept_under_its_new_content(folder, monkeypatch):
    def then_change(*arguments, original=loading._load):
        loaded = original(*arguments)
        (folder / "chat_template.jinja").write_text("new")
        return loaded

    monkeypatch.setattr(loading, "_load", then_change)
    assert [load(folder).chat.templates for _ in range(2)] == [{}, {"default": "new"}]


def test_other_options_and_other_libraries_have_entries_of_their_own(folder, work, monkeypatch):
    first = load(folder)
    assert load(folder, bos_token="<eod>").recipe.bos_id == first.recipe.eod_id
    assert load(folder, "olmo").recipe.drops_empty
    work.clear()
    monkeypatch.setattr(cache, "_version", lambda library: "99")
    monkeypatch.setattr(cache, "_software", cache._software.__wrapped__)
    assert load(folder) == first and work == ["_load", "choose_engine"]


def test_a_damaged_or_unwritable_cache_only_costs_time(folder, entries):
    first = load(folder)
    for entry in entries.iterdir():
        entry.write_bytes(entry.read_bytes().replace(b"<eod>", b"<bad>").replace(b"fast", b"fest"))
    assert load(folder) == first
    shutil.rmtree(entries)
    entries.write_text("in the way")
    assert load(folder) == first


def test_the_entries_that_were_used_longest_ago_make_room(entries, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 2500)
    for date, key in enumerate("ab"):
        cache.keep(key, bytes(1000))
        os.utime(entries / cache.name_of(key), (date, date))
    cache.recall("a", bytes)
    cache.keep("c", bytes(1000))
    assert [key for key in "abc" if cache.recall(key, bytes)] == ["a", "c"]


def loaded_from_hub(name):
    """Its end token, its templates, and whether it had to be built."""
    original, built = loading._load, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "_load", lambda *arguments: built.append(1) or original(*arguments))
        loaded = load(name)
    return loaded.recipe.eod_id, loaded.chat.templates, bool(built)


def test_a_hub_name_follows_the_hubs_newest_commit(hub, call, folder):
    files = {path.name: path.read_bytes() for path in folder.iterdir()} | {"chat_template.jinja": "old"}
    commit = hub.publish("tests/tokenizer", files)
    assert [call(loaded_from_hub, "tests/tokenizer") for _ in range(2)] == [
        (0, {"default": "old"}, built) for built in (True, False)
    ]
    next(Path(hub.env["HF_HOME"]).rglob(f"{commit}/chat_template.jinja")).unlink()
    assert call(loaded_from_hub, "tests/tokenizer") == (0, {"default": "old"}, True)
    hub.publish("tests/tokenizer", files | {"chat_template.jinja": "new"})
    assert call(loaded_from_hub, "tests/tokenizer") == (0, {"default": "new"}, True)


def test_a_second_run_never_imports_transformers(folder):
    load(folder, strip=False, add_special_tokens=True)
    flags = ["--input", write_jsonl("in.jsonl", make_texts(5)), "--tokenizer", folder, "--append-eod", "--workers", 1]
    imports = cli(*flags, "--output-prefix", "out", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " distributed\n" in imports and " transformers\n" not in imports
