"""Runs a shell command on a pseudo-terminal."""

import os
import pty
import subprocess
from contextlib import contextmanager

from tests.support.hosts import HOSTACTORS


@contextmanager
def open_terminal(host, *argv):
    def read_output():
        try:
            return os.read(primary_fd, 65536).decode(errors="replace")
        except OSError:
            return ""

    primary_fd, secondary_fd = pty.openpty()
    with subprocess.Popen(
        [HOSTACTORS, *argv], env=host.env, stdin=secondary_fd, stdout=secondary_fd, stderr=secondary_fd
    ) as process:
        os.close(secondary_fd)
        yield process, read_output
    os.close(primary_fd)


def run_on_terminal(host, *argv):
    """Run the command to completion, and return its standard output and standard error."""
    with open_terminal(host, *argv) as (_, read_output):
        return "".join(iter(read_output, ""))
