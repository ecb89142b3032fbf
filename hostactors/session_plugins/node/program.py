"""Lookup of the Node executable, and the command line and environment of a worker."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import trio
from msgspec import Struct

from hostactors.limits import MIB
from hostactors.limits.sessions import SESSION_LIMITS
from hostactors.session_plugins.errors import PluginError

_MAJOR_VERSION_MIN = 26
_WORKER_SCRIPT = Path(__file__).with_name("worker.mjs").resolve()
# A worker inherits no credential, proxy password or NODE_OPTIONS from the user's shell.
_INHERITED_VARIABLES = ("LANG", "TZ", "NODE_EXTRA_CA_CERTS")
_UNCONFINED_VARIABLES = ("HOME", "PATH", "TMPDIR")


class Node(Struct, frozen=True):
    path: str
    version: tuple[int, ...]

    def __str__(self) -> str:
        return f"Node {'.'.join(map(str, self.version))}"

    def make_worker_command(self, directory: Path, *, confined: bool) -> list[str]:
        flags = [f"--max-old-space-size={SESSION_LIMITS.worker_heap_bytes_max // MIB}"]
        if confined:
            flags += ["--permission", f"--allow-fs-read={_WORKER_SCRIPT}", f"--allow-fs-read={directory}"]
            flags += ["--allow-net", "--disable-warning=ExperimentalWarning"]
        return [self.path, *flags, str(_WORKER_SCRIPT)]


def make_worker_environment(*, confined: bool) -> dict[str, str]:
    names = _INHERITED_VARIABLES if confined else _INHERITED_VARIABLES + _UNCONFINED_VARIABLES
    return {name: os.environ[name] for name in names if name in os.environ}


async def find_node() -> Node:
    name = os.environ.get("HOSTACTORS_NODE", "").strip() or "node"
    path = shutil.which(name)
    if path is None:
        raise _make_unavailable_error(f"`{name}` was not found")
    # A version manager's shim requires the user's environment, so resolve the real executable here.
    argv = [path, "--print", "`${process.version} ${process.execPath}`"]
    environment = {name: value for name, value in os.environ.items() if name != "NODE_OPTIONS"}
    try:
        with trio.fail_after(SESSION_LIMITS.load_timeout_seconds):
            process = await trio.run_process(
                argv, capture_stdout=True, stderr=subprocess.DEVNULL, env=environment
            )
    except (OSError, subprocess.CalledProcessError, trio.TooSlowError) as error:
        raise _make_unavailable_error(
            f"{path} does not run: it failed or timed out in the version check"
        ) from error
    version_match = re.fullmatch(r"v(\d+)\.(\d+)\.(\d+)\S* (.+)", os.fsdecode(process.stdout).strip())
    if version_match is None:
        raise _make_unavailable_error(f"{path} is not Node: its output has no Node version")
    *version_parts, real_path = version_match.groups()
    node = Node(real_path, tuple(map(int, version_parts)))
    if node.version[0] < _MAJOR_VERSION_MIN:
        raise _make_unavailable_error(f"{path} is {node}")
    return node


def _make_unavailable_error(reason: str) -> PluginError:
    return PluginError(
        "node_unavailable",
        f"Session plugins require Node {_MAJOR_VERSION_MIN} or newer, but {reason}. Install it from "
        "https://nodejs.org, put it on PATH or set HOSTACTORS_NODE, then restart the host.",
    )
