"""The listener for shell commands and `mcp --stdio`. `hostactors.ipc.connection` describes the handshake.

It does not speak HTTP, so no web page can connect to it.
"""

import hmac
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec
import trio
from msgspec import Struct, field

from hostactors.auth.roles import Caller
from hostactors.commands.services import Services
from hostactors.daemon.shell_request import ShellRequest
from hostactors.ipc.terminal import DESKTOP_VARIABLES
from hostactors.mcp_server import McpRequest, serve_relay
from hostactors.util.errors import RefusedError
from hostactors.util.supervisor import supervise
from hostactors_bridge.streams import LineStream, LineTooLongError

#: Runs one command line for a client. Its last argument authenticates the client.
type ShellRunner = Callable[[Services, LineStream, ShellRequest, Callable[[], Caller]], Awaitable[None]]

_HANDSHAKE_TIMEOUT_SECONDS = 10
_HANDSHAKE_BYTES_MAX = 256
_REQUEST_DECODER = msgspec.json.Decoder(ShellRequest | McpRequest)


class Handshake(Struct, frozen=True):
    """The secrets with which a client and the host each prove that they know the session file."""

    client_secret: str = field(name="knock", default_factory=lambda: secrets.token_hex(16))
    server_secret: str = field(name="answer", default_factory=lambda: secrets.token_hex(16))


async def serve_clients(
    services: Services, listener: trio.SocketListener, handshake: Handshake, run_shell: ShellRunner
) -> None:
    async def handle_connection(stream: trio.SocketStream) -> None:
        await supervise(
            "client connection", lambda: _serve_client(services, LineStream(stream), handshake, run_shell)
        )

    await trio.serve_listeners(handle_connection, [listener])


async def _serve_client(
    services: Services, stream: LineStream, handshake: Handshake, run_shell: ShellRunner
) -> None:
    with suppress(trio.EndOfChannel, trio.BrokenResourceError, trio.TooSlowError, LineTooLongError):
        with trio.fail_after(_HANDSHAKE_TIMEOUT_SECONDS):
            client_secret = await stream.receive_line(_HANDSHAKE_BYTES_MAX)
            if not hmac.compare_digest(client_secret, handshake.client_secret.encode()):
                return
            await stream.send_line(handshake.server_secret.encode())
            line = await stream.receive_line(2 * services.limits.request_bytes_max)
        request = _REQUEST_DECODER.decode(line)

        def authenticate_client() -> Caller:
            if (caller := services.credentials.authenticate_token(request.token)) is None:
                message = "The token is not valid for this host. Use its session file, or restart the host."
                raise RefusedError("unauthorized", message)
            variables = request.desktop_environment if isinstance(request, ShellRequest) else {}
            desktop = {name: variables[name] for name in DESKTOP_VARIABLES if name in variables}
            return Caller(caller.role, session=secrets.token_hex(16), desktop_environment=desktop)

        if isinstance(request, ShellRequest):
            await run_shell(services, stream, request, authenticate_client)
        else:
            await serve_relay(services, stream, request, authenticate_client)
