"""A local file server that can be told to fail."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path = self.server.root / unquote(urlsplit(self.path).path).lstrip("/")
        fault = self.server.fault(self.command, path.name)
        if isinstance(fault, int) or not path.is_file():
            return self.send_error(fault or 404)
        body = whole = path.read_bytes()
        span = self.server.ranges and re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        self.send_response(206 if span else 200)
        if span:
            body = whole[int(span[1]) : int(span[2]) + 1]
            self.send_header("Content-Range", f"bytes {span[1]}-{int(span[1]) + len(body) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    do_HEAD = do_GET


@contextmanager
def serve_files(root):
    """Yields the server. Its `fault(method, name)` may answer a status, or "drop" to hang up half way."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.fault, server.ranges, server.sent = root, lambda *_: None, True, 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
