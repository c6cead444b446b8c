"""The package's imports point one way, as docs/architecture.md draws them."""

import ast
import graphlib
from pathlib import Path

import dasktok
from tests.support.jobs import cli

PACKAGE = Path(dasktok.__file__).parent
LAYERS = [
    {"__main__"},
    {"cli"},
    {"api"},
    {"recipe"},
    {"calling", "run"},
    {"pipeline"},
    {"stages"},
    {"dataset"},
    {"chat", "clusters", "engines", "sources"},
    {"workspace"},
    {"kernel"},
    {"tokenizers"},
    {"formats"},
    {"options"},
    {"stores"},
    {"display"},
    {"core"},
    {"errors", "version"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}
}


def imported(module):
    """The modules of dasktok that it imports anywhere, be it only for a type."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                if name.partition(".")[0] == "dasktok":
                    inner = name.partition(".")[2]
                    yield inner if inner in MODULES else inner.rpartition(".")[0]


def test_a_module_imports_only_from_its_own_package_and_from_layers_below():
    pairs = {(own.split(".")[0], other.split(".")[0]) for own in MODULES for other in imported(own)}
    assert [(own, other) for own, other in pairs if own != other and DEPTH.get(other, -1) <= DEPTH[own]] == []


def test_there_is_no_circle_of_imports_even_inside_a_package():
    graph = {module: set(imported(module)) for module in MODULES}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_importing_the_api_changes_no_variable_handler_or_warning_filter():
    script = """
import logging, os, warnings, numpy, urllib3, requests
state = lambda: (dict(os.environ), logging.root.handlers[:], warnings.filters[:])
before = state()
from dasktok import *
assert state() == before
"""
    cli(program=["-c", script])


def test_no_thread_pool_forgets_whose_accounts_to_use():
    """A plain pool's threads would use this process's variables. `stores.ThreadPool` takes the run's along."""
    users = {path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if "ThreadPoolExecutor" in path.read_text()}
    assert {str(path) for path in users if path.parts[0] != "clusters"} == {"stores/access.py"}
