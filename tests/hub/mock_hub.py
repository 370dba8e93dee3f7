"""A hub on loopback that speaks enough of Hugging Face's API for Fuseline and huggingface_hub alike."""

import contextlib
import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit


def git_sha1(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(path):
    return path.endswith((".safetensors", ".bin"))


def checksum(path, content):
    return hashlib.sha256(content).hexdigest() if is_large(path) else git_sha1(content)


@dataclass
class Request:
    method: str
    path: str
    token: str | None
    offset: int


@dataclass
class Fault:
    """What to do to one request in place of answering it well."""

    status: int | None = None
    headers: dict | None = None
    body: bytes | None = None
    cut_after: int | None = None  # Bytes of the body, after which the connection closes.
    hang_after: int | None = None  # Likewise, but it stays open until `release` is set.
    ignore_range: bool = False


class MockHub:
    def __init__(self, tls=None):
        self.commits = {}  # (id, commit) -> {path: content}
        self.refs = {}  # (id, revision) -> commit
        self.requests = []
        self.faults = {}  # The end of a path -> faults, one for each request in turn.
        self.page_size = 1000
        self.token = None  # If set, every request needs it.
        self.storage = None  # If set, the address that large files redirect to.
        self.hanging = threading.Event()
        self.release = threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.hub = self
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release.set()
        self.server.shutdown()
        self.server.server_close()

    def publish(self, model, files, revision="main"):
        commit = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[model, commit] = files
        self.refs[model, revision] = self.refs[model, commit] = commit
        return commit

    def downloads(self, name=""):
        return [
            r for r in self.requests if r.method == "GET" and "/resolve/" in r.path and r.path.endswith(name)
        ]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(OSError):  # Tests end their clients in mid-transfer.
            super().handle()

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        token = self.headers.get("Authorization")
        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        hub.requests.append(Request(self.command, unquote(url.path), token, offset))
        queue = next((queue for end, queue in hub.faults.items() if url.path.endswith(end) and queue), None)
        self.fault = queue.pop(0) if queue else Fault()
        if self.fault.status:
            self.answer(self.fault.status, self.fault.headers, self.fault.body or b"")
        elif hub.token and token != f"Bearer {hub.token}":
            self.answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        else:
            self.route(url, offset)

    do_HEAD = do_GET

    def route(self, url, offset):
        hub = self.server.hub
        path = url.path.removeprefix("/api/models")[1:]
        view = next((view for view in ("/resolve/", "/tree/", "/revision/") if view in path), None)
        model, rest = path.split(view, 1) if view else (path, "main")
        revision, _, name = map(unquote, rest.partition("/"))
        if (model, "main") not in hub.refs:
            return self.answer(
                404 if self.headers.get("Authorization") else 401, {"X-Error-Code": "RepoNotFound"}
            )
        commit = hub.refs.get((model, revision))
        if commit is None:
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[model, commit]
        if view == "/resolve/":
            return self.send_file(commit, name, files.get(name), offset)
        if view == "/tree/":
            return self.send_tree(url, files)
        siblings = [{"rfilename": name} for name in files]
        return self.answer(200, body=json.dumps({"id": model, "sha": commit, "siblings": siblings}).encode())

    def send_tree(self, url, files):
        hub = self.server.hub
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "onnx"}]
        for path, content in files.items():
            entries.append({"type": "file", "oid": git_sha1(content), "size": len(content), "path": path})
            if is_large(path):
                entries[-1]["oid"] = git_sha1(b"a pointer")
                entries[-1]["lfs"] = {"oid": checksum(path, content), "size": len(content), "pointerSize": 9}
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        end = first + hub.page_size
        link = {"Link": f'<{hub.url}{url.path}?cursor={end}>; rel="next"'} if end < len(entries) else {}
        self.answer(200, link, json.dumps(entries[first:end]).encode())

    def send_file(self, commit, name, content, offset):
        hub = self.server.hub
        headers = {"X-Repo-Commit": commit}
        if content is None:
            return self.answer(404, headers | {"X-Error-Code": "EntryNotFound"})
        if hub.storage and is_large(name):
            return self.answer(302, {"Location": hub.storage + quote(self.path)}, b"Found. Redirecting")
        headers["ETag"] = f'"{checksum(name, content)}"'
        content = self.fault.body or content
        if offset == 0 or self.fault.ignore_range:
            return self.answer(200, headers, content)
        headers["Content-Range"] = f"bytes {offset}-{len(content) - 1}/{len(content)}"
        return self.answer(206, headers, content[offset:])

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "HEAD":
            return
        hangs = self.fault.hang_after is not None
        limit = self.fault.hang_after if hangs else self.fault.cut_after
        self.wfile.write(body[:limit])
        if hangs:
            self.server.hub.hanging.set()
            self.server.hub.release.wait(60)
        self.close_connection |= limit is not None
