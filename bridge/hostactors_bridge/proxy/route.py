"""Runs and restarts mitmdump on loopback. It changes no system setting."""

import logging
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

import trio
from msgspec import Struct

from hostactors_bridge.backoff import ExponentialBackoff
from hostactors_bridge.documents import LinkRegistry
from hostactors_bridge.errors import RouteError
from hostactors_bridge.injection import encode_literal
from hostactors_bridge.inspection import Inspector
from hostactors_bridge.proxy.flows import FlowHandler
from hostactors_bridge.proxy.pages import HtmlInjector
from hostactors_bridge.server.pages import PageEndpoints

log = logging.getLogger(__name__)

State = Literal["off", "starting", "listening", "failed"]

_RESTART_SECONDS_MIN = 0.5
_RESTART_SECONDS_MAX = 60


class ProxyStatus(Struct, frozen=True, rename="camel"):
    state: State
    problem: str = ""
    port: int = 0
    #: The path of the CA certificate that the browser must trust.
    certificate: str = ""
    #: The reason why the latest page of each host received no scripts.
    uninjected: dict[str, str] = {}


def find_mitmdump() -> str:
    configured_path = os.environ.get("HOSTACTORS_MITMDUMP", "").strip()
    if path := shutil.which(os.path.expanduser(configured_path or "mitmdump")):
        return path
    raise RouteError(
        f"The proxy route needs mitmproxy 12, and {configured_path or 'mitmdump'} was not found. "
        "Install it (for example with `pipx install mitmproxy`), or set HOSTACTORS_MITMDUMP to its path."
    )


class ProxyRoute:
    def __init__(
        self,
        endpoints: PageEndpoints,
        link_registry: LinkRegistry,
        inspector: Inspector,
        directory: Path,
        port: int,
        *,
        flags: Sequence[str] = (),
        websocket: bool = True,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """Raise `RouteError` if mitmdump or `port` is unavailable. Without `websocket`, pages use SSE and
        POST.
        """
        self._executable = find_mitmdump()
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise RouteError(
                f"The proxy cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another "
                "with `hostactors serve --proxy PORT`."
            ) from None
        self._server = endpoints.server
        self._injector = HtmlInjector(endpoints, link_registry)
        self._flows = FlowHandler(link_registry, inspector, self._injector, websocket=websocket)
        self._limits = link_registry.limits
        self._directory = directory
        self._port = port
        self._flags = flags
        self._on_change = on_change
        self._state: State = "starting"
        self._error_message = ""

    def on_scripts_changed(self) -> None:
        self._flows.on_scripts_changed()

    def get_status(self) -> ProxyStatus:
        certificate = str(self._directory / "mitmproxy-ca-cert.pem")
        return ProxyStatus(
            self._state, self._error_message, self._port, certificate, dict(self._flows.injection_errors)
        )

    async def run(self) -> None:
        log_path = self._directory / "mitmdump.log"
        backoff = ExponentialBackoff(_RESTART_SECONDS_MIN, _RESTART_SECONDS_MAX)
        while True:
            exit_code = await self._run_mitmdump(log_path)
            if self._state == "listening":
                backoff.reset()
            self._set_state(
                "failed", f"mitmdump exited with code {exit_code}. See {log_path}; it must be version 12."
            )
            await trio.sleep(backoff.next_delay())

    async def _run_mitmdump(self, log_path: Path) -> int | None:
        host_socket, addon_socket = socket.socketpair()
        async with trio.SocketStream(trio.socket.from_stdlib_socket(host_socket)) as stream:
            with addon_socket:
                process = await self._start_mitmdump(addon_socket.fileno(), log_path)
            try:
                await self._flows.serve_addon(stream, lambda: self._set_state("listening"))
                await process.wait()
            except* trio.BrokenResourceError:
                pass
            finally:
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()
        return process.returncode

    async def _start_mitmdump(self, descriptor: int, log_path: Path) -> trio.Process:
        options = {
            "confdir": self._directory,
            "listen_host": "127.0.0.1",
            "listen_port": self._port,
            "onboarding": "false",
            # A higher verbosity would log URLs, which may contain secrets.
            "termlog_verbosity": "error",
            "flow_detail": 0,
            "stream_large_bodies": self._limits.body_bytes_max,
        }
        argv = [self._executable, "--scripts", str(Path(__file__).with_name("addon.py"))]
        argv += [argument for name, value in options.items() for argument in ("--set", f"{name}={value}")]
        settings = {
            "descriptor": descriptor,
            "reserved_path": self._injector.reserved_path,
            "bridge_port": self._server.port,
        }
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log_path.open("wb") as file:
            return await trio.lowlevel.open_process(
                [*argv, *self._flags],
                env={
                    **os.environ,
                    "HOSTACTORS_ADDON": encode_literal(settings),
                    "PYTHONDONTWRITEBYTECODE": "1",
                },
                pass_fds=[descriptor],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def _set_state(self, state: State, problem: str = "") -> None:
        log.info("proxy %s %s", state, problem)
        self._state, self._error_message = state, problem
        self._on_change()
