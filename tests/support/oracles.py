"""The trainers' own readers, run in the environment that `make oracles` builds for them."""

import json
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest

PYTHON = Path(__file__).parents[2] / ".venv-oracles" / "bin" / "python"

RUNNER = """
import json, sys
request = json.load(sys.stdin)
scope = request["arguments"]
exec(request["code"], scope)
if "result" in scope:
    print("\\n" + json.dumps(scope["result"], default=lambda array: array.tolist()))
"""


@pytest.fixture(scope="session")
def oracle():
    """Run code with the keyword arguments as its variables; paths arrive as strings.

    The answer is its variable `result` (arrays become lists), or else the JSON on the last line that it prints:

        oracle("result = a + 1", a=2) == 3
    """
    if not PYTHON.exists():
        pytest.skip("the trainers' packages are not installed: make oracles")

    def run(code, **arguments):
        request = json.dumps({"code": dedent(code), "arguments": arguments}, default=str)
        done = subprocess.run([PYTHON, "-I", "-c", RUNNER], input=request, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run
