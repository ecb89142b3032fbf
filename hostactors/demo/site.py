"""Moon Atlas: an ordinary site whose search and files require a login."""

import hmac
import secrets
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from string import Template
from urllib.parse import parse_qsl, urlsplit

import msgspec

USER = "visitor"


class Moon(msgspec.Struct, rename="camel"):
    id: str
    name: str
    planet: str
    radius_km: int
    orbit_days: float


MOONS = {
    name.lower(): Moon(name.lower(), name, planet, radius_km, orbit_days)
    for name, planet, radius_km, orbit_days in [
        ("Ganymede", "Jupiter", 2634, 7.15),
        ("Titan", "Saturn", 2575, 15.95),
        ("Callisto", "Jupiter", 2410, 16.69),
        ("Io", "Jupiter", 1822, 1.77),
        ("Moon", "Earth", 1737, 27.32),
        ("Europa", "Jupiter", 1561, 3.55),
        ("Triton", "Neptune", 1353, 5.88),
        ("Titania", "Uranus", 789, 8.71),
        ("Rhea", "Saturn", 764, 4.52),
        ("Enceladus", "Saturn", 252, 1.37),
    ]
}

# The script simulates the user: it submits the form once the tour sets `login_requested`.
_LOGIN_FORM = """
<form method="post" action="/login">
  <label>Name <input name="user"></label>
  <label>Password <input name="password" type="password"></label>
  <button>Log in</button>
</form>
<script type="module">
  const [form] = document.forms;
  const credentials = await (await fetch("/credentials")).json();
  for (const name in credentials) form[name].value = credentials[name];
  form.submit();
</script>
"""


class Site(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.password = secrets.token_hex(8)
        self.cookie = f"moon_atlas={secrets.token_hex(16)}"
        #: When set, the open login page submits its form.
        self.login_requested = threading.Event()
        self.chart_request_count = 0

    def handle_error(self, request: object, client_address: object) -> None:
        """Ignore connection errors: a browser may disconnect at any time."""


class _RequestHandler(BaseHTTPRequestHandler):
    server: Site

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        is_logged_in = self.server.cookie in self.headers.get("Cookie", "")
        match url.path.split("/")[1:]:
            case [""]:
                self._send(_render_home_page(is_logged_in), "text/html; charset=utf-8")
            case ["credentials"]:
                self.server.login_requested.wait()
                self._send_json({"user": USER, "password": self.server.password})
            case _ if not is_logged_in:
                self.send_error(HTTPStatus.UNAUTHORIZED)
            case ["api", "search"]:
                self._send_json(_search_moons(query.get("q", ""), int(query["offset"]), int(query["limit"])))
            case ["api", "moon"] if query.get("id") in MOONS:
                self._send_json(MOONS[query["id"]])
            case ["charts", name] if moon := MOONS.get(name.removesuffix(".svg")):
                self.server.chart_request_count += 1
                self._send(_render_chart(moon), "image/svg+xml")
            case _:
                self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(HTTPStatus.SEE_OTHER)
        if hmac.compare_digest(form.get(b"password", b""), self.server.password.encode()):
            self.send_header("Set-Cookie", f"{self.server.cookie}; HttpOnly; SameSite=Strict")
        self.send_header("Location", "/")
        self.end_headers()

    def log_message(self, format: str, *args: object) -> None:
        """Suppress the access log, which would interleave with the tour's output."""

    def _send_json(self, value: object) -> None:
        self._send(msgspec.json.encode(value).decode(), "application/json")

    def _send(self, text: str, content_type: str) -> None:
        body = text.encode()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def _render_home_page(is_logged_in: bool) -> str:
    page = Template(Path(__file__).with_name("site.html").read_text("utf-8"))
    if not is_logged_in:
        return page.substitute(user="", content=_LOGIN_FORM)
    links = (f'<li><a href="/charts/{moon.id}.svg">{moon.name}</a>, {moon.planet}' for moon in MOONS.values())
    return page.substitute(user=USER, content=f"<p>Logged in as {USER}.</p><ul>{''.join(links)}</ul>")


def _search_moons(query: str, offset: int, limit: int) -> object:
    matches = [moon for moon in MOONS.values() if query.lower() in f"{moon.name} {moon.planet}".lower()]
    return {"moons": matches[offset : offset + limit], "total": len(matches)}


def _render_chart(moon: Moon) -> str:
    discs = "".join(
        f'<circle cx="{center_x}" cy="3000" r="{body.radius_km}" fill="{color}"/>'
        f'<text x="{center_x}" y="6200" font-size="400" text-anchor="middle">'
        f"{body.name}, {body.radius_km} km</text>"
        for body, center_x, color in [(moon, 3000, "tan"), (MOONS["moon"], 8500, "silver")]
    )
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 11000 6600">{discs}</svg>\n'
