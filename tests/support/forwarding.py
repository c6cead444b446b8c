"""A forwarded port on loopback, as `ssh -L` makes."""

import contextlib
import select
import socket
import socketserver
import threading


@contextlib.contextmanager
def forwarded(port):
    """Yields the new port, and a bytearray of all that is sent through it to `port`."""
    sent = bytearray()

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                while data := (ready := select.select([self.request, far], [], [])[0][0]).recv(1 << 16):
                    if ready is not far:
                        sent.extend(data)
                    (self.request if ready is far else far).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1], sent
        finally:
            server.shutdown()
