import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dasktok.stores import Missing, redacted, store_for

DATA = bytes(range(256)) * 100


class Handler(BaseHTTPRequestHandler):
    """The path says how to serve the file."""

    def do_GET(self):
        manner, body = self.path[1:].partition("?")[0], DATA
        if failure := self.server.failures and self.server.failures.pop():
            return self.send_error(failure)
        ranged = manner == "ranges" and "Range" in self.headers
        self.send_response(206 if ranged else 200)
        if ranged:
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            body = DATA[int(first) : int(last or len(DATA)) + 1][:5000]
            self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(DATA)}")
        if manner != "no-size":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.failures, server.url = [], f"http://me:hush@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("manner", ["ranges", "no-ranges", "no-size"])
def test_any_server_gives_the_size_and_the_range(server, manner):
    store, url = store_for(server.url), f"{server.url}/{manner}"
    assert (store.stat(url).size, store.read(url, 300, 700)) == (len(DATA), DATA[300:700])
    assert b"".join(store.stream(url, 1000, chunk=512)) == DATA[1000:]


def test_no_message_shows_a_secret(server, caplog):
    server.failures, url = [404, 503], f"{server.url}/ranges?token=hush"
    with pytest.raises(Missing) as caught:
        store_for(url).read(url)
    assert redacted(url) == f"http://127.0.0.1:{server.server_port}/ranges"
    assert all(redacted(url) in text and "hush" not in text for text in (caplog.text, str(caught.value)))
