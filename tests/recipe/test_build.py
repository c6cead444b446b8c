"""What a build makes, what it leaves alone, and what it refuses to replace."""

import json
import random
import shutil
from pathlib import Path

import pytest

import dasktok
from dasktok.errors import DasktokError, DatasetError, UsageError
from dasktok.recipe import build
from tests.recipe.conftest import rows
from tests.support.conversations import CHATML, make_conversations
from tests.support.jobs import cli, digests, write_jsonl

ALL = ["books", "code", "web", "main", "anneal"]


def reasons(result):
    return {name: result.datasets[name]["reason"] for name in result.built}


def test_a_build_equals_the_commands_and_a_second_does_nothing(project, tokenize, client):
    before, planned = project.times(), project.build(dry_run=True)
    assert planned.built == ALL and planned.datasets["books"]["estimate"]["documents"] == 60
    assert project.times() == before
    first = project.build()
    assert (first.built, first.fresh, len(first["books"]), first.datasets["web"]["dropped"]) == (
        ALL,
        [],
        60,
        {"where": 12},
    )

    tokenize(project.folder / "raw/books", output_prefix="hand/books", id_column="id")
    tokenize(
        project.folder / "raw/web",
        output_prefix="hand/web",
        id_column="id",
        where="score >= 1",
        dedup_against="hand/books",
    )
    dasktok.merge(
        ["hand/web", "hand/books"], output_prefix="hand/main", weights=[3, 1], train_tokens=600, client=client
    )
    assert digests("hand/main").items() < digests(project.folder / "tokens/main").items()

    before = project.times()
    second = cli(
        "build", project.path, "--json", "--cluster", "slurm", "--cores", 1, "--memory", "1GB", env={"PATH": ""}
    )
    assert [json.loads(second.stdout)[key] for key in ("built", "fresh")] == [[], ALL]
    assert project.times() == before and "Cluster" not in second.stderr


def test_only_what_is_stale_is_built_and_the_reason_is_given(project):
    assert project.build("main").built == ["books", "web", "main"]
    assert reasons(project.build()) == {"code": "it is new", "anneal": "it is new"}
    project.recipe["mixes"]["anneal"]["weights"]["code"] = 2
    assert reasons(project.build()) == {"anneal": "its `weights` changed"}
    write_jsonl(project.folder / "raw/code/b.jsonl", rows("more", 9, 7))
    assert reasons(project.build()) == {"code": "raw/code/b.jsonl is new", "anneal": "code has changed"}
    (project.folder / "tokens/books_text_document.idx").unlink()
    (project.folder / "tokens/main.card.md").unlink()
    assert reasons(project.build()) == {"books": "some of its files are missing"}
    assert (
        project.folder / "tokens/main.card.md"
    ).read_text() == f"{dasktok.info(project.folder / 'tokens/main', card=True)}\n"
    project.recipe["defaults"] |= {"partition_size": "1kB", "seed": 5}
    assert project.build().built == ["main", "anneal"]


def edit(project, chance, step):
    sources, mixes = project.recipe["sources"], project.recipe["mixes"]
    name, mix = chance.choice(list(sources)), mixes[chance.choice(list(mixes))]
    file = chance.choice(sorted((project.folder / "raw" / name).iterdir()))
    listed = project.folder / "ids.txt"
    chance.choice(
        [
            lambda: write_jsonl(file.with_name(f"{chance.choice('0z')}{step}.jsonl"), rows(name, 20, step)),
            lambda: write_jsonl(file.with_name(f"z{step}.jsonl"), [row | {"score": 0} for row in rows(name, 5, step)]),
            lambda: write_jsonl(file, rows(name, 70, -step)),
            lambda: file.touch(),
            lambda: sources[name].update(chance.choice([{"near_dedup": True}, {"shuffle": True}, {"min_length": 9}])),
            lambda: (listed.write_text(f"{name}-{step}\n{name}-1{step}\n"), sources[name].update(drop_ids="ids.txt")),
            lambda: mix["weights"].update({name: chance.randint(1, 4)}),
            lambda: mix.update(train_tokens=chance.randint(200, 600)),
            lambda: project.recipe["defaults"].update(chance.choice([{"seed": step}, {"decontaminate": "test.jsonl"}])),
            lambda: chance.choice(sorted((project.folder / "tokens").iterdir())).with_suffix(".idx").unlink(True),
        ]
    )()


