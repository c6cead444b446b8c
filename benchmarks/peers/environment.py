"""A peer's own Python environment, since its pins need not agree with dasktok's."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.bench import WORK


def peer_python(name: str, requirements: Sequence[str]) -> Path:
    """The interpreter of an environment with these packages, made on first use."""
    folder = WORK / f"venv-{name}"
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    if not installed.exists() or installed.read_text().split() != list(requirements):
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", folder])
        subprocess.check_call([python, "-m", "pip", "--disable-pip-version-check", "install", "-q", *requirements])
        installed.write_text("\n".join(requirements))
    return python
