"""Executes docs/tutorial.md: saves its files, runs its commands, and checks their output."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.chromium import start_blocking_chromium
from tests.support.hosts import HOSTACTORS, running_host
from tests.support.ports import reserve_port
from tests.support.waiting import wait_until

DOCS = Path(__file__).parents[2] / "docs"
STEP = re.compile(r"(?P<prose>.*?)^```(?P<language>\w+)\n(?P<block>.*?)^```", re.DOTALL | re.MULTILINE)


class TutorialRunner:
    def __init__(self, directory, host, port, exit_stack):
        self.directory = directory
        self.host = host
        self.port = port
        self.exit_stack = exit_stack
        self.dev_output = directory / "dev.txt"

    def run_step(self, prose, language, block):
        if "reloads the tab" in prose:
            self.host.wait_for_pages(operations=["search"])
        if save_match := re.search(r"Save this as `(.+?)`", prose):
            self.save_file(self.directory / save_match[1], block)
        elif language == "text":
            self.wait_for_dev_output(block)
        else:
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
                self.run_command(shlex.split(command), expected.strip())

    def save_file(self, file, text):
        load_count = self.dev_output.exists() and file.parent.name == "books" and self.count_loads()
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
        if load_count:
            wait_until(lambda: self.count_loads() > load_count, f"dev to load {file.name}")

    def count_loads(self):
        return self.dev_output.read_text().count("Loaded")

    def wait_for_dev_output(self, text):
        wait_until(lambda: text.strip() in self.dev_output.read_text(), f"dev to print {text}")

    def run_command(self, argv, expected):
        if argv[0] == "python3":
            self.start_background_process([sys.executable, *argv[1:]], self.directory / "site.txt")
            wait_until(self.is_site_up)
        elif "dev" in argv:
            self.start_background_process([HOSTACTORS, *argv[1:]], self.dev_output)
            self.wait_for_dev_output(expected)
        else:
            result = self.host.run(*argv[1:], cwd=self.directory, check=False)
            should_fail = argv[-1] in ("search", "author=Nobody")
            assert (result.returncode != 0) == should_fail, result.stderr
            assert expected in (result.stderr if should_fail else result.stdout)

    def is_site_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def start_background_process(self, command, output):
        file = self.exit_stack.enter_context(output.open("w"))
        options = {"cwd": self.directory, "env": self.host.env, "stdin": subprocess.DEVNULL}
        process = self.exit_stack.enter_context(
            subprocess.Popen(command, stdout=file, stderr=file, **options)
        )
        self.exit_stack.callback(os.kill, process.pid, signal.SIGTERM)


def test_tutorial_works_as_written(tmp_path):
    port = reserve_port()
    steps = STEP.findall((DOCS / "tutorial.md").read_text().replace("8000", str(port)))
    with (
        start_blocking_chromium(tmp_path) as browser,
        running_host(tmp_path / "home", "--cdp", browser.cdp_url) as host,
        ExitStack() as exit_stack,
    ):
        runner = TutorialRunner(tmp_path, host, port, exit_stack)
        for step in steps:
            runner.run_step(*step)
        assert "log: search answered from" in runner.dev_output.read_text()
    assert (tmp_path / "books/dist/plugin.zip").exists()
