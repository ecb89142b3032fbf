"""Real Git repositories, and `git http-backend` served over TLS on loopback."""

import os
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

from tests.support.certificates import create_server_context

ENVIRONMENT = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def run_git(directory, *arguments, input=None):
    command = [
        "git",
        "-C",
        directory,
        "-c",
        "user.name=Tests",
        "-c",
        "user.email=tests@example.com",
        *arguments,
    ]
    process = subprocess.run(
        command, env=ENVIRONMENT, input=input, check=True, capture_output=True, text=True
    )
    return process.stdout.strip()


def commit_all(directory):
    """Commit all files in `directory`, initializing the repository if necessary. Return the SHA."""
    run_git(directory, "init", "--quiet")
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--quiet", "--allow-empty", "--message", "Change")
    return run_git(directory, "rev-parse", "HEAD")


def commit_entry(directory, mode, name):
    """Create a commit with one extra entry through plumbing commands, which skip `git add` validation."""
    head_sha = commit_all(directory)
    kind, target = (
        ("commit", head_sha)
        if mode == "160000"
        else ("blob", run_git(directory, "rev-parse", "HEAD:index.mjs"))
    )
    entries = run_git(directory, "ls-tree", "-z", "HEAD") + f"{mode} {kind} {target}\t{name}\0"
    return run_git(directory, "commit-tree", "-m", "Odd", run_git(directory, "mktree", "-z", input=entries))


class GitRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        path, _, query = self.path.partition("?")
        if path.startswith("/stalled/"):
            self.server.closing.wait()
        elif path.startswith("/moved/"):
            self.send_reply(301, {"Location": self.path.removeprefix("/moved")})
        elif path.startswith("/private/"):
            self.send_reply(401, {"WWW-Authenticate": 'Basic realm="git"'})
        else:
            self.run_backend(path, query)

    do_POST = do_GET

    def run_backend(self, path, query):
        cgi_variables = {
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        process = subprocess.run(
            ["git", "http-backend"], env=ENVIRONMENT | cgi_variables, input=request_body, capture_output=True
        )
        response_head, _, body = process.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in response_head.decode().splitlines())
        self.send_reply(int(headers.pop("Status", "200")[:3]), headers, body)

    def send_reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@contextmanager
def serve_repositories(root):
    context = create_server_context(root, "DNS:localhost")
    environment = {"SSL_CERT_FILE": str(root / "cert"), "no_proxy": "localhost"}
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), GitRequestHandler) as server,
        mock.patch.dict(os.environ, environment),
    ):
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.root, server.requests, server.closing = root, [], threading.Event()
        server.url = f"https://localhost:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