@pytest.mark.parametrize("seed", range(3))
def test_after_any_edit_a_build_equals_one_from_nothing(project, seed):
    chance = random.Random(seed)
    project.recipe["defaults"]["max_epochs"] = 4
    project.build()
    for step in range(1, 5):
        for _ in range(chance.randint(1, 2)):
            edit(project, chance, step)
        planned, done = project.build(dry_run=True), project.build()
        assert (planned.built, planned.fresh) == (done.built, done.fresh)
        (clean := project.copy("clean", "tokens", "*.lock")).build()
        assert project.files() == clean.files()
        assert (project.folder / "corpus.lock").read_text() == (clean.folder / "corpus.lock").read_text()


def test_a_failed_source_costs_only_what_needs_it(project):
    bad = project.folder / "raw/code/a.jsonl"
    good = bad.read_text()
    for content in (good + "{oops\n", good * 2000 + "{oops\n"):  # found by the first look, and by a worker
        bad.write_text(content)
        with pytest.raises(DasktokError, match=r"(?s)1 failed, 1 skipped.*code failed: .*a.jsonl, line") as failure:
            project.build()
        result = failure.value.build
        assert (result.failed, result.skipped, result.built + result.fresh) == (
            ["code"],
            ["anneal"],
            ["books", "web", "main"],
        )
    printed = json.loads(
        cli("build", project.path, "--json", "--cluster", project.client.scheduler.address, status=1).stdout
    )
    assert (printed["failed"], printed["datasets"]["anneal"]["reason"]) == (["code"], "it needs code")
    bad.write_text(good)
    assert project.build().built == ["code", "anneal"]


def test_only_what_this_recipe_built_is_replaced(project, tokenize):
    books = project.folder / "tokens/books"
    tokenize(project.folder / "raw/code", output_prefix=books)
    with pytest.raises(DatasetError, match="this recipe did not build"):
        project.build()
    assert project.build(overwrite=True).built == ALL and project.build(overwrite=True).built == []

    other = project.copy("other", "tokens", "*.lock")
    other.recipe = project.recipe | {"output": str(project.folder / "tokens")}
    with pytest.raises(DatasetError, match="this recipe did not build"):
        other.build("books")

    dasktok.merge(books, output_prefix=books, min_length=20, overwrite=True, client=project.client)
    assert not books.with_suffix(".card.md").exists()
    with pytest.raises(DatasetError, match="this recipe did not build"):
        project.build()


def test_the_same_dataset_made_by_hand_is_fresh(project, tokenize):
    made = {"tokenizer": project.folder / "tokenizer.json", "eod_token": "<eod>", "id_column": "id"}
    tokenize(project.folder / "raw/books", output_prefix=project.folder / "tokens/books", **made)
    assert project.build().fresh == ["books"]
    assert project.build().fresh == ALL


def test_a_source_that_has_lost_a_file_is_refused_but_one_that_leaves_it_out_is_not(project):
    more = Path(write_jsonl(project.folder / "raw/books/b.jsonl", rows("more", 9, 7)))
    project.build("books")
    more.rename("b.jsonl")
    with pytest.raises(DatasetError, match=r"raw/books/b\.jsonl went into"):
        project.build("books")
    Path("b.jsonl").rename(more)
    project.recipe["sources"]["books"]["exclude"] = "b.*"
    assert len(project.build("books")["books"]) == 60


