"""Injects the SDK, the relay and the plugins' scripts at the start of a page's HTML."""

import codecs
import hashlib
import html
import re
from collections.abc import Sequence
from urllib.parse import urlencode

lazy from quart import Response

from hostactors_bridge.documents import DocumentLocation, LinkRegistry
from hostactors_bridge.link import Script
from hostactors_bridge.matching import is_allowed_on_origin
from hostactors_bridge.proxy.policy import InjectionPolicy
from hostactors_bridge.server.listener import PATH_PREFIX, HttpError, get_request, make_response
from hostactors_bridge.server.pages import PageEndpoints

#: The markup that must precede the scripts, to avoid quirks mode and preserve the charset declaration.
_PROLOGUE_PATTERN = re.compile(
    rb"""(?: \xef\xbb\xbf | \s++ | <!--.*?--> | <[!?](?!--)[^>]*+>
           | <(?:html|head|meta(?=\s++charset))\b (?:"[^"]*+"|'[^']*+'|[^>"'])*+> )*+""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
#: Sequences that would terminate an inline script, and characters that the page's charset may lack.
_UNSAFE_INLINE_PATTERN = re.compile(r"<(?=/script|!--)|[^\x00-\x7f]", re.IGNORECASE)


class HtmlInjector:
    def __init__(self, endpoints: PageEndpoints, link_registry: LinkRegistry) -> None:
        self._endpoints = endpoints
        self._link_registry = link_registry
        self._script_builder = link_registry.script_builder
        #: On every intercepted origin, the proxy forwards this path prefix to the bridge server.
        self.reserved_path = f"/.{self._script_builder.channel}"
        self._base_path = self.reserved_path + PATH_PREFIX
        endpoints.add_route("GET", "/script", self._serve_script)

    def inject_scripts(
        self, body: bytes, location: DocumentLocation, scripts: Sequence[Script], policy: InjectionPolicy
    ) -> bytes:
        transports = ",".join(policy.transports) if any(script.bridge for script in scripts) else ""
        queries = [{"transports": transports}, *({"key": script.key} for script in scripts)]
        tags = "".join(self._build_tag(location, query, policy) for query in queries)
        for byte_order_mark, codec in (
            (codecs.BOM_UTF16_LE, "utf-16-le"),
            (codecs.BOM_UTF16_BE, "utf-16-be"),
        ):
            if body.startswith(byte_order_mark):
                # A byte order mark takes precedence over any declared charset.
                body = body.decode(codec, "replace").encode()
        prologue = _PROLOGUE_PATTERN.match(body)
        offset = prologue.end() if prologue else 0
        return body[:offset] + tags.encode() + body[offset:]

    def _build_tag(self, location: DocumentLocation, query: dict[str, str], policy: InjectionPolicy) -> str:
        nonce = policy.nonce and f' nonce="{policy.nonce}"'
        if not policy.external:
            program = _UNSAFE_INLINE_PATTERN.sub(_escape_unicode, self._build_program(location, query))
            return f"<script{nonce}>{program}</script>"
        token = self._endpoints.create_token(location.origin, top=location.top)
        build_hash = hashlib.sha256(self._script_builder.build_sdk().encode()).hexdigest()[:8]
        source = f"{self._base_path}/script?{urlencode({'token': token, 'build': build_hash, **query})}"
        return f'<script{nonce} src="{html.escape(source)}"></script>'

    def _build_program(self, location: DocumentLocation, query: dict[str, str]) -> str:
        if "key" in query:
            script = self._link_registry.find_script(query["key"])
            if script is None or not is_allowed_on_origin(script, location.origin, top=location.top):
                raise HttpError(404, "The key parameter names no script that is allowed on this origin.")
            return self._script_builder.build_offer(script)
        if not query.get("transports"):
            return self._script_builder.build_sdk()
        token = self._endpoints.create_token(location.origin, top=location.top)
        relay = self._script_builder.build_relay(
            "proxy", self._base_path, token, query["transports"].split(",")
        )
        return f"{self._script_builder.build_sdk()};{relay}"

    async def _serve_script(self, location: DocumentLocation) -> Response:
        program = self._build_program(location, get_request().args.to_dict())
        return make_response(program, "text/javascript", cache_control="private, max-age=86400, immutable")


def _escape_unicode(match: re.Match[str]) -> str:
    code_units = match[0].encode("utf-16-be")
    return "".join(f"\\u{code_units[offset : offset + 2].hex()}" for offset in range(0, len(code_units), 2))
