"""A loopback proxy that counts, delays and fails requests, and lets a rule answer in the server's place."""

import http.client
import random
import socket
import struct
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

# The last three strike after the request has taken effect.
FAULTS = ("500", "503", "throttle", "reset", "short body", "late 500", "late reset")
HOP_BY_HOP = {"connection", "expect", "keep-alive", "transfer-encoding"}


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes = b""

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


class Rules:
    """What a provider does that its emulator does not."""

    throttled = 429

    def answer(self, request, forward):
        return forward(request)

    def error(self, status, code):
        return Response(status, code.encode())


class Proxy(ThreadingHTTPServer):
    """`intercept`, if set, sees each request first: it returns a Response, or None to let the request through."""

    request_queue_size = 256

    def __init__(self, upstream_port, rules=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.rules = upstream_port, rules or Rules()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def reset(self):
        self.requests, self.faults = [], []  # requests are kept without their bodies
        self.latency, self.intercept = 0.0, None
        self.fail(0)

    def fail(self, share, seed=0, kinds=FAULTS):
        self._share, self._chance, self._kinds = share, random.Random(seed), kinds

    def draw_fault(self):
        if self._chance.random() >= self._share:
            return None
        self.faults.append(fault := self._chance.choice(self._kinds))
        return fault

    def respond(self, request, fault):
        if fault == "500":
            return self.rules.error(500, "InternalError")
        if fault == "503":
            return self.rules.error(503, "ServiceUnavailable")
        if fault == "throttle":
            return self.rules.error(self.rules.throttled, "SlowDown")
        response = (self.intercept and self.intercept(request)) or self.rules.answer(request, self.forward)
        return self.rules.error(500, "InternalError") if fault == "late 500" else response

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream_port, timeout=60)
        headers = {name: value for name, value in request.headers.items() if name not in HOP_BY_HOP}
        if request.body:
            headers["content-length"] = str(len(request.body))
        try:
            connection.request(request.method, request.target, request.body or None, headers)
            answer = connection.getresponse()
            return Response(answer.status, answer.read(), {name.lower(): value for name, value in answer.getheaders()})
        finally:
            connection.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def relay(self):
        proxy, headers = self.server, {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self._read_body())
        proxy.requests.append(Request(self.command, self.path, headers))
        time.sleep(proxy.latency)
        fault = proxy.draw_fault()
        response = None if fault == "reset" else proxy.respond(request, fault)
        if fault in ("reset", "late reset"):
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()
            self.close_connection = True
        else:
            self._send(response, cut=fault == "short body")

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = relay

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self._read(int(self.headers.get("content-length", 0)))
        chunks = []
        while length := int(self.rfile.readline(), 16):
            chunks.append(self._read(length + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _read(self, length):
        if len(data := self.rfile.read(length)) < length:
            raise ConnectionError("the client went away, and half a request must not take effect")
        return data

    def _send(self, response, cut):
        body = b"" if self.command == "HEAD" else response.body
        headers = {name: value for name, value in response.headers.items() if name not in HOP_BY_HOP}
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = str(len(body))
        self.send_response_only(response.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.close_connection |= cut

    def log_message(self, *_):
        pass
