"""The trainers' own readers, run in the environment that `make oracles` builds for them."""

import json
import os
import signal
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

from benchmarks.makers import FOLDER, MAKERS

PYTHON = Path(__file__).parents[2] / ".venv-oracles" / "bin" / "python"
LOADERS = PYTHON.parents[1] / "loaders"
TRAINERS = PYTHON.parents[1] / "trainers"
MEGATRON_PYTHON = PYTHON.parents[1] / "megatron" / "bin" / "python"

SERVER = Path(__file__).with_name("oracle_server.py")
SLOW_IMPORTS = ("torch._dynamo", "transformers.modeling_utils", "megatron.core.datasets.gpt_dataset")


@pytest.fixture(scope="session")
def oracle(tmp_path_factory):
    """Run code with the keyword arguments as its variables; paths arrive as strings.

    The answer is its variable `result` (arrays become lists):

        oracle("result = a + 1", a=2) == 3
    """
    yield from _serving(PYTHON, tmp_path_factory.mktemp("oracle"), LOADERS, *SLOW_IMPORTS)


@pytest.fixture(scope="session")
def megatron_oracle(tmp_path_factory):
    """The same, where the newest megatron-core and Megatron Bridge are, without PyTorch."""
    yield from _serving(MEGATRON_PYTHON, tmp_path_factory.mktemp("oracle"), MEGATRON_PYTHON.parent)


@pytest.fixture(scope="session")
def loaders_oracle(oracle):
    """The same as `oracle`, with TRL, litdata and mosaicml-streaming too."""
    if not (LOADERS / "installed").exists():
        pytest.skip("TRL, litdata and mosaicml-streaming are not installed: make oracles")
    return oracle


@pytest.fixture(scope="session")
def trainers():
    """The folder that holds the packages of Megatron-Bridge and litgpt, without what they depend on."""
    if not (TRAINERS / "installed").exists():
        pytest.skip("Megatron-Bridge and litgpt are not installed: make oracles")
    return TRAINERS


@pytest.fixture(scope="session")
def makers():
    """The path of each maker's own vocabulary."""
    if not (FOLDER / "installed").exists():
        pytest.skip("the makers' vocabularies are not installed: make oracles")
    return MAKERS


def _serving(python, folder, *arguments):
    if not python.exists():
        pytest.skip("the trainers' packages are not installed: make oracles")
    log, result = folder / "log", folder / "result"

    def run(code, **arguments):
        places = {"folder": os.getcwd(), "variables": dict(os.environ), "log": log, "result": result}
        request = json.dumps({"code": dedent(code), "arguments": arguments, **places}, default=str)
        print(request, file=server.stdin, flush=True)
        assert server.stdout.readline() == "0\n", log.read_text()
        return json.loads(result.read_text())

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-I", SERVER, *arguments], **pipes, start_new_session=True) as server:
        try:
            yield run
        finally:
            os.killpg(server.pid, signal.SIGKILL)
