"""A private GNOME-like desktop session: Xvfb, a D-Bus session bus and an unlocked gnome-keyring."""

import os
import subprocess
from contextlib import ExitStack, closing, contextmanager

from jeepney import message_bus
from jeepney.io.blocking import Proxy, open_dbus_connection

from tests.support.waiting import wait_until

# No service directory, so that the bus activates none of the machine's programs.
BUS_CONFIGURATION = """<busconfig>
  <type>session</type>
  <listen>unix:tmpdir=/tmp</listen>
  <policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
</busconfig>"""


@contextmanager
def run_desktop(directory):
    """Yield the environment variables that a terminal on the desktop has."""
    with ExitStack() as stack:

        def start_process(*argv, **options):
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen(argv, text=True, **pipes, **options))
            stack.callback(process.terminate)
            return process

        (configuration := directory / "bus.conf").write_text(BUS_CONFIGURATION)
        (runtime_directory := directory / "run").mkdir(mode=0o700)
        display = start_process("Xvfb", "-displayfd", "1", "-nolisten", "tcp")
        bus = start_process("dbus-daemon", f"--config-file={configuration}", "--print-address")
        variables = {
            "DISPLAY": f":{display.stdout.readline().strip()}",
            "DBUS_SESSION_BUS_ADDRESS": bus.stdout.readline().strip(),
            "XDG_CURRENT_DESKTOP": "GNOME",
            "XDG_RUNTIME_DIR": str(runtime_directory),
        }
        keyring = start_process(
            *("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"),
            env={"PATH": os.environ["PATH"], "HOME": str(directory), **variables},
        )
        with keyring.stdin:
            keyring.stdin.write("keyring password")
        with closing(open_dbus_connection(variables["DBUS_SESSION_BUS_ADDRESS"])) as connection:
            wait_until(lambda: Proxy(message_bus, connection).NameHasOwner("org.freedesktop.secrets")[0])
        yield variables
