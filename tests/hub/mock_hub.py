"""A model hub on loopback, with a second server standing in for its content network."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 3


def is_lfs(path):
    return path.endswith((".gguf", ".safetensors", ".onnx"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def etag(path, data):
    return hashlib.sha256(data).hexdigest() if is_lfs(path) else git_hash(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def do_GET(self):
        hub = self.server.hub
        url = urlsplit(self.path)
        path = unquote(url.path)
        hub.requests.append((self.server, path, self.headers))
        if hub.is_silent:
            hub.closing.wait(30)
        elif hub.refusal:
            self.reply(hub.refusal[0], b"{}", hub.refusal[1])
        elif time.time() < hub.closed_until:
            self.reply(429, b"", hub.closed_headers)
        elif any(repository in path for repository in hub.absent):
            self.reply(404, b"{}")
        elif self.server is hub.cdn:
            self.send_file(hub, path[1:], {})
        elif "/tree/" in path:
            self.send_page(hub, url)
        elif path.startswith("/api/models/"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": "acme/tiny", "sha": hub.commit, "siblings": siblings}
            self.reply(200, json.dumps(info).encode())
        else:
            self.resolve(hub, path.split("/", 5)[5])

    do_HEAD = do_GET

    def send_page(self, hub, url):
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        entries = hub.entries()
        link = f'<{hub.url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if start + PAGE < len(entries) else {}
        self.reply(200, json.dumps(entries[start : start + PAGE]).encode(), headers)

    def resolve(self, hub, name):
        data = hub.files[name]
        headers = {"X-Repo-Commit": hub.commit, "ETag": f'"{etag(name, data)}"'}
        if not is_lfs(name):
            return self.send_file(hub, name, headers)
        location = hub.redirect or address(hub.cdn) + "/" + self.path.split("/", 5)[5]
        linked = {"X-Linked-ETag": headers["ETag"], "X-Linked-Size": len(data)}
        self.reply(302, b"moved", headers | linked | {"Location": location})

    def send_file(self, hub, name, headers):
        data = hub.files[name]
        fault = hub.faults.pop(0) if hub.faults else None
        if self.command == "GET":
            hub.downloads.append((name, self.headers["Range"]))
        time.sleep(hub.delay)
        if isinstance(fault, int):
            return self.reply(fault, b"try later")
        data = {"corrupt": data[::-1], "long": data + b"x"}.get(fault, data)
        status = 200
        if self.headers["Range"] and fault != "ignore range":
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            first, last = int(first), int(last or len(data) - 1)
            headers = headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
            status, data = 206, data[first : last + 1]
        self.reply(status, data, headers, len(data) // 2 if fault in ("cut", "stall") else None)
        if fault == "stall":
            hub.closing.wait(30)


def address(server):
    return f"http://127.0.0.1:{server.server_port}"


class MockHub:
    """Serves `files` under every repository's name."""

    def __init__(self):
        self.files = {}
        self.edit_entry = lambda entry: entry
        self.faults = []  # one for each file that is sent: a status, or a name from send_file
        self.refusal = None  # (status, headers) for every request
        self.closed_until = 0  # a time until which every request gets 429, with these headers
        self.closed_headers = {}
        self.absent = set()  # repositories that get 404
        self.redirect = None
        self.is_silent = False
        self.delay = 0
        self.requests = []
        self.downloads = []
        self.closing = threading.Event()
        self.api, self.cdn = self.start(), self.start()
        self.url = address(self.api)

    def start(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def close(self):
        self.closing.set()
        for server in (self.api, self.cdn):
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return git_hash(repr([(name, git_hash(d)) for name, d in self.files.items()]).encode())

    def entries(self):
        entries = [{"type": "directory", "path": "folder", "size": 0, "oid": "0" * 40}]
        for name, data in self.files.items():
            entry = {"type": "file", "path": name, "size": len(data), "oid": git_hash(data)}
            if is_lfs(name):
                lfs = {"oid": etag(name, data), "size": len(data), "pointerSize": 134}
                entry |= {"oid": git_hash(name.encode()), "lfs": lfs}
            entries.append(self.edit_entry(entry))
        return entries
