import math
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from tests.support.conversations import SMOL
from tests.support.jobs import GPT2, make_texts, write_jsonl
from tests.support.slurm import wait_until

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def executed(notebook):
    """What each code cell shows at the end."""
    NotebookClient(notebook, timeout=120, kernel_name="python3").execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [out for cell in cells for out in cell.outputs if "Traceback" in out.get("text", "")]
    return ["".join(map(shown_by, cell.outputs)) for cell in cells]


def shown_by(output):
    return output.get("text") or "\n".join(output.get("traceback") or output.data.values())


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.name)
def test_notebooks_are_kept_without_outputs(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in nbformat.read(path, 4).cells)


def test_the_spike_notebook_leads_to_the_bad_row():
    *_, batch, rows = executed(nbformat.read(NOTEBOOKS / "spike.ipynb", 4))
    assert "accept cookies" in batch and "row 217, id page-217</b>" in batch
    assert set(re.findall(r"row (\d+), id", rows)) == {"217"} and "pages.jsonl" in rows


def test_the_quick_start_runs_from_top_to_bottom_with_nothing_on_stderr():
    _, view, *_, verdict = executed(notebook := nbformat.read(NOTEBOOKS / "quick-start.ipynb", 4))
    assert ">finished<" in view and "demo/python" in verdict
    assert not [out for cell in notebook.cells for out in cell.get("outputs", ()) if out.get("name") == "stderr"]


def test_the_hpc_notebook_runs_on_slurm_with_one_cell_edited(slurm, monkeypatch):
    for name, value in slurm.env.items():
        monkeypatch.setenv(name, value)
    write_jsonl("in.jsonl", make_texts(2000))
    job = {"input": "in.jsonl", "tokenizer": GPT2, "append_eod": True, "output_prefix": "out/web", "stage_dir": "kept"}
    notebook = nbformat.read(NOTEBOOKS / "hpc.ipynb", 4)
    (edited,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    edited.source += f"\njob = {job!r}\nresources |= dict(jobs=1, cores=1, memory='2GiB', interface='lo')"
    shown = executed(notebook)
    (view,) = (html for html in shown if "slurm, 1 job" in html and "progressbar" in html)
    assert ">finished<" in view and ">2,000</b>" in view and "died" not in view
    assert wait_until(lambda: not slurm.jobs())


def test_runs_keep_to_their_cells_an_interrupt_stops_only_the_one_that_blocks_and_errors_are_short(small_tokenizer):
    for name in ("behind", "blocking"):
        write_jsonl(f"{name}.jsonl", make_texts(300))
    cells = [
        f"""import dasktok, os, pathlib, signal, time
gate, kernel = pathlib.Path("gate").absolute(), os.getpid()
def held(row):
    while not gate.exists():
        time.sleep(0.05)
    return row["text"]
def interrupting(row):
    if row["text"].startswith("250 ") and not gate.exists():
        time.sleep(0.5)
        os.killpg(os.getpgid(kernel), signal.SIGINT)  # as Jupyter does
        held(row)
    return row["text"]
assert os.getpgrp() == kernel
cluster = dasktok.cluster("local", workers=2)
cluster.client.wait_for_workers(2)
job = dict(tokenizer={small_tokenizer!r}, cluster=cluster)
workers = cluster.client.nthreads()""",
        "run = dasktok.submit('blocking.jsonl', output_prefix='a', **job)\nrun.result()\nrun",
        """again = lambda: dasktok.tokenize("blocking.jsonl", output_prefix="b", transform=interrupting,
    partition_size="4kB", **job)
again()""",
        "run = dasktok.submit('behind.jsonl', output_prefix='c', transform=held, **job)",
        "gate.touch()\nreused = again().report.shards_reused",
        "assert reused and len(run.result()) == 300 and cluster.client.nthreads() == workers\ncluster.close()",
        "dasktok.tokenize('behind.jsonl', tokenizer='./wrong', output_prefix='d')",
    ]
    notebook = new_notebook(cells=list(map(new_code_cell, cells)))
    notebook.cells[2].metadata.tags = notebook.cells[-1].metadata.tags = ["raises-exception"]
    _, once, interrupted, behind, resumed, last, _ = executed(notebook)
    assert interrupted.endswith("Interrupted. Finished work is kept: run the same call again to go on.")
    (line,) = notebook.cells[-1].outputs[-1].traceback
    assert line.endswith(": `tokenizer` ./wrong: there is no such file or folder.")
    assert once.count('class="dtk-pill"') == 1 and ">cancelled<" in interrupted and not last
    assert ">finished<" in behind and "behind.jsonl" in behind and "blocking.jsonl" not in behind
    assert "reused" in resumed and "blocking.jsonl" in resumed and "behind.jsonl" not in resumed


def test_the_fine_tuning_notebook_reaches_a_training_step(loaders_oracle, monkeypatch):
    """Its last cell runs where TRL is, on a tiny model with the same tokenizer."""
    Path("examples").symlink_to(NOTEBOOKS.parent / "examples")
    Path("notebooks").mkdir()
    monkeypatch.chdir("notebooks")
    monkeypatch.setenv("HF_DATASETS_CACHE", "cache")
    notebook = nbformat.read(NOTEBOOKS / "fine-tuning.ipynb", 4)
    training = notebook.cells.pop().source
    _, document, info = executed(notebook)
    assert re.search(r"<span[^>]*>⟦.*im_end.*⟧</span>", document) and "% full" in info
    shrinking = """import transformers as t
config = t.AutoConfig.from_pretrained(model, num_hidden_layers=1, hidden_size=36, head_dim=4, intermediate_size=8)
t.AutoTokenizer.from_pretrained(model).save_pretrained(model := "tiny")
t.AutoModelForCausalLM.from_config(config).save_pretrained(model)"""
    loss = loaders_oracle(f"{shrinking}\n{training}\nresult = step.training_loss", model=SMOL)
    assert loss == pytest.approx(math.log(49_152), rel=0.05)  # that of a model that knows nothing


def test_the_example_recipe_builds_in_a_notebook_with_one_view():
    shutil.copytree(NOTEBOOKS.parent / "examples", "examples", ignore=shutil.ignore_patterns("tokens"))
    code = [
        "import dasktok",
        "dasktok.build('examples/corpus.yaml', locked=True, workers=1)",
        "dasktok.info('examples/tokens/web')",
    ]
    _, view, info = executed(new_notebook(cells=list(map(new_code_cell, code))))
    assert view.count("dtk-built-dataset") == 5 and view.count("progressbar") == 1 and ">finished<" in view
    assert "1 near duplicate dropped" in info and "│" in info
