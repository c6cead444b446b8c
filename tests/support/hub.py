"""A hub on loopback, with just the routes that `datasets` and `huggingface_hub` ask for."""

import hashlib
import json
import multiprocessing
import os
import re
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from unittest.mock import patch
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

TOKEN = "hf_of_the_tests"
ROUTE = re.compile(
    r"(/api)?(/datasets|/models)?/(?P<name>[^/]+/[^/]+)"
    r"(/(?P<action>resolve|revision|tree|paths-info)/(?P<revision>[^/]+))?/?(?P<path>.*)"
)


@dataclass(frozen=True)
class Repository:
    files: dict
    commit: str
    gated: bool

    def entries(self):
        folders = {str(folder) for path in self.files for folder in PurePosixPath(path).parents} - {"."}
        return [{"type": "directory", "path": path, "size": 0, "oid": sha(path.encode())} for path in folders] + [
            {"type": "file", "path": path, "size": len(data), "oid": sha(data)} for path, data in self.files.items()
        ]


@dataclass
class Hub:
    # The clients read these once, at import: add them to the environment of a new process.
    # They redirect tokenizer downloads too, so give that process a tokenizer's folder.
    env: dict = field(default_factory=dict)
    repositories: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)
    tokens_seen: list = field(default_factory=list)  # (host, Authorization header)
    limited: dict = field(default_factory=dict)  # a piece of a path, and how many more such requests get a 429
    commits: dict = field(default_factory=dict)
    signature: int = 0  # raising it makes the addresses that were redirected to expire

    def publish(self, name, files, gated=False):
        """Serve `files` (path to bytes or text) as the dataset `name`, and return its commit."""
        files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        self.repositories[name] = Repository(files, sha(repr(files).encode()), gated)
        self.commits[self.repositories[name].commit] = self.repositories[name]
        return self.repositories[name].commit


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hub = Hub(
            {
                "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
                "HF_HOME": str(tmp_path_factory.mktemp("hf-home")),
                "HF_HUB_OFFLINE": "0",
                "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "HF_HUB_DISABLE_XET": "1",
                "HF_UPDATE_DOWNLOAD_COUNTS": "0",
                "no_proxy": "127.0.0.1,localhost",
            }
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.hub
        server.shutdown()


@pytest.fixture(scope="session")
def call(hub):
    """Calls a function in a process whose clients know only the tests' hub."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        with patch.dict(os.environ, hub.env):
            pool.submit(int).result()
        yield lambda function, *arguments, **options: pool.submit(function, *arguments, **options).result()


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.server.hub.requests.append((self.command, self.path))
        form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        hub, url = self.server.hub, urlsplit(self.path)
        hub.tokens_seen.append((self.headers["Host"], self.headers["Authorization"]))
        if url.query.startswith("signed") and url.query != f"signed{hub.signature}":
            return self.send(403, b"", {})
        for piece, left in hub.limited.items():
            if left and piece in self.path:
                hub.limited[piece] -= 1
                return self.send(429, b"", {"Retry-After": 0})
        route = ROUTE.fullmatch(url.path)
        repository = route and self.server.hub.repositories.get(route["name"])
        if not repository and "/datasets/" not in url.path and not self.headers["Authorization"]:
            # The real hub does not tell a stranger whether a private model of this name exists.
            # The client infers the code from a 401, but only for an https address.
            headers = {"X-Error-Message": "Invalid username or password.", "X-Error-Code": "RepoNotFound"}
            return self.send(401, b"", headers)
        if not repository:
            return self.refuse(404, "RepoNotFound")
        repository = hub.commits.get(route["revision"], repository)
        if route["revision"] not in (None, "main", repository.commit):
            return self.refuse(404, "RevisionNotFound")
        path = unquote(route["path"])
        match route["action"]:
            case "resolve":
                self.send_file(repository, path)
            case "tree":
                self.send_tree(repository, path, recursive="recursive=true" in url.query.lower())
            case "paths-info":
                self.send_json([entry for entry in repository.entries() if entry["path"] in form["paths"]])
            case _:
                siblings = [{"rfilename": name} for name in repository.files]
                self.send_json({"id": route["name"], "sha": repository.commit, "siblings": siblings})

    do_GET = do_HEAD = do_POST = answer

    def send_file(self, repository, path):
        if repository.gated and "?signed" not in self.path:
            if self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.refuse(401, "GatedRepo")
            if path.endswith(".parquet") or (self.command == "GET" and path.endswith(".jsonl")):
                # Data comes from another host, as on the real hub.
                address = f"http://localhost:{self.server.server_port}{self.path}?signed{self.server.hub.signature}"
                return self.send(302, b"", {"Location": address})
        if path not in repository.files:
            return self.refuse(404, "EntryNotFound")
        data = repository.files[path]
        headers = {"X-Repo-Commit": repository.commit, "ETag": f'"{sha(data)}"'}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.send(200, data, headers)
        start = int(wanted[1])
        if start >= len(data):
            return self.send(416, b"", headers)
        part = data[start : int(wanted[2] or len(data)) + 1]
        self.send(206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"})

    def send_tree(self, repository, folder, recursive):
        prefix = f"{folder}/" if folder else ""
        below = [entry for entry in repository.entries() if entry["path"].startswith(prefix)]
        if not below:
            return self.refuse(404, "EntryNotFound")
        self.send_json([entry for entry in below if recursive or "/" not in entry["path"].removeprefix(prefix)])

    def refuse(self, status, code):
        self.send(status, b"", {"X-Error-Code": code})

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *arguments):
        """Requests go to `Hub.requests`, not to stderr."""


def sha(data):
    return hashlib.sha1(data).hexdigest()