def test_paths_and_a_transform_start_at_the_recipes_folder(project, tokenize):
    for folder, code in (project.folder, "row['text'].upper()"), (Path(), "1 / 0"):
        (folder / "rules.py").write_text(f"def loud(row):\n    return {code}\n")
    shutil.copytree(project.folder / "raw/code", "raw/books")
    tokenize(write_jsonl("old.jsonl", ["BOOKS OLD"]), output_prefix=project.folder / "old/data")
    project.recipe["sources"] = {"books": {"input": "raw/books", "transform": "rules:loud"}}
    project.recipe["mixes"] = {"all": {"datasets": ["books", "old/data"]}}
    data = project.build()["all"]
    assert len(data) == 61 and all(data.text(n).startswith("BOOKS") for n in range(61))
    (project.folder / "rules.py").write_text("def loud(row):\n    return row['text'].title()\n")
    assert "`transform`: its code" in reasons(project.build())["books"]
    tokenize(write_jsonl("old.jsonl", ["new"]), output_prefix=project.folder / "old/data", overwrite=True)
    assert reasons(project.build()) == {"all": "old/data has changed"}


@pytest.mark.parametrize("left_out", [["tokens"], []])
def test_locked_gives_the_same_checksums_in_a_copy_and_names_what_changed(project, left_out, monkeypatch):
    monkeypatch.setattr(build, "READ_ON_THE_DRIVER", 10**9 * len(left_out))
    project.recipe["sources"]["code"]["format"] = "datatrove"
    project.recipe["sources"]["olmo"] = {"input": "raw/code", "format": "olmo"}
    project.build()
    lock = (project.folder / "corpus.lock").read_text()
    assert str(Path.cwd()) not in lock and "raw/web/a.jsonl" in lock
    copy = project.copy("copy", *left_out)
    file, before = copy.folder / "raw/web/a.jsonl", copy.files()
    text = file.read_text()
    file.write_text(text.replace("harbour", "HARBOUR", 1))
    with pytest.raises(DatasetError, match=r"raw/web/a\.jsonl has changed"):
        copy.build(locked=True)
    assert copy.files() == before
    file.write_text(text)
    assert len(copy.build(locked=True).built) == 6 and (copy.folder / "corpus.lock").read_text() == lock
    assert copy.files()["tokens/anneal_text_document.bin"] == project.files()["tokens/anneal_text_document.bin"]


def test_locked_refuses_other_options_and_publishes_no_other_checksums(project):
    with pytest.raises(DatasetError, match=r"needs .*corpus\.lock"):
        project.build(locked=True)
    (project.folder / "rules.py").write_text("def text(row):\n    return row['text']\n")
    project.recipe["sources"]["code"]["transform"] = "rules.py:text"
    project.build("code")
    before = project.files()
    (project.folder / "rules.py").write_text("def text(row):\n    return row['id'] + '!'\n")
    with pytest.raises(DasktokError, match=r"lock's checksums: code_text_document\.bin has changed"):
        project.build("code", locked=True)
    assert before.items() <= project.files().items()
    project.recipe["sources"]["code"]["shuffle"] = True
    with pytest.raises(DatasetError, match=r"(?s)does not have this dataset.*its option shuffle is new"):
        project.build(locked=True)


def test_locked_builds_the_locked_commit_of_a_dataset_on_the_hub(project, hub):
    def publish(text):
        return hub.publish("team/locked", {"train.jsonl": json.dumps({"text": text, "id": 1})})

    def built(*flags):
        shutil.rmtree(project.folder / "tokens", ignore_errors=True)
        cli("build", project.save(), "--workers", 1, *flags, env=hub.env)
        return dasktok.open(project.folder / "tokens/hub").text(0)

    project.recipe |= {"sources": {"hub": {"input": "team/locked"}}, "mixes": {}}
    commit = publish("first")
    assert built() == "first<eod>" and commit in (project.folder / "corpus.lock").read_text()
    publish("second")
    assert built("--locked") == "first<eod>"


