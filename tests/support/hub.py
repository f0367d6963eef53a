"""A loopback server with the part of the Hugging Face hub's API that downloads a repository."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

PATH_PATTERN = re.compile(
    r"/(?:api/models/)?(?P<repository>[^/]+/[^/]+)"
    r"(?:/(?P<action>revision|tree|resolve)/(?P<revision>[^/]+)(?:/(?P<file>.*))?)?"
)


class HubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.snapshots = {}  # by (repository, revision): the commit, and the content by file name
        self.requests = []  # (method, path)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def upload(self, repository, directory, revision="main"):
        paths = (path for path in sorted(directory.rglob("*")) if path.is_file())
        files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.snapshots |= {(repository, name): (commit, files) for name in (revision, commit)}

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        match = PATH_PATTERN.fullmatch(path)
        key = match and (match["repository"], match["revision"] or "main")
        if key not in self.server.snapshots:
            return self.send_content(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit, files = self.server.snapshots[key]
        etags = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if match["action"] == "resolve":
            headers = {"X-Repo-Commit": commit, "ETag": etags[match["file"]]}
            return self.send_content(200, files[match["file"]], headers)
        if match["action"] == "tree":
            body = [
                {"type": "file", "path": name, "size": len(content), "oid": etags[name]}
                for name, content in files.items()
            ]
        else:
            siblings = [{"rfilename": name} for name in files]
            body = {"id": match["repository"], "sha": commit, "siblings": siblings}
        return self.send_content(200, json.dumps(body).encode(), {})

    def do_HEAD(self):
        self.do_GET()

    def send_content(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
