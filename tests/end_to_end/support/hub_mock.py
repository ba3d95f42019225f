"""A Hugging Face hub on loopback. As on the real one, large files are redirected to a second server."""

import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

LARGE = (".safetensors", ".bin", ".parquet")
PAGE = 4


def etag_of(path, content):
    if path.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Answer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: bytes = b""
    sent: int | None = None  # The connection breaks after so many bytes of the body.
    hold: threading.Event | None = None  # With it, the rest of the body follows once it is set.


@dataclass
class Request:
    server: str
    method: str
    path: str
    headers: dict


def refusal(status, code):
    return Answer(status, {"X-Error-Code": code})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.server.role, self.command, self.path, dict(self.headers))
        answer = self.server.hub.answer(request)
        self.send_response(answer.status)
        for name, value in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        self.wfile.write(answer.body[: answer.sent])
        if answer.hold and answer.hold.wait(120):
            self.wfile.write(answer.body[answer.sent :])
        self.close_connection = answer.sent is not None

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, hub, role, tls):
        super().__init__(("127.0.0.1", 0), Handler)
        self.hub, self.role = hub, role
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """A client that goes away in the middle of an answer is part of many tests."""


class MockHub:
    def __init__(self, cache, tls=None):
        self.cache = cache
        self.commits, self.refs = {}, {}
        self.private, self.gated = {}, {}  # Each maps a repository to the token that may read it.
        self.requests, self.changes = [], []
        self.lock = threading.Lock()
        self.hub, self.storage = Server(self, "hub", tls), Server(self, "storage", tls)
        self.environment = {
            "HF_ENDPOINT": self.hub.url,
            "HF_HOME": str(cache.parent),
            "HF_HUB_CACHE": str(cache),
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        } | dict.fromkeys(["TRANSFORMERS_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"], "")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for server in (self.hub, self.storage):
            server.shutdown()
            server.server_close()

    def publish(self, repository, files, ref="main"):
        """Makes a commit of `files`, a map from paths to contents, and returns it."""
        commit = hashlib.sha1(f"{repository} {len(self.commits)}".encode()).hexdigest()
        self.commits[repository, commit] = files
        self.refs[repository, ref] = self.refs[repository, commit] = commit
        return commit

    def change(self, pattern, edit, times=1_000_000):
        """Passes the next answers to requests such as "storage GET /path" through `edit`."""
        self.changes.append([pattern, edit, times])

    def seen(self, pattern=""):
        return [r for r in self.requests if re.search(pattern, f"{r.server} {r.method} {r.path}")]

    def downloads(self):
        """Returns the sorted paths of the files that were asked for, each as often as it was."""
        return sorted(unquote(r.path.split("/resolve/")[1][41:]) for r in self.seen("hub GET .*/resolve/"))

    def answer(self, request):
        with self.lock:
            self.requests.append(request)
            answer = self.plain_answer(request)
            for change in self.changes:
                pattern, edit, times = change
                if times and re.search(pattern, f"{request.server} {request.method} {request.path}"):
                    change[2] -= 1
                    answer = edit(answer)
            return answer

    def plain_answer(self, request):
        url = urlsplit(request.path)
        path = url.path.removeprefix("/api/models").removeprefix("/api")
        repository, verb, revision, file = re.fullmatch(
            r"/((?:datasets/)?[^/]+/[^/]+)/(revision|tree|resolve)/([^/]+)/?(.*)", path
        ).groups()
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.server == "hub":
            if (repository, "main") not in self.refs or self.private.get(repository, token) != token:
                return refusal(404, "RepoNotFound") if token else Answer(401)
            if verb == "resolve" and self.gated.get(repository, token) != token:
                return refusal(403 if token else 401, "GatedRepo")
        commit = self.refs.get((repository, unquote(revision)))
        if commit is None:
            return refusal(404, "RevisionNotFound")
        files = self.commits[repository, commit]
        if verb == "revision":
            return Answer(body=json.dumps({"id": repository, "sha": commit}).encode())
        if verb == "tree":
            return self.page(url, files)
        if unquote(file) not in files:
            return Answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self.file(request, repository, commit, unquote(file))

    def page(self, url, files):
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        entries = [{"type": "directory", "path": folder, "size": 0, "oid": "0" * 40} for folder in folders]
        for path, content in sorted(files.items()):
            entry = {"type": "file", "path": path, "size": len(content), "oid": etag_of("", content)}
            if path.endswith(LARGE):
                entry["lfs"] = {"oid": etag_of(path, content), "size": len(content), "pointerSize": 130}
            entries.append(entry)
        first = int(parse_qs(url.query).get("cursor", [0])[0])
        link = {"Link": f'<{self.hub.url}{url.path}?recursive=true&cursor={first + PAGE}>; rel="next"'}
        body = json.dumps(entries[first : first + PAGE]).encode()
        return Answer(200, link if first + PAGE < len(entries) else {}, body)

    def file(self, request, repository, commit, path):
        content = self.commits[repository, commit][path]
        tag = f'"{etag_of(path, content)}"'
        if request.server == "hub" and path.endswith(LARGE):
            location = f"{self.storage.url}/{repository}/resolve/{commit}/{quote(path)}?signature=signed"
            linked = {"X-Linked-Etag": tag, "X-Linked-Size": len(content), "X-Repo-Commit": commit}
            return Answer(302, {"Location": location} | linked, b"Found.")
        headers = {"ETag": tag if request.server == "hub" else '"of-the-storage"', "X-Repo-Commit": commit}
        if "Range" not in request.headers:
            return Answer(200, headers, content)
        first = int(re.fullmatch(r"bytes=(\d+)-", request.headers["Range"])[1])
        span = f"bytes {first}-{len(content) - 1}/{len(content)}"
        return Answer(206, headers | {"Content-Range": span}, content[first:])
