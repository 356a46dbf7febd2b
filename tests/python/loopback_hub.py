"""A Hugging Face hub on loopback, with a second host for its large files."""

import hashlib
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

REPOSITORY, COMMIT, TOKEN = "org/tune", "c0" * 20, "hf_secret"
PAGE = 3


@dataclass
class Hub:
    files: dict[str, Path] = field(default_factory=dict)
    listed: dict[str, dict[str, Any]] = field(default_factory=dict)  # changes to an entry
    gated: bool = False
    ignores_ranges: bool = False
    faults: list[str] = field(default_factory=list)  # one for each request of a large file
    requests: list[tuple[str, str, str | None]] = field(default_factory=list)  # host, path, token
    sent: int = 0  # bytes of files
    servers: list[ThreadingHTTPServer] = field(default_factory=list)

    def start(self) -> None:
        for serve in self.serve_hub, self.serve_store:
            server = ThreadingHTTPServer(("127.0.0.1", 0), self.handler(serve))
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            self.servers.append(server)

    def stop(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def url(self, server: int = 0) -> str:
        return f"http://{('127.0.0.1', 'localhost')[server]}:{self.servers[server].server_port}"

    def offer(self, folder: Path) -> None:
        self.files |= {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}

    def entry(self, name: str) -> dict[str, Any]:
        size = self.files[name].stat().st_size
        data = self.files[name].read_bytes() if size < 1 << 26 else b""
        entry = {"type": "file", "path": name, "size": size}
        entry["oid"] = hashlib.sha1(b"blob %d\0%s" % (size, data)).hexdigest()
        if name.endswith((".gguf", ".safetensors")):
            entry["lfs"] = {"oid": hashlib.sha256(data).hexdigest(), "size": size, "pointerSize": 9}
        return entry | self.listed.get(name, {})

    def handler(self, serve: Callable[[BaseHTTPRequestHandler], None]) -> Any:
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                requests.append((self.headers["Host"], self.path, self.headers["Authorization"]))
                serve(self)

            def do_HEAD(self) -> None:
                self.do_GET()

            def log_message(self, *args: Any, **keywords: Any) -> None:
                pass

        return Handler

    @staticmethod
    def answer(h: BaseHTTPRequestHandler, status: int, body: bytes = b"", **headers: Any) -> None:
        h.send_response(status)
        for key, value in ({"Content_Length": len(body)} | headers).items():
            h.send_header(key.replace("_", "-"), str(value))
        h.end_headers()
        h.wfile.write(b"" if h.command == "HEAD" else body)

    def serve_hub(self, h: BaseHTTPRequestHandler) -> None:
        url = urlsplit(h.path)
        found = re.fullmatch(rf"(?:/api/models)?/{REPOSITORY}/(\w+)/([^/]+)/?(.*)", url.path)
        if not found:
            return self.answer(h, 401, X_Error_Code="RepoNotFound")
        verb, revision, name = map(unquote, found.groups())
        if revision not in ("main", "refs/pr/1", COMMIT):
            return self.answer(h, 404, X_Error_Code="RevisionNotFound")
        if verb == "revision":
            return self.answer(h, 200, json.dumps({"id": REPOSITORY, "sha": COMMIT}).encode())
        if verb == "tree":
            at = int(parse_qs(url.query).get("cursor", ["0"])[0])
            page = [self.entry(name) for name in list(self.files)[at : at + PAGE]]
            link = f'<{self.url()}{url.path}?recursive=true&cursor={at + PAGE}>; rel="next"'
            return self.answer(h, 200, json.dumps(page).encode(), Link=link if page else "")
        if self.gated and h.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(h, 401, X_Error_Code="GatedRepo")
        entry = self.entry(name)
        if "lfs" not in entry:
            return self.send_file(h, name, X_Repo_Commit=COMMIT, ETag=f'"{entry["oid"]}"')
        linked = {"X_Linked_Etag": f'"{entry["lfs"]["oid"]}"', "X_Linked_Size": entry["size"]}
        return self.answer(
            h, 302, Location=f"{self.url(1)}/{quote(name)}", X_Repo_Commit=COMMIT, **linked
        )

    def serve_store(self, h: BaseHTTPRequestHandler) -> None:
        fault = self.faults.pop(0) if self.faults else ""
        if fault.isdigit():
            return self.answer(h, int(fault), b"not now", Retry_After=int(fault == "429"))
        return self.send_file(h, unquote(h.path[1:]), fault)

    def send_file(
        self, h: BaseHTTPRequestHandler, name: str, fault: str = "", **headers: Any
    ) -> None:
        size = self.files[name].stat().st_size
        asked = (
            None
            if self.ignores_ranges
            else re.fullmatch(r"bytes=(\d+)-(\d*)", h.headers["Range"] or "")
        )
        start, last = (int(asked[1]), int(asked[2] or size - 1)) if asked else (0, size - 1)
        with self.files[name].open("rb") as file:
            file.seek(start)
            data = file.read(last + 1 - start)
        headers |= {"Content_Length": len(data), "Content_Range": f"bytes {start}-{last}/{size}"}
        data = {"cut": data[: len(data) // 2], "wrong": data[::-1]}.get(fault, data)
        self.sent += len(data) * (h.command == "GET")
        self.answer(h, 206 if asked else 200, data, **headers)
