"""The HTTP listener: `POST /api/COMMAND`, MCP's Streamable HTTP at `/mcp`, and the web console."""

import socket
from collections.abc import Mapping
from typing import Any

import trio
from quart import Response, request
from quart_trio import QuartTrio
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge

from hostactors.commands.dispatch import dispatch_command, encode_failure, encode_success
from hostactors.commands.handlers.console import CONSOLE_PATH
from hostactors.commands.registry import Caller
from hostactors.commands.services import Services
from hostactors.mcp_server import HttpEndpoint
from hostactors.util.errors import RefusedError
from hostactors.web.console.routes import create_console_blueprint
from hostactors_bridge.server.asgi import serve_asgi

_RESPONSE_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


async def serve_http(services: Services, listener: socket.socket) -> None:
    port = listener.getsockname()[1]
    allowed_hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}
    bytes_max = services.limits.request_bytes_max
    api = _create_api_app(services)

    async def route_request(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        try:
            _check_host_and_origin(headers, allowed_hosts)
            if scope["path"] == "/mcp":
                authenticate_request(services, headers)
        except RefusedError as error:
            await _send_error_response(send, error)
            return
        await (mcp if scope["path"] == "/mcp" else api)(scope, receive, send)

    async with trio.open_nursery() as nursery:
        mcp = HttpEndpoint(services, nursery)
        await serve_asgi(route_request, listener, message_bytes_max=bytes_max)


def authenticate_request(services: Services, headers: Mapping[str, str]) -> Caller:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and (caller := services.credentials.authenticate_token(token.strip())):
        return caller
    message = (
        "The token is missing or stale. Send `Authorization: Bearer TOKEN`, with the token in session.json."
    )
    raise RefusedError("unauthorized", message)


def _check_host_and_origin(headers: Mapping[str, str], allowed_hosts: set[str]) -> None:
    """Reject DNS rebinding by the `Host` header, and cross-site requests by the `Origin` header."""
    host_header = headers.get("host", "").lower()
    if host_header not in allowed_hosts:
        raise RefusedError("forbidden", f"The Host header must be {' or '.join(sorted(allowed_hosts))}.")
    if headers.get("origin", f"http://{host_header}").lower() != f"http://{host_header}":
        raise RefusedError("forbidden", f"The Origin header must be absent or http://{host_header}.")


def _create_api_app(services: Services) -> QuartTrio:
    app = QuartTrio(__name__, static_folder=None)
    bytes_max = services.limits.request_bytes_max
    app.config.update(MAX_CONTENT_LENGTH=bytes_max, RESPONSE_TIMEOUT=None)
    app.register_blueprint(create_console_blueprint(services.credentials))

    @app.post("/api/<name>")
    @app.post(f"{CONSOLE_PATH}api/<name>")
    async def run_command(name: str) -> Response:
        caller = authenticate_request(services, {"authorization": request.headers.get("Authorization", "")})
        body = bytes(await request.body)
        return _make_json_response(encode_success(await dispatch_command(services, caller, name, body)), 200)

    @app.errorhandler(RefusedError)
    async def render_refused_error(error: RefusedError) -> Response:
        # Browsers log every 4xx status as an error, but the console expects these responses.
        if request.path.startswith(CONSOLE_PATH):
            return _make_json_response(encode_failure(error, "console"), 200)
        return _make_json_response(encode_failure(error), error.http_status)

    @app.errorhandler(HTTPException)
    async def render_http_error(error: HTTPException) -> Response:
        if isinstance(error, RequestEntityTooLarge):
            return await render_refused_error(
                RefusedError("input_too_large", f"The request body exceeds {bytes_max} bytes.")
            )
        message = f"{error.name}. Commands are served at POST /api/COMMAND."
        return _make_json_response(encode_failure(RefusedError("api_error", message)), error.code or 400)

    return app


def _make_json_response(body: bytes, status: int) -> Response:
    return Response(body, status, _RESPONSE_HEADERS, content_type="application/json")


async def _send_error_response(send: Any, error: RefusedError) -> None:
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": error.http_status, "headers": headers})
    await send({"type": "http.response.body", "body": encode_failure(error)})
