"""Child processes that cannot outlive the host.

A child in a busy loop never notices that its pipe closed, and macOS has no parent-death signal. So each
child joins the process group of a small watchdog, which kills the group once its own input ends. That
happens when the host closes it, and when the host process exits for any reason.
"""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio

#: -P keeps a directory named hostactors in the working directory from shadowing the package.
PYTHON_MODULE_COMMAND = (sys.executable, "-P", "-m")
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -9 0")


@asynccontextmanager
async def open_child_process(argv: Sequence[str], **options: Any) -> AsyncIterator[trio.Process]:
    """Start `argv` with `subprocess.Popen`'s `options`. On exit, kill it and its descendants."""
    watchdog = await trio.lowlevel.open_process(_WATCHDOG, stdin=subprocess.PIPE, env={}, process_group=0)
    processes = [watchdog]
    try:
        processes.append(await trio.lowlevel.open_process(argv, **options, process_group=watchdog.pid))
        yield processes[-1]
    finally:
        # macOS returns EPERM for a group that contains only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(watchdog.pid, signal.SIGKILL)
        with trio.CancelScope(shield=True):
            for process in processes:
                process.kill()  # It may have left the group.
                await process.wait()
                for pipe in (process.stdin, process.stdout, process.stderr):
                    if pipe is not None:
                        await pipe.aclose()
