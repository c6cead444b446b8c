"""The live view in JupyterLab itself, in one visit, as starting it takes long."""

import json
import os
import re
import secrets
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from playwright.sync_api import expect

from tests.support.jobs import make_texts, write_jsonl
from tests.support.slurm import wait_until

SUBMITTING = """import dasktok, os, time
here = os.getcwd()
def in_steps(row):
    while (number := row["text"].split()[0]) in ("400", "800") and not os.path.exists(here + "/" + number):
        time.sleep(0.05)
    return row["text"]
run = dasktok.submit("in.jsonl", output_prefix="out/web", transform=in_steps, partition_size="10kB",
    tokenizer={tokenizer!r}, workers=1)
runs = [*globals().get("runs", ()), run]"""
WAITING = "while not os.path.exists('400'):\n    time.sleep(0.05)\nprint(len(runs), 'calls,', len(set(runs)), 'run')"
KERNEL = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}


@pytest.fixture
def lab():
    """Gives the address of a notebook in JupyterLab."""
    token, runtime = secrets.token_hex(16), Path(os.environ["JUPYTER_RUNTIME_DIR"])
    flags = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.expose_app_in_browser=True"),
        *("--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | {"JUPYTER_TOKEN": token}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], env=env) as server:
        try:
            assert wait_until(lambda: any(path.stat().st_size for path in runtime.glob("jpserver-*.json")))
            url = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            yield lambda name: f"{url}lab/tree/{name}?token={token}"
        finally:
            server.terminate()


def test_the_view_moves_survives_a_second_run_of_its_cell_and_says_when_it_is_old(browser, lab, small_tokenizer):
    write_jsonl("in.jsonl", make_texts(1200))
    sources = SUBMITTING.format(tokenizer=small_tokenizer), WAITING
    nbformat.write(new_notebook(cells=list(map(new_code_cell, sources)), metadata=KERNEL), "run.ipynb")
    page = browser.new_page(viewport={"width": 1200, "height": 1200})
    page.on("dialog", lambda dialog: dialog.accept())
    submitting, waiting = (
        page.get_by_role("tabpanel", name="run.ipynb").locator(".jp-CodeCell").nth(n) for n in (0, 1)
    )
    bar, age = submitting.get_by_role("progressbar"), submitting.locator(".dtk-age")

    def command(name, **arguments):
        page.evaluate("([name, given]) => { jupyterapp.commands.execute(name, given) }", [name, arguments])

    def run_cell(cell, number):
        cell.locator(".cm-content").click()
        command("notebook:run-cell")
        expect(cell.locator(".jp-InputPrompt")).to_have_text(f"[{number}]:")

    page.goto(lab("run.ipynb"))
    expect(page.get_by_text(re.compile(r"\| Idle"))).to_be_visible()
    run_cell(submitting, 1)
    run_cell(submitting, 2)
    run_cell(waiting, "*")
    expect(bar).to_have_attribute("aria-valuenow", re.compile(r"^[23]\d\."))
    expect(submitting.get_by_role("link", name="Open the dashboard")).to_have_attribute(
        "href", re.compile(r"/dasktok\?token=")
    )
    expect(age).to_be_hidden()
    Path("400").touch()
    expect(waiting.locator(".jp-OutputArea")).to_have_text("2 calls, 1 run")
    expect(bar).to_have_attribute("aria-valuenow", re.compile(r"^[56]\d\."))

    command("docmanager:save")
    assert wait_until(lambda: "dtk-age" in Path("run.ipynb").read_text())
    page.reload()
    expect(age).to_be_visible()
    expect(age).to_contain_text(re.compile(r"as it was at \d{4}-.* Run this cell again"))
    saved = nbformat.read("run.ipynb", 4)
    run_cell(submitting, 4)
    Path("800").touch()
    expect(submitting.locator(".dtk-pill")).to_have_text("finished")
    expect(age).to_have_count(0)

    saved.cells[0].source = "# from a colleague"  # any change takes away a notebook's signature
    nbformat.write(saved, "untrusted.ipynb")
    command("docmanager:open", path="untrusted.ipynb", kernelPreference={"shouldStart": False})
    submitting = page.get_by_role("tabpanel", name="untrusted.ipynb").locator(".jp-CodeCell").first
    expect(submitting.locator(".dtk-age")).to_be_visible()
    assert submitting.locator(".jp-OutputArea style").count() == 0
    whole, done = (submitting.locator(each).bounding_box() for each in (".dtk-bar", ".dtk-bar > :last-child"))
    percent = float(re.search(r'aria-valuenow=\\"([\d.]+)', Path("untrusted.ipynb").read_text())[1])
    assert done["height"] >= 8 and 0 < percent < 100
    assert 100 * done["width"] / whole["width"] == pytest.approx(percent, abs=1)
    expect(submitting.locator(".dtk-bar > :last-child")).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    words = submitting.locator(".jp-OutputArea").inner_text().split()
    assert {"out/web", "documents", "tokens", "elapsed", "megatron"} <= set(words)
