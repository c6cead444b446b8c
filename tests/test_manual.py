"""The manual is true: its commands run, its links lead somewhere, and its reference is current."""

import re
import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import dasktok
from dasktok.cli.parser import parse
from tests.dataset.inspect.test_olmo import save, state
from tests.support.jobs import GPT2, make_texts, write_jsonl
from tools import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These need a bucket, a queue, a dataset on the hub or a trainer. Such a command is only parsed.
NEEDS_MORE = re.compile(r"://|slurm|srun|SLURM|--dataset-config|--split |FLAGS|import datasets")
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}<eod>{% endfor %}{{ 'assistant: ' * add_generation_prompt }}"
)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, client, small_tokenizer):
    """A folder with the inputs and datasets that the pages name. A tokenizer's hub name is a small local folder."""
    from transformers import PreTrainedTokenizerFast

    folder = tmp_path_factory.mktemp("manual")
    for name in (GPT2, "HuggingFaceTB/SmolLM2-135M-Instruct"):
        tokenizer = PreTrainedTokenizerFast(tokenizer_file=small_tokenizer, eos_token="<eod>", chat_template=TEMPLATE)
        tokenizer.save_pretrained(folder / name)
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("tokens"))
    shutil.copytree(folder / GPT2, folder / "examples" / GPT2)
    for seed, name in enumerate(["web", "books"]):
        source = write_jsonl(folder / "corpus" / f"{name}.jsonl", make_texts(2000, seed))
        with pa.CompressedOutputStream(folder / "corpus" / f"{name}-more.jsonl.zst", "zstd") as packed:
            packed.write(Path(source).read_bytes())
        job = {"tokenizer": folder / GPT2, "append_eod": True, "client": client}
        dasktok.tokenize(source, output_prefix=folder / "out" / name, **job)
    return folder


def commands(block):
    """The words of each line, less any comment."""
    return filter(None, (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()))


def run_shell(block, monkeypatch):
    for words in commands(block):
        if words[0] == "export":
            for variable in words[1:]:
                monkeypatch.setenv(*variable.split("=", 1))
        elif words[0].startswith("--"):  # flags to add to a command
            parse(words)
        elif "dasktok" in words and words[0] not in ("pip", "cd"):
            arguments = words[words.index("dasktok") + 1 :]
            command, given = parse([word for word in arguments if word != "FLAGS..."])
            assert NEEDS_MORE.search(" ".join(words)) or command(given) == 0, words


# The commands of mixing.md have a test of their own, which also checks their results.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```" in page.read_text() and page.stem != "mixing"], ids=lambda page: page.name
)
def test_a_pages_commands_run(page, stand_ins, client, monkeypatch):
    shutil.copytree(stand_ins, ".", dirs_exist_ok=True)
    data = {"paths": [str(Path("out/web_text_document.bin").absolute())]}
    config = {"seed": 1, "global_train_batch_size": 2, "max_duration": 2000, "model": {"max_sequence_length": 16}}
    save("step0", config | {"data": data}, state(0, 0))
    Path("runs").mkdir()
    Path("run").rename("runs/olmo-1b")
    monkeypatch.setenv("DASKTOK_CLUSTER", client.scheduler.address)
    for language, block in BLOCK.findall(page.read_text()):
        if language == "sh":
            run_shell(block, monkeypatch)
        elif language == "yaml" and block.startswith("output:"):
            assert block == Path("examples/corpus.yaml").read_text()
        elif language == "yaml":
            Path("dasktok.yaml").write_text(block)
        elif language == "python":
            code = compile(block, page.name, "exec")
            if block.startswith("import") and not NEEDS_MORE.search(block):  # without imports, it is a fragment
                with client.as_current():
                    exec(code, {"__name__": "__main__"})


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken, linked = [], set()
    for page in [*PAGES, *ROOT.glob("notebooks/*.ipynb")]:
        for path, anchor in re.findall(r"\]\((?!\w+:)([\w./-]*)(?:#([\w-]+))?\)", BLOCK.sub("", page.read_text())):
            linked.add(target := (page.parent / path).resolve() if path else page)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
    assert set(PAGES[1:]) <= linked


def test_the_reference_is_current():
    assert (ROOT / "docs" / "reference.md").read_text() == reference.page() + "\n", "Run `make docs`."