def test_a_join_takes_no_draw_from_the_defaults(project):
    project.recipe["defaults"] |= {"max_epochs": 4, "train_tokens": 900}
    project.recipe["mixes"] = {"all": {"datasets": ["books", "code"]}}
    data = project.build("all")["all"]
    assert list(map(data.row_id, range(len(data)))) == [
        f"{name}-{at}" for name in ("books", "code") for at in range(60)
    ]


def test_a_mix_does_not_filter_again_what_its_datasets_have(project):
    (project.folder / "ids.txt").write_text("books-1\n")
    project.recipe["defaults"] |= {"min_length": 6, "max_length": 8, "drop_ids": "ids.txt"}
    project.recipe["mixes"] = {"all": {"datasets": ["books"]}}
    built = project.build("all")
    assert built["all"].tokens == built["books"].tokens and not built.datasets["all"]["listed"]
    project.recipe["sources"]["books"]["drop_ids"] = None
    assert project.build("all").datasets["all"]["dropped"]["listed"]


def test_a_dataset_of_the_recipe_is_not_taken_for_one_outside_it(project):
    project.build("books")
    project.recipe["mixes"] = {"all": {"datasets": ["tokens/books_text_document"]}}
    with pytest.raises(DasktokError, match="Name it `books`"):
        project.build()


def test_a_card_that_was_left_behind_is_replaced_and_names_no_machine(project):
    project.recipe["sources"]["code"]["strip"] = True  # of which the mix warns
    (project.folder / "tokens").mkdir()
    (card := project.folder / "tokens/anneal.card.md").write_text("of a dataset that was removed")
    project.build()
    assert "The recipes differ. tokens/web has" in card.read_text()


def test_locked_names_a_changed_input_of_a_dataset_that_is_fresh(project):
    file, lock = project.folder / "raw/books/a.jsonl", project.folder / "corpus.lock"
    project.build("books")
    committed = lock.read_text()
    file.write_text(file.read_text().replace('"score": 1', '"score": 2'))
    project.build("books")
    lock.write_text(committed)
    with pytest.raises(DatasetError, match=r"raw/books/a\.jsonl has changed"):
        project.build("books", locked=True)


def test_locked_builds_the_locked_commit_of_a_tokenizer_whose_end_token_has_changed(project):
    repository = Path("hub/models--team--words").absolute()
    offline = {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": "1"}

    def publish(commit, end):
        (folder := repository / "snapshots" / commit).mkdir(parents=True)
        shutil.copy(project.folder / "tokenizer.json", folder)
        (folder / "tokenizer_config.json").write_text(
            json.dumps({"eos_token": end, "tokenizer_class": "PreTrainedTokenizerFast"})
        )
        (folder / "config.json").write_text("{}")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs/main").write_text(commit)

    def end_id(*flags):
        shutil.rmtree(project.folder / "tokens", ignore_errors=True)
        cli("build", project.save(), "books", "--cluster", project.client.scheduler.address, *flags, env=offline)
        return dasktok.open(project.folder / "tokens/books")[0][-1]

    project.recipe["defaults"] |= {"tokenizer": "team/words", "tokenizer_from": "file", "eod_token": None}
    publish("a" * 40, "<eod>")
    locked = end_id()
    publish("b" * 40, "x")
    assert end_id("--locked") == locked != end_id()
    assert "b" * 40 in (project.folder / "corpus.lock").read_text()


def test_a_default_near_dedup_is_left_to_the_sources_if_they_are_conversations(project):
    write_jsonl(project.folder / "talks.jsonl", [{"messages": each} for each in make_conversations(9)])
    (project.folder / "t.jinja").write_text(CHATML)
    project.recipe["defaults"] = {
        "tokenizer": "tokenizer.json",
        "chat": True,
        "chat_template": "t.jinja",
        "near_dedup": True,
    }
    project.recipe |= {"sources": {"talks": {"input": "talks.jsonl"}}, "mixes": {"all": {"datasets": "talks"}}}
    assert project.build().built == ["talks", "all"]
    project.recipe["mixes"]["all"]["near_dedup"] = True
    with pytest.raises(UsageError, match="finished conversations"):
        project.build()
