"""A loopback file server with fault injection."""

import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.faults = defaultdict(list)  # by path: a status code or fault name for each request
        self.requests = []  # (path, offset of the first requested byte)
        self.authorization_headers = []  # each request's Authorization header
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def requested_paths(self):
        return [path for path, _ in self.requests]

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.lstrip("/")
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.requests.append((path, offset))
        self.server.authorization_headers.append(self.headers.get("Authorization"))
        fault = self.server.faults[path].pop(0) if self.server.faults[path] else None
        content = self.server.files.get(path)
        if content is None or isinstance(fault, int) or offset >= len(content):
            return self.send_error(fault or (404 if content is None else 416))
        if fault in ("html", "html without content type"):
            content = b"<!DOCTYPE html><title>Log in</title>"
        if fault in ("no range", "html", "html without content type"):
            offset = 0
        body = content[offset:]
        self.send_response(206 if offset else 200)
        self.send_header("Content-Type", "text/html" if fault == "html" else "application/zip")
        if fault not in ("no length", "disconnect, no length"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault in ("disconnect", "disconnect, no length"):
            body = body[: len(body) // 2]
        with suppress(ConnectionError):  # a client that only checks availability disconnects
            self.wfile.write(body[::-1] if fault == "corrupt" else body)

    def log_message(self, *_):
        pass
