"""A host process with the Bilibili plugin and the fake services, and a client that acts as a chat bot."""

import itertools
import json
import os
import re
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

from hostactors.session_plugins.tools import qualify_name
from tests.support.fake_bilibili import COOKIE
from tests.support.hosts import running_host
from tests.support.services import ASR_API_KEY, TELEGRAM_TOKEN
from tests.support.waiting import wait_until

PLUGIN_ID = "hanori.bilibili"
ADMIN_ACTOR = {"chatId": -1001234567890, "threadId": 7, "userId": 42, "isAdmin": True}
ALL_FEATURES = {
    "cookie": COOKIE,
    "downloadEnabled": True,
    "downloadMinFreeMb": 0,
    "asrEnabled": True,
    "asrTransferApproved": True,
    "asrApiKey": ASR_API_KEY,
    "asrCostPerMinute": 0.006,
}

_bot_names = (f"bot{index}" for index in itertools.count())


class FfmpegWrapper:
    """A script that runs ffmpeg, but blocks first while a lock file exists."""

    def __init__(self, directory):
        directory.mkdir()
        self.search_path = f"{directory}{os.pathsep}{os.environ['PATH']}"
        self._lock_path, self._pids_path = directory / "lock", directory / "pids"
        paths = self._lock_path, self._pids_path, shutil.which("ffmpeg")
        lock, pids, ffmpeg = (shlex.quote(str(path)) for path in paths)
        script = (
            f'#!/bin/sh\nwhile [ -e {lock} ]; do echo $$ >> {pids}; sleep 0.05; done\nexec {ffmpeg} "$@"\n'
        )
        (directory / "ffmpeg").write_text(script)
        (directory / "ffmpeg").chmod(0o755)

    def block_processes(self):
        self._pids_path.write_text("")
        self._lock_path.touch()

    def get_blocked_pids(self):
        return {int(pid) for pid in self._pids_path.read_text().split()}

    def unblock_processes(self):
        self._lock_path.unlink(missing_ok=True)


@contextmanager
def run_bilibili_host(directory, services):
    ffmpeg = FfmpegWrapper(directory / "bin")
    with running_host(directory / "home", env=services.env | {"PATH": ffmpeg.search_path}) as host:
        host.ffmpeg = ffmpeg
        host.install_plugin(PLUGIN_ID)
        yield host


class BotClient:
    def __init__(self, host, *, token=TELEGRAM_TOKEN, **settings):
        self.host = host
        self.name = next(_bot_names)
        host.run_command("add_bot", name=self.name)
        if token:
            self.set_token(token)
        self.save_settings(**settings)

    def set_token(self, token):
        self.host.run("bot", "token", self.name, input=token)

    def get_revision_arguments(self):
        identity = {"bot": self.name, "pluginId": PLUGIN_ID}
        state = self.host.run_command("get_bot_plugin", **identity)
        return identity | {"expectedRevision": state["revision"], "manifestHash": state["manifestHash"]}

    def save_settings(self, *, enabled=True, **settings):
        secrets = {key: settings.pop(key) for key in ("cookie", "asrApiKey") if key in settings}
        configuration_update = {"configuration": {"values": settings, "secrets": secrets}, "enabled": enabled}
        self.host.run_command("save_bot_plugin", **self.get_revision_arguments(), **configuration_update)

    @contextmanager
    def open_session(self, **overrides):
        """Open a session for `ADMIN_ACTOR` with `overrides`. A value of None omits its field."""
        actor = {name: value for name, value in (ADMIN_ACTOR | overrides).items() if value is not None}
        response = self.host.run_command("open_session", bot=self.name, actor=actor)
        assert response["skipped"] == []
        yield SessionClient(self.host, response)
        self.host.run_command("close_session", sessionId=response["sessionId"])

    def call_tool(self, tool_name, /, **arguments):
        """Call a tool as `ADMIN_ACTOR`, in a session of its own."""
        with self.open_session() as session:
            return session.call_tool(tool_name, **arguments)

    def list_jobs(self):
        return self.host.run_command("list_jobs", bot=self.name)["items"]

    def get_job(self, job, wait_seconds=0):
        assert "id" in job, job
        return self.host.run_command("get_job", id=job["id"], waitSeconds=wait_seconds)

    def wait_for_job(self, job):
        return self.get_job(job, wait_seconds=50)

    def wait_for_outcome(self, job):
        job = self.wait_for_job(job)
        return job["status"], job["error"]

    def wait_for_status(self, job, status):
        wait_until(lambda: self.get_job(job)["status"] == status, f"the status {status}")

    def measure_delivery_mib(self, video):
        """Deliver `video`, and return the increase in the host process's peak resident memory."""

        def read_mib(field_name):
            return int(re.search(rf"{field_name}:\s+(\d+)", (process_path / "status").read_text())[1]) / 1024

        process_path = Path(f"/proc/{self.host.process.pid}")
        (process_path / "clear_refs").write_text("5")  # Resets VmHWM.
        baseline_mib = read_mib("VmRSS")
        job = self.call_tool("download_video", sourceUrl=video.bvid)
        assert self.wait_for_outcome(job) == ("completed", None)
        return read_mib("VmHWM") - baseline_mib

    def list_files(self, job):
        return sorted(path.name for path in (self.host.home / "jobs" / job["id"]).rglob("*"))


class SessionClient:
    def __init__(self, host, open_response):
        self._host = host
        self._id = open_response["sessionId"]
        prefix = qualify_name(PLUGIN_ID, "")
        self.tools = {tool["name"].removeprefix(prefix): tool for tool in open_response["tools"]}

    def call_tool(self, tool_name, /, **arguments):
        name = tool_name if tool_name in ("search", "read_reference") else qualify_name(PLUGIN_ID, tool_name)
        outcome = self._host.run_command(
            "call_session_tool", sessionId=self._id, name=name, arguments=arguments
        )
        content = json.loads(outcome["content"])
        if "id" not in content and "error" in content:
            assert outcome["isError"], "an error response must set isError"
        return content
