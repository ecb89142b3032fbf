"""A real host in a subprocess, controlled through its public interfaces."""

import json
import os
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from hostactors.client import Client
from tests.support.waiting import WAIT_TIMEOUT_SECONDS, wait_until

HOSTACTORS = str(Path(sys.executable).with_name("hostactors"))


class HostProcess:
    """A `hostactors serve OPTIONS` process. Without `--cdp`, it launches its own headless browser."""

    def __init__(self, home, *options, env=None):
        self.home = Path(home)
        self.options = [str(option) for option in options] or ["--headless"]
        self.downloads = self.home.with_name(f"{self.home.name}-downloads")
        self.env = (
            os.environ
            | {"HOSTACTORS_HOME": str(home), "HOSTACTORS_DOWNLOADS": str(self.downloads)}
            | (env or {})
        )
        self.process = None
        self.client = Client(home, start=False)

    def start(self):
        self.process = subprocess.Popen(
            [HOSTACTORS, "serve", *self.options],
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line.startswith("Listening on"), line + self.process.stdout.read()
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Stop the host of this data directory, even one that a command started automatically."""
        self.run("stop", check=False)
        if self.process is not None and self.process.returncode is None:
            try:
                self.process.communicate(timeout=WAIT_TIMEOUT_SECONDS)
            finally:
                self.process.kill()

    @property
    def session(self):
        return json.loads((self.home / "session.json").read_text())

    @property
    def log(self):
        return (self.home / "host.log").read_text()

    def run(self, *argv, check=True, input=None, **options):
        """Run `hostactors ARGV` and return the `CompletedProcess`."""
        result = subprocess.run(
            [HOSTACTORS, *map(str, argv)],
            env=self.env,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=WAIT_TIMEOUT_SECONDS,
            **options,
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, (
            f"exit {result.returncode}: {result.stdout}{result.stderr}"
        )
        return result

    def spawn_cli(self, *argv):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [HOSTACTORS, *map(str, argv)], env=self.env, stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )

    def run_json(self, *argv, **options):
        return json.loads(self.run(*argv, "--json", **options).stdout)

    def send_command(self, command, /, *, token=None, **arguments):
        """Send `command` over HTTP and return its envelope. `token` defaults to the admin token."""
        token = token or (self.home / "admin.token").read_text().strip()
        response = self.client._async_delegate.blocking_http.post(
            f"{self.session['url']}/api/{command}",
            json=arguments,
            headers={"Authorization": f"Bearer {token}"},
        )
        return response.json()

    def run_command(self, command, /, **arguments):
        envelope = self.send_command(command, **arguments)
        assert envelope["code"] == 1, envelope
        return envelope["data"]

    def install_plugin(self, source):
        self.run("plugin", "install", source, "--yes")

    def wait_for_pages(self, count=1, **fields):
        """Wait until exactly `count` ready page sessions match `fields`, and return them."""

        def find_matching_pages():
            pages = self.run_command("list_page_sessions")
            expected_fields = ({"ready": True, "connected": True} | fields).items()
            pages = [
                page for page in pages if all(page.get(name) == value for name, value in expected_fields)
            ]
            return len(pages) == count and [pages]

        return wait_until(find_matching_pages, f"{count} pages with {fields}")[0]

    @asynccontextmanager
    async def connect_mcp(self, *options, **client_options):
        """Yield an MCP SDK client that is connected to `mcp --stdio`."""
        from mcp import Client, StdioServerParameters

        server = StdioServerParameters(command=HOSTACTORS, args=["mcp", "--stdio", *options], env=self.env)
        async with Client(server, **client_options) as client:
            yield client


@contextmanager
def running_host(home, *options, env=None):
    host = HostProcess(home, *options, env=env).start()
    try:
        yield host
    finally:
        host.stop()
        host.client.close()
    assert "Traceback" not in host.log, host.log
