"""A loopback web server for downloads, with configurable faults."""

import hashlib
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class File:
    body: bytes
    mime: str = "application/octet-stream"
    headers: dict = field(default_factory=dict)
    ranges: bool = True
    #: True derives the ETag from `body`. False omits the header.
    etag: str | bool = True
    #: The offset at which the connection is closed, or stalls until `release` is called.
    disconnect_offset: int | None = None
    stall_offset: int | None = None
    released: threading.Event = field(default_factory=threading.Event)

    def release(self):
        self.stall_offset = None
        self.released.set()

    def __call__(self, request):
        body, start, end, status = self.body, 0, len(self.body), 200
        headers = {"Content-Type": self.mime} | self.headers
        if self.etag:
            headers["ETag"] = f'"{hashlib.md5(body).hexdigest()}"' if self.etag is True else self.etag
        if self.ranges and (
            range_match := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))
        ):
            start, end, status = int(range_match[1]), min(int(range_match[2] or end) + 1, end), 206
            if start >= len(body):
                return request.reply(416, headers={"Content-Range": f"bytes */{len(body)}"})
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{len(body)}"
        request.begin(status, headers | {"Content-Length": end - start})
        stop_offset = self.disconnect_offset if self.disconnect_offset is not None else self.stall_offset
        if stop_offset is not None and stop_offset < end:
            request.send(body[start:stop_offset])
            start = max(start, stop_offset)
            if self.disconnect_offset is not None:
                request.close_connection = True
                return None
            self.released.wait()
        return request.send(body[start:end])


def respond_with_redirect(location):
    return lambda request: request.reply(302, headers={"Location": location})


def respond_with_status(code, body=b"", **headers):
    response_headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return lambda request: request.reply(code, body, response_headers)


def respond_in_sequence(*routes):
    """Return a route that uses each of `routes` once, and then repeats the last."""
    remaining_routes = list(routes)
    return lambda request: (remaining_routes.pop(0) if len(remaining_routes) > 1 else remaining_routes[0])(
        request
    )


@dataclass
class RecordedRequest:
    path: str
    headers: object
    sent: int = 0


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_GET(self):
        self.seen = RecordedRequest(self.path, self.headers)
        self.server.seen.append(self.seen)
        self.server.routes.get(self.path.partition("?")[0], respond_with_status(404))(self)

    def begin(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send(self, data):
        self.seen.sent += len(data)
        self.wfile.write(data)

    def reply(self, code, body=b"", headers=None):
        self.begin(code, (headers or {}) | {"Content-Length": len(body)})
        self.send(body)

    def log_message(self, *_):
        pass


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address):
        super().__init__((address, 0), Request)
        self.url = f"http://{address}:{self.server_port}"
        self.routes = {}
        self.seen = []

    def add(self, path, route):
        """Register `route` and return its URL. Bytes are served as a default `File`."""
        self.routes[path] = File(route) if isinstance(route, bytes) else route
        return self.url + path

    def add_directory(self, prefix, directory):
        for path in directory.iterdir():
            self.add(f"{prefix}/{path.name}", path.read_bytes())

    def requests(self, path):
        return [seen_request for seen_request in self.seen if seen_request.path.partition("?")[0] == path]

    def list_range_starts(self, path):
        return [
            int(re.search(r"\d+", seen_request.headers.get("Range", "0"))[0])
            for seen_request in self.requests(path)
        ]


@contextmanager
def serve_files(address="127.0.0.1", tls=None):
    with FileServer(address) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http:", "https:")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            for route in server.routes.values():
                if isinstance(route, File):
                    route.release()
            server.shutdown()
