"""A web server on loopback that answers as a test tells it to."""

import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    """One answer. A `claimed_length` above the body's makes a transfer that is cut off."""

    body: bytes
    status: int = 200
    claimed_length: int | None = None
    headers: tuple = ()
    needs_login: str | None = None
    hangs_up: bool = False


@contextmanager
def serving(*replies, certificate=None):
    """Yield the address and the list of paths asked for. The last reply repeats."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = replies[min(len(asked), len(replies) - 1)]
            asked.append(self.path)
            if reply.hangs_up:
                return
            is_refused = reply.needs_login and self.headers["Authorization"] != reply.needs_login
            self.send_response(401 if is_refused else reply.status)
            for header in reply.headers:
                self.send_header(*header)
            self.send_header("Content-Length", str(reply.claimed_length or len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
