"""HTTP routes that serve the console's static files, and exchange a one-time code for a token.

No cookie is set, because browsers send cookies to every port of a host. The page stores its token in
`localStorage`, and sends it in the `Authorization` header.
"""

import mimetypes
from pathlib import Path

import trio
from quart import Blueprint, Response, abort, redirect, request
from quart.typing import ResponseReturnValue
from werkzeug.security import safe_join

from hostactors.auth.credentials import Credentials
from hostactors.commands.dispatch import encode_success
from hostactors.commands.handlers.console import CONSOLE_PATH
from hostactors.web.console.peer_credentials import is_current_user_connection

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    # Previews are fetched through the API as blobs, so the page sends no request to a site.
    "img-src 'self' blob:",
    "media-src blob:",
    "frame-src blob:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no Trusted Types policy allowed, the browser rejects every API call that parses a string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": "; ".join(_CONTENT_SECURITY_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_console_blueprint(credentials: Credentials) -> Blueprint:
    blueprint = Blueprint("console", __name__)

    @blueprint.get("/")
    async def redirect_to_console() -> ResponseReturnValue:
        return redirect(CONSOLE_PATH)

    @blueprint.get(CONSOLE_PATH)
    @blueprint.get(f"{CONSOLE_PATH}<path:name>")
    async def send_static_file(name: str = "index.html") -> Response:
        content_type, _ = mimetypes.guess_type(name)
        try:
            content = Path(safe_join(str(_STATIC_DIRECTORY), name) or "").read_bytes()  # noqa: ASYNC240
        except OSError, ValueError:
            abort(404)
        return Response(content, mimetype=content_type)

    @blueprint.post(f"{CONSOLE_PATH}unlock")
    async def redeem_unlock_code() -> Response:
        code = (await request.body).decode(errors="replace")
        client, server = request.scope["client"], request.scope["server"]
        assert client and server and server[1], "the host listens on TCP"
        is_same_user = await trio.to_thread.run_sync(is_current_user_connection, client, server[1])
        return Response(
            encode_success(credentials.redeem_code(code, is_same_user=is_same_user)),
            content_type="application/json",
        )

    @blueprint.after_request
    async def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS)
        return response

    return blueprint
