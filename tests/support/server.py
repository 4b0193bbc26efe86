"""A web server on loopback that answers as a test tells it to."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    body: bytes
    status: int = 200
    claimed_length: int | None = None


@contextmanager
def serving(*replies):
    """Yield the address and the list of paths asked for. The last reply repeats."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = replies[min(len(asked), len(replies) - 1)]
            asked.append(self.path)
            self.send_response(reply.status)
            self.send_header("Content-Length", str(reply.claimed_length or len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()
