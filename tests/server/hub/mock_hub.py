"""A model hub on loopback, with a second server for the storage host that large files are on."""

import hashlib
import json
import ssl
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

MODEL = "owner/model"
LISTING = "(listing)"


@dataclass
class Request:
    server: str  # "hub" or "storage"
    method: str
    file: str  # or LISTING
    range: str | None
    authorization: str | None


@dataclass
class Fault:
    """What goes wrong with one GET."""

    status: int | None = None
    error_code: str = ""
    cut_after: int | None = None  # bytes of the body
    stall: bool = False  # after the cut, stay connected
    gate: threading.Event | None = None  # after the cut, the rest comes once this is set
    ignore_range: bool = False
    body: bytes | None = None
    headers: dict[str, str] = field(default_factory=dict)  # beside `status`


def is_large(file: str) -> bool:
    return file.endswith((".safetensors", ".bin"))


def checksum(file: str, content: bytes) -> str:
    if is_large(file):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None):
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self.faults: dict[str, list[Fault]] = defaultdict(list)  # by file, used up in order
        self.head_headers: dict[str, str] = {}  # these replace the true ones of large files
        self.refused_token: str | None = None
        self.requests: list[Request] = []
        self.stalled = threading.Event()
        self.closed = threading.Event()
        self.servers: list[ThreadingHTTPServer] = []
        self.url = self._serve(Handler.serve_hub, tls)
        self.storage_url = self._serve(Handler.serve_storage, tls)

    def _serve(self, route: Callable, tls: ssl.SSLContext | None) -> str:
        handler = type("Routed", (Handler,), {"hub": self, "do_GET": route, "do_HEAD": route})
        server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def close(self) -> None:
        self.closed.set()
        while self.servers:
            server = self.servers.pop()
            server.shutdown()
            server.server_close()

    def publish(self, files: dict[str, bytes], revision: str = "main") -> str:
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.commits[commit] = files
        self.refs[revision] = commit
        return commit

    def downloads(self, file: str) -> list[str | None]:
        """The Range header of each request for a file's bytes."""
        server = "storage" if is_large(file) else "hub"
        return [
            r.range for r in self.requests if (r.server, r.method, r.file) == (server, "GET", file)
        ]


class Handler(BaseHTTPRequestHandler):
    hub: MockHub

    def log_message(self, *_):
        pass

    def record(self, server: str, file: str) -> None:
        headers = self.headers
        self.hub.requests.append(
            Request(server, self.command, file, headers["Range"], headers["Authorization"])
        )

    def reply(self, status: int, headers: dict[str, str], body: bytes = b"", cut_after=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_after])

    def serve_hub(self) -> None:
        path = urlsplit(self.path).path
        is_listing = path.startswith("/api/models/")
        owner, name, *rest = path.removeprefix("/api/models").split("/", 5)[1:]
        file = LISTING if is_listing else unquote(rest[2])
        self.record("hub", file)
        if f"{owner}/{name}" == "owner/old-name":
            return self.reply(307, {"Location": path.replace("old-name", "model")})
        is_refused = self.headers["Authorization"] == f"Bearer {self.hub.refused_token}"
        if f"{owner}/{name}" != MODEL or is_refused:
            return self.reply(401, {})
        revision = unquote(rest[1]) if rest else "main"
        commit = self.hub.refs.get(revision, revision)
        if commit not in self.hub.commits:
            return self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        if is_listing:
            return self.send_content(LISTING, self.listing(commit, as_tree="tree" in rest), {})
        self.serve_file(commit, file)

    def listing(self, commit: str, as_tree: bool) -> bytes:
        files = self.hub.commits[commit]
        tree = [
            {"type": "file", "path": file, "size": len(content), "oid": checksum(file, content)}
            for file, content in files.items()
        ]
        info = {"id": MODEL, "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        return json.dumps(tree if as_tree else info).encode()

    def serve_file(self, commit: str, file: str) -> None:
        content = self.hub.commits[commit][file]
        headers = {"X-Repo-Commit": commit}
        tag = f'"{checksum(file, content)}"'
        if not is_large(file):
            return self.send_content(file, content, {**headers, "ETag": f"W/{tag}"})
        location = f"{self.hub.storage_url}/{commit}/{quote(file)}?signature=signed-secret"
        headers |= {"Location": location, "X-Linked-Etag": tag, "X-Linked-Size": str(len(content))}
        self.reply(302, headers | self.hub.head_headers)

    def serve_storage(self) -> None:
        _, commit, file = unquote(urlsplit(self.path).path).split("/", 2)
        self.record("storage", file)
        self.send_content(file, self.hub.commits[commit][file], {"ETag": '"not-a-checksum"'})

    def send_content(self, file: str, content: bytes, headers: dict[str, str]) -> None:
        faults = self.hub.faults[file]
        fault = faults.pop(0) if faults and self.command == "GET" else Fault()
        if fault.status:
            return self.reply(
                fault.status, {"X-Error-Code": fault.error_code} | fault.headers, b"an error page"
            )
        content = content if fault.body is None else fault.body
        if self.headers["Range"] and not fault.ignore_range:
            first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
            self.reply(206, headers, content[first:], fault.cut_after)
        else:
            self.reply(200, headers, content, fault.cut_after)
        if fault.gate:
            self.hub.stalled.set()
            fault.gate.wait(60)
            self.wfile.write(content[fault.cut_after :])
        if fault.stall:
            self.hub.stalled.set()
            self.hub.closed.wait()
